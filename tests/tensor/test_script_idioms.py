"""What training scripts written for Paddle do besides the ops themselves, eagerly and converted."""

import itertools
import math

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.ir import ops
from dy2static.static import InputSpec
from support.eager import converts, like_eager, outcome, strict

T = ds.to_tensor
SCORES = [[0.1, 0.7, 0.2], [0.5, 0.3, 0.2], [0.2, 0.3, 0.5], [0.6, 0.1, 0.3]]
LABELS = [1, 1, 0, 0]


def test_size_acts_as_a_plain_integer_in_a_saved_function(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")

    def uses(x, count):
        made = ds.full([2], count), ds.arange(1, count), T([count, x.argmax()]), ds.linspace(0, count, count)
        return *made, x.clip(max=count), x.scale(count), x**count, x.tile([count]), x.topk(count)[1], x.roll(count)

    x = T([1.0, 5.0, 2.0])
    ds.jit.save(lambda x: uses(x, x.size), tmp_path / "model", [InputSpec([3])])
    expected = [(each.dtype, each.tolist()) for each in uses(x, 3)]
    for found in (uses(x, x.size), ds.jit.load(tmp_path / "model")(x)):
        assert [(each.dtype, each.tolist()) for each in found] == expected


@converts
def test_size_when_converted(x):
    chosen, count = ds.outer(x[x > 0], x), x.size
    while x.sum() < count:
        count -= chosen.size
    shapes = chosen.shape, x.shape
    return shapes, count + 0, chosen.size + x.size, chosen.view(chosen.shape[1], -1) / x.size


def test_modes_dtypes_and_constants():
    ds.disable_static()
    ds.disable_static(ds.zeros([1]).place)
    assert ds.in_dynamic_mode()
    with ds.static.program_guard(ds.static.Program()), pytest.raises(RuntimeError, match="program_guard"):
        ds.disable_static()
    assert isinstance(T([1]).dtype, ds.dtype) and not isinstance("int64", ds.dtype)
    assert ds.dtype("int8") == ds.int8 and (ds.pi, ds.inf) == (math.pi, math.inf)


def test_other_names():
    assert ds.cat([T([1]), T([2])], dim=0).tolist() == [1, 2]
    assert ds.index_sample(T([[1, 2, 3], [4, 5, 6]]), T([[2, 0], [1, 1]])).tolist() == [[3, 1], [5, 5]]
    with pytest.raises(ValueError, match="2 rows"):
        ds.index_sample(T([[1], [2]]), T([[0]])).numpy()
    ds.seed(1)
    drawn = ds.standard_normal([3])
    ds.seed(1)
    assert drawn.tolist() == ds.randn([3]).tolist()


def test_views_of_views_outlive_changes_of_shape_and_dtype():
    x = ds.arange(6).reshape([2, 3]).clone()
    row = x[1]
    tail = row[1:]
    row.unsqueeze_(0)
    x.t_()
    row.t_()
    x[2, 1] = -5
    assert (tail.tolist(), row.tolist()) == ([4, -5], [[3], [4], [-5]])
    x.cast_("float32").zero_()
    tail[0] = -4
    assert (x.sum().item(), row.tolist()) == (0, [[3], [-4], [-5]])


def test_a_tensor_does_not_keep_its_views():
    x = ds.zeros([3])
    kept = [x[0], x[1]][0]
    assert [id(each()) for each in x._views if each() is not None] == [id(kept)]
    for _ in range(100):
        x[2]
    assert len(x._views) <= 16


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ([None, 3, 4], lambda x: x.reshape([0, 0, 2, 2])),
        ([None, None, 4], lambda x: x.reshape([0, 0, -1, 2])),
        ([None, None, 4], lambda x: x.reshape([x.shape[0] * x.shape[1], 4]).reshape(x.shape)),
        ([None, None, 4], nn.MultiHeadAttention(4, 2)),
    ],
)
def test_reshape_keeps_the_symbol_of_the_batch(shape, function):
    def is_kept(x):
        return function(x)._read().shape[0] == x._read().shape[0]

    with ds.static.program_guard(ds.static.Program()):
        assert is_kept(ds.static.data("x", shape))


@pytest.mark.parametrize("target", [[0, 0, 2, 2], [0, 0, -1], [0, -1], [0, 3, 4]])
@pytest.mark.parametrize("unknown", [(0,), (1,), (0, 1)])
def test_zeros_in_a_shape_mean_the_same_when_sizes_are_unknown(target, unknown):
    def reshaped(x):
        return x.reshape(target)

    converted = strict(reshaped, [InputSpec([None if axis in unknown else 3 for axis in range(2)] + [4])])
    for sizes in itertools.product(*([0, 3] if axis in unknown else [3] for axis in range(2))):
        found, expected = (outcome(each, ds.zeros([*sizes, 4])) for each in (converted, reshaped))
        assert getattr(found, "shape", type(found)) == getattr(expected, "shape", type(expected))


def test_a_number_modulo_a_value():
    assert ds.Tensor._of(-7 % ops.as_index(3)).item() == 2


def test_accuracy():
    for label in (T(LABELS), T(LABELS, "int32").unsqueeze(1)):
        assert [ds.metric.accuracy(T(SCORES), label, k).item() for k in (1, 2, 3)] == [0.5, 0.75, 1]
    meter = ds.metric.Accuracy((1, 2))
    assert meter.update(meter.compute(T(SCORES), T(LABELS))) == [0.5, 0.75]
    assert meter.update(meter.compute(T(SCORES[:1]), T([[0.0, 1.0, 0.0]]))) == [1, 1]
    assert (meter.accumulate(), meter.name()) == ([0.6, 0.8], ["acc_top1", "acc_top2"])
    meter.reset()
    assert meter.accumulate() == [0, 0]


@pytest.mark.parametrize(("order", "norm"), [(2.0, 13), (1, 19), (math.inf, 12)])
def test_clipping_gradients_by_hand(order, norm):
    a, b, unused = (ds.zeros(shape).requires_grad_() for shape in ([1, 2], [], [1]))
    ((a * T([3.0, -4.0])).sum() + b * 12).backward()
    assert nn.utils.clip_grad_norm_([a, b, unused], 20, order).item() == norm and b.grad.item() == 12
    nn.utils.clip_grad_norm_(iter([a, b]), norm / 2, order)
    np.testing.assert_allclose([*a.grad.tolist()[0], b.grad.item()], [1.5, -2, 6], rtol=1e-6)
    nn.utils.clip_grad_value_(a, 1)
    assert a.grad.tolist() == [[1, -1]]
    b.grad = T(math.nan)
    with pytest.raises(RuntimeError, match="not finite"):
        nn.utils.clip_grad_norm_(b, 1, error_if_nonfinite=True)


@like_eager
def test_a_converted_step_that_clips_and_measures(jit):
    layer = nn.Linear(3, 3)
    optimizer = ds.optimizer.SGD(0.5, layer.parameters())

    @jit
    def step(x, label):
        scores = layer(x.view(x.shape[0], -1))
        nn.functional.cross_entropy(scores, label).backward()
        nn.utils.clip_grad_value_(layer.parameters(), 0.2)
        norm = nn.utils.clip_grad_norm_(layer.parameters(), 0.1, error_if_nonfinite=True)
        optimizer.step()
        optimizer.clear_grad()
        return norm, ds.metric.accuracy(scores, label)

    for _ in range(3):
        yield step(T(SCORES), T(LABELS)), layer.weight.numpy()


def test_older_spellings():
    x, target = ds.fill_constant([2], "int32", 2.5), T([0.0])
    assert (ds.tolist(x), x.to(other=target).dtype, x.contiguous().is_contiguous()) == ([2, 2], "float32", True)
    assert ds.fill_constant([1], "float32", 3, out=target) is ds.increment(target, 0.5) and target.item() == 3.5
    assert ds.randint_like(target, 4, 5).tolist() == [4.0] and ds.inverse(T([[4.0]])).item() == 0.25
    assert ds.fmax(T([1, math.nan]), T([math.nan, 2])).tolist() == [1, 2]
