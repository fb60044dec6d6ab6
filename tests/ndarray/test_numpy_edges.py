"""Edges that the sweep's small arrays do not reach: large matrices, long sums, and numbers that become inputs."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import dy2static as ds
from support import plain
from support.sweep.running import running_on

pytestmark = pytest.mark.cpu_only


def cofactors(a):
    def minor(i, j):
        return np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) * (-1) ** (i + j)

    return np.array([[minor(i, j) for j in range(len(a))] for i in range(len(a))])


@pytest.mark.parametrize("backend", ["numpy", "rules"])
@pytest.mark.parametrize(("size", "rank"), [(1, 0), (4, 2), (4, 3), (33, 32), (33, 33)])
def test_gradient_of_a_determinant_of_any_rank(size, rank, backend):
    random = np.random.default_rng(size)
    a = np.zeros((size, size))
    a[:, size - rank :] = random.normal(size=(size, rank))
    with running_on(backend) as executor:
        differentiated = ds.value_and_grad(lambda a: np.linalg.det(a))
        differentiated._cache.backend = executor
        expected = cofactors(a)
        assert_allclose(differentiated(a)[1], expected, rtol=1e-9, atol=1e-12 * np.abs(expected).max())


@pytest.mark.parametrize("backend", ["numpy", "rules"])
def test_a_determinant_whose_partial_products_are_out_of_range(backend):
    a = np.diag([1e200, 1e200, 1e-150, 1e-250])
    with running_on(backend) as executor:
        assert ds.to_static(lambda a: np.linalg.det(a), backend=executor)(a) == pytest.approx(1)


def test_an_exponent_that_has_become_an_input(executor):
    x = np.array([-np.inf, -0.0, 9.0])
    converted = plain.agrees(lambda x, p: (x**p, np.power(x, p)), *[(x, p) for p in (1.25, 3.0, -2.0, 0.5, 2.0)])
    assert converted.get_traced_count() == 3


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_tap_that_is_not_finite_spoils_only_what_it_touches(mode, executor):
    rows = [(np.arange(1.0, n), np.array([1, np.inf, 2, 3, np.nan][:m])) for n, m in ((7, 5), (3, 5), (4, 2), (9, 4))]
    plain.agrees(lambda x, taps: np.convolve(x, taps, mode), *rows)


@pytest.mark.parametrize("shape, axis", [((300_000, 3), 0), ((2, 300_000, 2), 1), ((600, 2, 600, 2), [0, 2])])
def test_eager_sums_across_rows_keep_their_digits(shape, axis):
    assert_allclose(ds.full(shape, 0.3).mean(axis).numpy(), 0.3, rtol=1e-6)


def test_special_functions_have_scipys_own_values(executor):
    def function(x):
        total = 0.0
        for value in x:
            total += special.gammaln(value)
        return special.psi(x), special.betaln(x, 1e15 * x), total

    x = np.array([1 + 1e-9, 2 - 1e-9, 1.4616321449683623] * 4)
    for found, expected in zip(ds.to_static(function, full_graph=True)(x), function(x), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.heavy
def test_a_saved_special_function_runs_without_scipy(tmp_path):
    ds.jit.save(lambda a: special.betaln(a, 0.5), tmp_path / "model", [np.ones(1)])
    script = (
        "import sys, numpy, dy2static as ds; found = ds.jit.load(sys.argv[1])(numpy.array([1e14])).item();"
        "assert 'scipy' not in sys.modules; print(found)"
    )
    printed = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True, capture_output=True)
    assert float(printed.stdout) == pytest.approx(special.betaln(1e14, 0.5), rel=1e-13)
