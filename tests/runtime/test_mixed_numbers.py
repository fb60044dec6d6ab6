"""A variable that is one kind of number on one path, and another kind, or a tensor, on another."""

import math

import numpy as np
import pytest

import dy2static as ds
from dy2static.ir import passes
from support.eager import converts, outcome, strict

STAMP = 1_700_000_000_000_000_001


def positive_total(x, total=0):
    for value in x:
        if value > 0:
            total += value
    return total


@ds.jit.not_to_static
def doubled(number):
    return number * 2


def earliest(x):
    best = math.inf
    for value in x:
        if value > 0:
            best = min(best, STAMP + int(value))
    return best, best % 10, best == STAMP + 1


def mean_or_nothing(x):
    try:
        return positive_total(x * 3, 0.0) / positive_total(x, 0.0)
    except ZeroDivisionError:
        return None


def kinds(x):
    total = positive_total(x)
    return (
        type(total),
        isinstance(total, int),
        f"{total}",
        -total,
        total * -1,
        total + 1,
        total / 2,
        total**2,
        abs(total),
    )


def weak_promotion(x):
    return np.ones(2, np.float32) * positive_total(x, 0.1), np.ones(2, np.int8) + positive_total(x)


def two_at_once(x):
    a, b = positive_total(x), positive_total(-x, 0.5)
    return a + b, a * a, b - a, a < b, (a < b) + (a < b), max(a, b), a or b, not a


def flags(x):
    seen = False
    for value in x:
        seen = seen | (value > 0)
    return seen, seen + seen, seen is False, seen is np.True_, seen is not np.False_, (x[0] > 0) is True


def as_a_position(x):
    best = 0
    for i in np.arange(len(x)):
        if x[i] > x[best]:
            best = i
    y = np.zeros(len(x) + 1)
    y[best : best + 1] = best
    return best, y, [k * 2 for k in range(best)], np.zeros(best), np.r_[best, 1], [k for k, _ in enumerate(x, best)]


def gathered(x):
    totals = [positive_total(x * scale) for scale in range(1, 9)]
    return np.array(totals), sum(totals), math.sqrt(totals[0]), np.sqrt(totals[1])


def gathered_in_a_loop(x):
    return np.array([0 if value < 0 else 0.5 for value in x])


def python_overflow(x):
    big = x[0] if x[1] > 0 else 1e200
    return big**2


def counted_past_64_bits(x):
    count = np.int64(1) if x[1] > 0 else 2**62
    return count * 4


FUNCTIONS = [positive_total, earliest, mean_or_nothing, kinds, weak_promotion, two_at_once, flags, as_a_position]
FUNCTIONS += [gathered, gathered_in_a_loop, python_overflow, counted_past_64_bits]


@pytest.mark.filterwarnings("ignore:This call ran in NumPy")
@pytest.mark.parametrize(
    "dtype", ["float64", *(pytest.param(each, marks=pytest.mark.heavy) for each in ("float32", "int64"))]
)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_values_and_types_are_those_of_the_path_taken(function, dtype):
    converted = strict(function)
    for x in (-np.arange(1, 13), np.arange(1, 13), np.arange(12) % 3 - 1):
        found, expected = (outcome(each, x.astype(dtype)) for each in (converted, function))
        assert repr(found) == repr(expected)


def test_a_sum_that_starts_at_zero_carries_nothing_more():
    def mean(x, start):
        total = start
        for i in range(len(x)):
            if x[i] > 0:
                total += x[i] * 0.5 - total * total
        return total / x.sum()

    def ops_of(start):
        converted = strict(lambda x: mean(x, start))
        converted(np.ones(30))
        passes.optimize(program := converted.main_program.clone())
        (loop,) = (each for each in program.body.ops if each.op.loops)
        return len(loop.results), [each.type for each in loop.blocks[0].walk()]

    assert ops_of(0) == ops_of(0.0) == ops_of(np.float64(0))


def test_the_gradient_passes_through_either_kind():
    def f(x):
        chosen = float(x[0]) * 3 if x[1] > 0 else x[0] * x[0]
        return chosen * x[1] + positive_total(x)

    for x, expected in (([2.0, 5.0], [16, 7]), ([2.0, -5.0], [-19, 4]), ([-2.0, -5.0], [20, 4])):
        assert ds.value_and_grad(f)(np.array(x))[1].tolist() == expected


@converts
def test_a_number_stays_one_where_no_tensor_is_added(x):
    total = positive_total(x - 2.5)
    return total, total * 2, x * total, total > 1, isinstance(total, ds.Tensor)


@converts
def test_many_sums_are_stacked(x):
    return ds.stack([positive_total(x * scale) for scale in range(1, 16)])


@converts
def test_sums_are_stacked_after_a_loop(x):
    return ds.stack([positive_total(x * row) for row in x if row > 0])


@converts
def test_a_sum_is_recomputed(x):
    return ds.autograd.recompute(positive_total, x - 0.75)


@converts
def test_a_sum_reaches_code_that_is_not_converted(x):
    return doubled(positive_total(x - 0.75))


def test_a_saved_model_keeps_the_kind(tmp_path):
    ds.jit.save(earliest, tmp_path / "model", [np.ones(3)])
    model = ds.jit.load(tmp_path / "model")
    for x in (np.arange(3.0), -np.ones(3)):
        assert repr(model(x)) == repr(earliest(x))


@pytest.mark.heavy
def test_a_format_with_one_dtype_fails_rather_than_round_an_integer(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    ds.onnx.export(lambda x: int(x[0]) if x[0] > 0 else 0.5, tmp_path / "model", [np.ones(1, np.int64)])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [session.run(None, {"x": np.array([n])})[0] for n in (3, -3)] == [3, 0.5]
    with pytest.raises(Exception, match="cannot hold"):
        session.run(None, {"x": np.array([STAMP])})


@pytest.mark.heavy
def test_the_items_of_an_exported_list_have_one_dtype(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    ds.onnx.export(lambda x: [max(0, value) for value in x], tmp_path / "model", [ds.static.InputSpec([None])])
    (items,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": np.float32([-1, 2.5])})
    assert items == [0, 2.5]
