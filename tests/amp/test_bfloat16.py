"""bfloat16 as a dtype, against arithmetic on its bits and against float32."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static.static import InputSpec
from support import nn_table, tensor_table
from support.eager import strict

BITS = np.arange(2**16, dtype=np.uint16)
VALUES = (BITS.astype(np.uint32) << 16).view(np.float32)
# Linear algebra takes no narrow float, `bincount` sums in float64, and `trunc` jumps where its operand is rounded.
ENTRIES = [
    entry
    for entry in (*tensor_table.TABLE, *nn_table.TABLE)
    if entry.op not in ("solve", "cholesky", "triangular_solve", "bincount", "trunc")
]


def bits_of(tensor):
    assert tensor.dtype == ds.bfloat16
    return tensor.numpy().view(np.uint16)


def rounded(values):
    """To eight significant bits, with ties to even."""
    fraction, exponent = np.frexp(np.asarray(values, np.float64))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def eager_and_converted(function):
    return function, ds.to_static(function, full_graph=True)


def test_every_bit_pattern_is_converted_and_rounded_once(executor):
    def convert(narrow, *wide):
        return narrow.float(), narrow.double(), narrow.half(), *(each.bfloat16() for each in wide)

    low = np.concatenate([BITS[:0x7F80], BITS[0x8000:0xFF80]])  # Each finite number, and the tie beyond it.
    ties = (low.astype(np.uint32) << 16 | 0x8000).view(np.float32)
    wide = [
        np.stack([np.nextafter(each, 0 * each), each, np.nextafter(each, np.copysign(np.inf, each))])
        for each in (ties, ties.astype(np.float64))
    ]
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        expected = [VALUES.astype(dtype) for dtype in ("float32", "float64", "float16")]
    for function in eager_and_converted(convert):
        *widened, same, single, double, lost = function(
            *map(ds.to_tensor, (BITS.view(ds.bfloat16), VALUES, *wide, nans))
        )
        for found, wanted in zip(widened, expected, strict=True):
            np.testing.assert_array_equal(found.numpy(), wanted, strict=True)
        assert (bits_of(same) == BITS)[~np.isnan(VALUES)].all() and same.isnan().tolist() == np.isnan(VALUES).tolist()
        for found in (single, double):
            np.testing.assert_array_equal(bits_of(found), [low, low + low % 2, low + 1])
        assert lost.isnan().all()


def test_a_long_integer_is_rounded_once(executor):
    tie = 2**60 + 2**52
    for function in eager_and_converted(lambda x: x.bfloat16()):
        found = function(ds.to_tensor([tie, tie + 1, -tie - 1, 1 - tie, 257, -259, -(2**63)]))
        assert found.tolist() == [2**60, 2**60 + 2**53, -(2**60) - 2**53, -(2**60), 256, -260, -(2**63)]


def test_gradients_round_alike_eagerly_and_converted(executor):
    def loss(x, y):
        return ((x @ x).tanh() / y).exp().sum()

    found = []
    for function in eager_and_converted(loss):
        ds.seed(0)
        x, y = ds.rand([4, 4], "bfloat16").requires_grad_(), ds.uniform([4], "bfloat16", 1, 2).requires_grad_()
        found.append([bits_of(each).tolist() for each in ds.grad(function(x, y), [x, y])])
    assert found[0] == found[1]


def test_each_op_computes_in_float32_and_rounds_once(executor):
    def compute(x, y):
        return x * y + x, x / y, x**3, x @ y.T, x.sum(1), x.cumsum(1), x.max(), x * 0.1, x.astype("int32")

    x, y = rounded(np.random.default_rng(0).integers(1, 200, (2, 3, 400)) / 8)
    expected = rounded(x * y) + x, x / y, x**3, x @ y.T, x.sum(1), x.cumsum(1), x.max(), x * rounded(0.1), np.trunc(x)
    for function in eager_and_converted(compute):
        found = function(ds.to_tensor(x, "bfloat16"), ds.to_tensor(y, "bfloat16"))
        assert [each.dtype for each in found] == [ds.bfloat16] * 8 + [ds.int32]
        assert [each.tolist() for each in found] == [rounded(each).tolist() for each in expected]


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
def test_every_function_takes_it_as_it_takes_float16(entry):
    def results(function, dtype):
        ds.seed(0)
        return function(*(ds.to_tensor(rounded(array), dtype) for array in entry.arrays()))

    found, half = results(entry.function, "bfloat16"), results(entry.function, "float16")
    assert found.dtype == (ds.bfloat16 if half.dtype == ds.float16 else half.dtype)
    expected = results(entry.function, "float32").numpy()
    steps = 4 * 2.0**-8 * max(1, np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(found.numpy().astype(expected.dtype), expected, rtol=0, atol=steps)


def test_nothing_asks_numpy_whether_a_tensor_holds_floats():
    asks = re.compile(r'\.kind (==|!=|in|not in) "[biuc]*f[biuc]*"|np\.finfo\(')
    root = Path(__file__).parents[2]
    exempt = ("dy2static/ndarray/", "dy2static/onnx/", "dy2static/cli/")
    paths = [path for top in ("dy2static", "ir", "backward", "executor") for path in (root / top).rglob("*.py")]
    found = [path.relative_to(root).as_posix() for path in paths if asks.search(path.read_text(encoding="utf-8"))]
    assert [name for name in found if not name.startswith(exempt)] == []


@pytest.mark.cpu_only  # A GPU's tensor prints its place.
def test_promotion_limits_and_printing():
    x = ds.to_tensor([1.5, -2], "bfloat16")
    others = [x.half(), x.float(), x.double(), 1e6, 3, ds.to_tensor(2.0), 1j]
    assert [(x * each).dtype.name for each in others] == [
        "float32",
        "float32",
        "float64",
        *["bfloat16"] * 3,
        "complex64",
    ]
    assert ds.to_tensor([x[0], x[1].half()]).dtype == ds.float32
    info = ds.finfo("bfloat16")
    assert (info.bits, info.eps, info.max, info.tiny, info.dtype) == (16, 2**-7, VALUES[0x7F7F], 2**-126, "bfloat16")
    assert repr(x) == "Tensor(shape=[2], dtype=bfloat16, stop_gradient=True,\n       [1.5, -2])"
    assert x.is_floating_point() and f"{x[0]:.2f}" == "1.50" and copy.deepcopy(x).tolist() == [1.5, -2]
    with pytest.raises(TypeError, match="cannot be used as an integer"):
        range(x[0])


def test_draws_are_not_coarser_than_the_dtype():
    ds.seed(0)
    count = 100_000
    assert ds.rand([count], "bfloat16").unique().tolist() == (np.arange(256) / 256).tolist()
    assert ds.uniform([count], "bfloat16", 1, 2).max() < 2
    normal = ds.randn([count], "bfloat16").float()
    assert abs(normal.std() - 1) < 0.01 and normal.abs().max() > 3.9
    assert 70 < ds.bernoulli(ds.full([count], 0.001, "bfloat16")).float().sum() < 130


def test_master_weights_keep_small_updates(interpreter):
    def step(weight, optimizer):
        weight.sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    for function in eager_and_converted(step):
        weight = ds.create_parameter([2], "bfloat16", default_initializer=ds.nn.initializer.Constant(1))
        optimizer = ds.optimizer.SGD(2**-10, [weight], multi_precision=True)
        for _ in range(8):
            function(weight, optimizer)
        assert (weight.tolist(), weight.grad.dtype) == ([1 - 2**-7] * 2, ds.bfloat16)


def test_files_keep_it(tmp_path, interpreter):
    ds.save({"tensor": ds.to_tensor(array := BITS.view(ds.bfloat16)), "array": array}, tmp_path / "state")
    state = ds.load(tmp_path / "state")
    assert (bits_of(state["tensor"]) == BITS).all() and (bits_of(ds.to_tensor(state["array"])) == BITS).all()

    layer, x = ds.nn.Linear(3, 2).astype("bfloat16"), ds.rand([4, 3], "bfloat16")

    def model(x):
        return layer(x) * ds.to_tensor([0.1, 7], "bfloat16") + 0.3

    ds.jit.save(model, tmp_path / "model", [InputSpec([None, 3], "bfloat16")])
    assert (bits_of(ds.jit.load(tmp_path / "model")(x)) == bits_of(model(x))).all()
    with pytest.raises(ds.ConversionError, match="bfloat16 cannot be exported to ONNX"):
        ds.onnx.export(lambda x: x.bfloat16().float(), tmp_path / "model", [InputSpec([3])])


def test_python_that_a_program_calls_may_return_it(interpreter):
    def doubled(x):
        return ds.jit.host_call(lambda array: array + array, x, returns=InputSpec([2], "bfloat16"))

    found = strict(doubled)(ds.to_tensor([1.5, 3], "bfloat16"))
    assert (found.dtype, found.tolist()) == (ds.bfloat16, [3, 6])


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: np.sum(x * 0.1), np.ones(300, ds.bfloat16)),
        (lambda x: x.astype(ds.bfloat16).sum(), np.ones(300)),
        (lambda x: x.numpy().sum(), ds.ones([300], "bfloat16")),
        (lambda x: np.sum(x.astype("float32") * np.ones(300, ds.bfloat16)), np.ones(300)),
    ],
)
def test_numpy_code_leaves_it_to_python(function, argument, interpreter):
    with pytest.raises(ds.ConversionError, match="bfloat16"):
        strict(function)(argument)
    with pytest.warns(UserWarning, match="bfloat16"):
        assert ds.to_static(function)(argument) == function(argument)
