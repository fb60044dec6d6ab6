"""`check`, on functions that are made to differ when converted. Eager mode, run by hand, is the reference."""

import functools
import itertools

import numpy as np
import pytest

import dy2static as ds
from dy2static.core.tracer import is_tracing
from support.eager import strict, tensor


@ds.jit.not_to_static
def either(eager, converted):
    """Stands for a bug in the converter."""
    return converted if is_tracing() else eager


class Net(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = ds.nn.Sequential(ds.nn.Linear(3, 4), ds.nn.Dropout(0.5), ds.nn.BatchNorm1D(4), ds.nn.Linear(4, 2))

    def forward(self, x):
        y = self.layers(x)
        return (
            {"scores": ds.nn.functional.softmax(y), "top": y.argmax()}
            if y.abs().max() > 0
            else {"scores": y, "top": y.argmin()}
        )


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")


def test_a_model_with_dropout_and_batch_norm_agrees(executor):
    net = Net()
    result = ds.jit.check(net, ds.randn([8, 3]))
    assert result and result.first is None and not result.fallbacks
    assert result.compared["output"] == ["result['scores']", "result['top']"]
    assert sorted(result.compared["gradient"]) == sorted(
        "self." + name.replace("layers.", "layers[").replace(".w", "].w").replace(".b", "].b")
        for name, parameter in net.named_parameters()
        if not parameter.stop_gradient
    )
    assert {"self.layers[2]._mean", "self.layers[2]._variance"} < set(result.compared["state"])


def test_the_first_output_that_differs_is_named():
    def f(x):
        y = x.detach()
        return y, {"b": y * ds.to_tensor([1.0, either(1.0, 1.5), 1.0])}, y + either(0, 1)

    result = ds.jit.check(f, tensor([1.0, 2.0, 3.0]))
    assert not result and result.is_repeatable
    assert [(each.kind, each.name) for each in result.differences] == [
        ("output", "result[1]['b']"),
        ("output", "result[2]"),
    ]
    assert (result.first.eager.tolist(), result.first.converted.tolist()) == ([1, 2, 3], [1, 3, 3])
    assert "1 of 3 elements, by up to 1: the one at [1] is 2.0 in eager mode, but 3.0 when converted" in str(result)


def test_a_gradient_differs_where_the_outputs_agree():
    def f(x, w):
        # The gradient of a softmax's sum is zero, so seeds of one would miss this.
        return ds.nn.functional.softmax(x + either(w, w * 2 - w.detach()))

    result = ds.jit.check(f, tensor([0.1, 0.2, 0.3]), tensor([0.5, 0.25, 0.0]))
    assert [(each.kind, each.name) for each in result.differences] == [("gradient", "w")]
    np.testing.assert_allclose(result.first.converted, 2 * result.first.eager, rtol=1e-5)


def test_a_hook_that_the_call_puts_on_its_argument_counts():
    def hooked(x):
        same = ds.to_static(lambda x: x if x.sum() > 0 else -x)(x)  # Eagerly, this is `x` itself.
        same.register_hook(lambda gradient: -gradient)
        return same * 2

    assert ds.jit.check(hooked, tensor())


def test_a_missing_gradient_differs():
    result = ds.jit.check(lambda x, w: x * either(w, w.detach()), tensor(), tensor())
    assert (result.first.kind, result.first.name, result.first.converted) == ("gradient", "w", None)


@pytest.mark.parametrize(
    ("eager", "converted", "is_same"),
    [
        (np.float32([1, np.nan, np.inf]), np.float32([1.00001, np.nan, np.inf]), True),
        (np.float32([1, 2]), np.float32([1.01, 2]), False),
        (np.float32([1, 2]), np.float32([np.nan, 2]), False),
        (np.float32([np.inf]), np.float32([-np.inf]), False),
        (np.float32([np.inf]), np.float32([1e30]), False),
        (np.float64([1, 2]), np.float64([1.00001, 2]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.float32([1, 2]), np.float64([1, 2]), False),
        (np.float32([1, 1]), np.float32([[1, 1]]), False),
        (np.float32([]), np.float32([]), True),
    ],
)
def test_rounding_is_forgiven_and_nothing_else(eager, converted, is_same):
    pair = ds.to_tensor(eager), ds.to_tensor(converted)
    assert bool(ds.jit.check(lambda: either(*pair).clone())) == is_same


def test_tolerances_can_be_given():
    def f(x):
        return x * either(1.0, 1.001)

    assert not ds.jit.check(f, tensor())
    assert ds.jit.check(f, tensor(), rtol=0.01)
    assert ds.jit.check(f, tensor(), rtol=0, atol=0.01)
    with pytest.raises(ValueError, match="`rtol` must be"):
        ds.jit.check(f, tensor(), rtol=-1)


def test_an_option_that_the_function_has_too_is_not_guessed_at():
    def solve(x, rtol=0.5):
        return x * rtol

    with pytest.raises(TypeError, match="both check and the function take `rtol`"):
        ds.jit.check(solve, tensor(), rtol=0.1)
    assert ds.jit.check(solve, tensor(), 0.2, rtol=0.1)
    assert ds.jit.check(functools.partial(solve, rtol=0.2), tensor(), rtol=0.1)


@pytest.mark.parametrize("length", [3, 300])
def test_what_the_call_writes_is_compared(length):
    history = [0.5] * length

    def f(x, factor):
        history.append(either(1.0, factor))
        return x

    assert ds.jit.check(f, tensor(), 1.0000001)
    result = ds.jit.check(f, tensor(), 2.0)
    assert [(each.kind, each.name, each.eager, each.converted) for each in result.differences] == [
        ("state", f"history[{length}]", 1.0, 2.0)
    ]


def test_what_the_call_prints_is_compared(capsys):
    def f(x, word):
        print(either("sum", word), float(x.sum()))

    assert ds.jit.check(f, tensor(), "sum")
    assert "'sum 6.0' in eager mode, but 'total 6.0' when" in str(ds.jit.check(f, tensor(), "total"))
    assert not capsys.readouterr().out


def test_errors():
    def pick(x, index):
        return x[index + either(0, 5)]

    assert "succeeds in eager mode, but raises IndexError" in str(
        ds.jit.check(lambda x, index: print(x) or pick(x, index), tensor(), ds.to_tensor(0))
    )
    with pytest.raises(IndexError) as caught:
        ds.jit.check(pick, tensor(), ds.to_tensor(7))
    assert not [entry for entry in caught.traceback if "dy2static" in entry.path.parts[-3:-1]]
    with pytest.raises(ds.ConversionError, match="NumPy"):
        ds.jit.check(strict(lambda x: np.asarray(x)), tensor())
    with pytest.raises(TypeError, match=r"as in `check\(f, x\)`, but got a Tensor\n"):
        ds.jit.check(tensor())
    with pytest.raises(TypeError, match="but got the class `Linear`, not an instance"):
        ds.jit.check(ds.nn.Linear, tensor())


def test_it_says_when_the_comparison_means_little():
    numbers = itertools.count(1)
    with pytest.warns(UserWarning, match="check made 3 calls, and cannot undo any reading or writing of `numbers`"):
        result = ds.jit.check(lambda x: x * next(numbers), tensor())
    assert not result and not result.is_repeatable
    assert "ran eagerly both times" in str(result)


def test_converted_functions_inside_run_eagerly_on_the_eager_side():
    inner = strict(lambda x: x * either(1, 2))
    assert not ds.jit.check(lambda x: inner(x), tensor())


def test_it_converts_even_while_conversion_is_disabled():
    ds.jit.enable_to_static(False)
    try:
        f = strict(lambda x: x * either(1, 2))
        assert not ds.jit.check(f, tensor())
        assert f(tensor([1.0])).item() == 1
    finally:
        ds.jit.enable_to_static(True)
