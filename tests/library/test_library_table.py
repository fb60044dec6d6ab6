"""Each line of the tables, against the undecorated function and its finite differences."""

import os
import random

import numpy as np
import pytest
from scipy import sparse

import dy2static as ds
from dy2static.static import InputSpec
from support.library_table import LINES, reals
from support.numpy_table import ARRAYS
from support.plain import assert_same, without_reruns

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")]


def some(count, seed, lines=LINES):
    """`make test` runs so many of the lines, and `make test-heavy` the rest."""
    quick = random.Random(seed).sample(lines, count)
    return [
        pytest.param(line, id=f"{line.family}-{line.text[:50]}", marks=[pytest.mark.heavy] * (line not in quick))
        for line in lines
    ]


def arguments(line, shift=0.0):
    given = [ARRAYS[name] + shift if ARRAYS[name].dtype == float else ARRAYS[name].copy() for name in line.names]
    return [*map(ds.to_tensor, given)] if line.family == "tensors" else given


def plain(value):
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(plain, value)]
    if sparse.issparse(value):
        return [type(value).__name__, value.nnz, value.toarray()]
    return value.numpy() if isinstance(value, ds.Tensor) else value


def check_values(line, converted):
    for shift in (0.0, 0.01):
        expected = line.function()(*arguments(line, shift))
        with without_reruns():
            assert_same(plain(converted(*arguments(line, shift))), plain(expected))


@pytest.mark.parametrize("line", some(30, 0))
def test_values(line):
    check_values(line, ds.to_static(line.function(), backend="numpy", full_graph=True))


@pytest.mark.parametrize("line", some(4, 1))
def test_values_at_unknown_sizes(line):
    """A function that needs its sizes says so."""
    spec = [InputSpec([None] * x.ndim, x.dtype) for x in arguments(line)]
    try:
        check_values(line, ds.to_static(line.function(), spec, backend="numpy", full_graph=True))
    except ds.ConversionError as error:
        assert any(word in str(error) for word in ("unknown", "only the running program knows", "must not depend"))


def scalar_of(line):
    """A function of the line's float64 arguments, to which every element of its results adds."""
    function, given = line.function(), arguments(line)
    xp = ds if line.family == "tensors" else np
    floats = [i for i, x in enumerate(given) if x.dtype == np.float64]

    def total(moving):
        own = [moving[floats.index(i)] if i in floats else x for i, x in enumerate(given)]
        every = xp.concat(reals(function(*own)))
        return (every * xp.cos(xp.arange(len(every), dtype="float64"))).sum()

    return total, [given[i] for i in floats]


def check_derivatives(line, backend, orders):
    total, point = scalar_of(line)
    random = np.random.default_rng(0)
    like = ds.to_tensor if line.family == "tensors" else np.asarray
    first, second = ([like(random.normal(size=x.shape)) for x in point] for _ in range(2))

    def slope(at):
        return sum([(grad * step).sum() for grad, step in zip(ds.value_and_grad(total)(at)[1], first, strict=True)])

    def moved(*steps):
        return [x + steps[0] * a + steps[1] * b for x, a, b in zip(point, first, second, strict=True)]

    def differences(function, step):
        """Richardson's, along the first direction or the second."""
        wide, narrow = (float(function(h) - function(-h)) / (2 * h) for h in (step, step / 2))
        return (4 * narrow - wide) / 3

    compiled = ds.to_static(slope, backend=backend, full_graph=True)
    if line.orders == "values":
        with pytest.raises(ds.ConversionError, match=r"There is no gradient for .*`"):
            compiled(point)
        return
    with without_reruns():
        assert float(compiled(point)) == pytest.approx(
            differences(lambda h: total(moved(h, 0)), 1e-4), rel=2e-6, abs=2e-6
        )
        if orders == 2:
            curved = ds.to_static(lambda at: ds.value_and_grad(slope)(at)[1], backend=backend, full_graph=True)
            found = float(sum((grad * step).sum() for grad, step in zip(curved(point), second, strict=True)))
            if not (line.orders == "first" and np.isnan(found)):
                assert found == pytest.approx(differences(lambda h: compiled(moved(0, h)), 1e-4), rel=2e-5, abs=2e-5)


DIFFERENTIABLE = [line for line in LINES if not {"f", "i"}.issuperset(line.names) and "f" not in line.names]
# `make test-sweep` takes them all.
TWICE_DIFFERENTIATED = DIFFERENTIABLE[:: 1 if os.environ.get("DY2STATIC_TEST_SWEEP") else 3]


@pytest.mark.parametrize("line", some(8, 2, TWICE_DIFFERENTIATED))
def test_first_and_second_derivatives(line):
    check_derivatives(line, "numpy", 2)


@pytest.mark.parametrize("line", some(1, 3, random.Random(4).sample(DIFFERENTIABLE, 40)))
def test_compiled(line):
    check_values(line, ds.to_static(line.function(), backend="native", full_graph=True))
    check_derivatives(line, "native", 1)
