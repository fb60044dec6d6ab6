"""Forward mode agrees with reverse mode, on every op and on generated programs."""

import random

import numpy as np
import pytest

import dy2static as ds
from support import library_table, numpy_programs, numpy_table, op_table, plain
from support.numpy_table import ARRAYS
from support.transformed import assert_modes_agree, scalar

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")]


def some(cases, quick, heavy, name=str):
    chosen = random.Random(0).sample(cases, min(quick + heavy, len(cases)))
    return [
        pytest.param(each, id=name(each)[:60], marks=[pytest.mark.heavy] * (i >= quick))
        for i, each in enumerate(chosen)
    ]


@pytest.mark.parametrize(
    "entry", some([each for each in op_table.TABLE if each.op != "dropout"], 20, 1000, lambda x: x.name)
)
def test_each_op(entry):
    point = [ds.to_tensor(x) for x in entry.arrays()]
    for order in (1, 2):
        assert_modes_agree(scalar(entry.function, ds), point, order)


def is_smooth(line):
    return line.orders != "values" and line.names and set(line.names) <= set("abcpvwst")


NUMPY_LINES = [library_table.Line("numpy", text, "first") for text in numpy_table.LINES]


@pytest.mark.parametrize(
    "line", some([*filter(is_smooth, [*library_table.LINES, *NUMPY_LINES])], 15, 120, lambda x: x.text)
)
def test_each_function(line):
    """The tangent of an eigenvector is NaN if it has a phase to choose, or only completes a basis."""
    xp = ds if line.family == "tensors" else np
    point = [ds.to_tensor(ARRAYS[name]) if xp is ds else ARRAYS[name] for name in line.names]
    may_be_nan = line.family == "numpy" or any(word in line.text for word in ("eig", "svd", "qr("))
    assert_modes_agree(scalar(line.function(), xp), point, may_be_nan=may_be_nan, rtol=1e-6)


@pytest.mark.parametrize("seed", some(range(1000), 2, 60))
def test_generated_programs(seed):
    main, random = plain.function_from(numpy_programs.program_from(seed), "main"), np.random.default_rng(seed)
    total = scalar(lambda a, v: main(a, v, np.array([int(abs(v[0]) * 0) + 3])), np)
    try:
        assert_modes_agree(total, [random.uniform(-1, 1, (4, 4)), random.uniform(-1, 1, 4)], 1 + seed % 2)
    except ds.ConversionError as error:
        assert any(text in error.problem for text in numpy_programs.REFUSALS)


def test_a_pole_spoils_only_the_directions_that_reach_it():
    found = ds.jacobian(lambda x: np.sqrt(x) + np.where(x > 0, np.log(x), 0))(np.array([0.0, 4.0]))
    np.testing.assert_array_equal(found, [[np.inf, 0], [0, 0.5]])


def test_the_distance_of_a_point_from_itself_has_a_hessian():
    def total_distance(x):
        return np.sqrt(((x[:, None] - x) ** 2).sum(-1)).sum()

    gradient, x = ds.value_and_grad(total_distance), ARRAYS["a"][:, :2].copy()
    expected = plain.central_differences(lambda x: gradient(x)[1][0, 0], [x], 0)
    np.testing.assert_allclose(ds.hessian(total_distance)(x)[0, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda x: np.sqrt(x**4), 2), (lambda x: np.cos(np.sqrt(x * x)), -1), (lambda x: abs(x) * abs(x) * 1.5, 3)],
)
def test_a_second_derivative_across_a_kink_is_right_or_not_finite(function, expected):
    found = ds.hessian(function)(np.float64(0))
    assert found == expected or not np.isfinite(found)


def test_a_kink_beneath_a_pole_does_not_hide_a_second_derivative():
    def function(x):
        return np.log(2 + np.cos(abs(x)))

    assert np.isnan(ds.hessian(function)(0.0))
    assert np.isnan(ds.value_and_grad(lambda x: ds.value_and_grad(function)(x)[1])(0.0)[1])
