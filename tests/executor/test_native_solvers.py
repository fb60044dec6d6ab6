"""The runtime's own solvers, against LAPACK."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dy2static as ds
from dy2static.ir.ops.library import LibraryCall


@pytest.fixture
def library_calls(monkeypatch):
    calls, lend = [], LibraryCall._lending
    monkeypatch.setattr(LibraryCall, "_lending", lambda self, arrays: calls.append(self.name) or lend(self, arrays))
    return calls


def native(function):
    return ds.to_static(function, backend="native", full_graph=True)


def normal(dtype, *shape):
    parts = np.random.default_rng(shape).normal(size=(2, *shape))
    return parts[0] + 1j * parts[1] if dtype is complex else parts[0]


solve = native(lambda a, b: np.linalg.solve(a, b))
cholesky = native(lambda a: np.linalg.cholesky(a))


@pytest.mark.parametrize("dtype", [float, complex])
def test_systems(dtype, library_calls):
    for n, columns in [(32, 1), (33, 5), (50, 150), (64, 32), (97, 33), (256, 70)]:
        a, b = normal(dtype, 2, n, n), normal(dtype, 2, n, columns)
        assert_allclose(solve(a, b), np.linalg.solve(a, b), rtol=0, atol=1e-13 * np.linalg.cond(a).max())
    assert not library_calls


def test_cholesky_reads_the_lower_triangle(library_calls):
    for n in (32, 33, 63, 64, 100, 417):
        root = normal(float, 2, n, n)
        a = root @ root.swapaxes(1, 2) + np.eye(n) + np.triu(np.full((n, n), np.nan), 1)
        found = cholesky(a)
        assert_allclose(found, np.linalg.cholesky(a), rtol=0, atol=1e-11)
        assert not np.signbit(np.triu(found, 1)).any()
    assert not library_calls


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_triangles(dtype, upper, unit, library_calls):
    run = native(lambda a, b: ds.linalg.triangular_solve(a, b, upper=upper, unitriangular=unit))
    for n, columns in [(32, 1), (45, 17), (130, 99)]:
        a, b = normal(dtype, n, n) / n + 2 * np.eye(n), normal(dtype, n, columns)
        inside = np.triu(np.ones((n, n), bool), int(unit)) if upper else np.tril(np.ones((n, n), bool), -int(unit))
        found = run(ds.to_tensor(np.where(inside, a, np.nan)), ds.to_tensor(b))
        assert_allclose(found.numpy(), np.linalg.solve(a * inside + unit * np.eye(n), b), rtol=0, atol=1e-13)
    assert not library_calls


@pytest.mark.parametrize("spoilt", [np.nan, np.inf, 1e200, 1e-200])
def test_lapack_decides_what_is_not_finite_or_near_singular(spoilt):
    a, b = np.eye(40) + 0.01, np.ones((40, 3))
    a[7] *= spoilt
    assert_array_equal(solve(a, b), np.linalg.solve(a, b))
    b[5, 1], hilbert = np.inf, 1 / (1 + np.add.outer(np.arange(40.0), np.arange(40.0)))
    assert_array_equal(solve(np.eye(40) + 0.01, b), np.linalg.solve(np.eye(40) + 0.01, b))
    assert_array_equal(solve(hilbert, b), np.linalg.solve(hilbert, b))


def test_singular_and_indefinite_matrices_raise():
    for attempt in (
        lambda: solve(np.ones((40, 40)), np.ones((40, 2))),
        lambda: cholesky(np.diag(300 - np.arange(400.0))),
    ):
        with pytest.raises(np.linalg.LinAlgError):
            attempt()
