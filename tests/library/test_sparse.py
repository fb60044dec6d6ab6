"""What the tables cannot show of sparse matrices: zeros, changes, sizes, and the number of factorisations."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg
from scipy.sparse.linalg._dsolve import _superlu

import dy2static as ds
from support.library_table import tridiagonal
from support.plain import central_differences

pytestmark = pytest.mark.cpu_only


def test_a_value_that_is_zero_has_a_gradient(executor):
    def loss(x):
        matrix = sparse.diags(x) + sparse.diags(x[1:], 1) @ sparse.diags(x + 1)
        return np.sum(np.sin(matrix @ np.arange(4.0) + 1))

    x = np.array([0.0, 0.0, 1.0, -1.0])
    np.testing.assert_allclose(ds.value_and_grad(loss)(x)[1], central_differences(loss, [x], 0), atol=1e-7)


def test_a_matrix_from_outside_is_read_on_each_call(executor):
    matrix, x = tridiagonal(np.arange(5.0), "csr"), np.arange(5.0)
    solve = ds.to_static(lambda matrix, x: linalg.spsolve(matrix, matrix.T @ x), full_graph=True)
    for change in (lambda: None, lambda: matrix.data.__imul__(2), lambda: matrix.setdiag(1.0, 3)):
        change()
        np.testing.assert_allclose(solve(matrix, x), linalg.spsolve(matrix, matrix.T @ x))


def test_a_loop_and_its_gradient_factorise_once(executor):
    def loss(x, steps):
        factors, u = linalg.splu(tridiagonal(x)), x
        for _ in range(steps):
            u = factors.solve(np.tanh(u))
        return u @ x

    x, differentiated = np.linspace(0.5, 2, 6), ds.value_and_grad(loss)
    differentiated(x, np.array(3))
    with mock.patch.object(_superlu, "gstrf", wraps=_superlu.gstrf) as factorise:
        found = differentiated(x, np.array(5))[1]
    assert factorise.call_count == 1
    np.testing.assert_allclose(found, central_differences(lambda x: loss(x, 5), [x], 0), atol=1e-8)


def test_nothing_is_made_dense():
    def loss(x):
        matrix = tridiagonal(x)
        return np.sum(linalg.spsolve(matrix @ matrix.T + matrix, x) + linalg.cg(matrix.T @ matrix, x)[0])

    x, differentiated = np.linspace(0.5, 2, 20_000), ds.value_and_grad(loss)
    differentiated._cache.backend = "numpy"  # Whose memory is NumPy's, and so is traced.
    tracemalloc.start()
    try:
        assert np.isfinite(differentiated(x)[1]).all()
        assert tracemalloc.get_traced_memory()[1] < x.nbytes * len(x) / 20
    finally:
        tracemalloc.stop()


def test_an_iteration_that_has_not_converged_has_no_gradient():
    def loss(x):
        matrix = tridiagonal(x)
        return linalg.cg(matrix.T @ matrix, x, maxiter=1)[0].sum()

    value, gradient = ds.value_and_grad(loss)(x := np.linspace(0.5, 2, 6))
    assert value == pytest.approx(loss(x))
    assert np.isnan(gradient).all()


def test_what_scipy_sorts_in_place_is_seen_sorted():
    def stored(x):
        matrix = sparse.csr_matrix((x.copy(), [1, 0, 1], [0, 2, 3]), shape=(2, 2))
        linalg.spsolve(matrix, x[:2])
        return matrix.data * 1

    x = np.array([1.0, 2, 3])
    with pytest.warns(UserWarning, match="ran in NumPy"):
        assert ds.to_static(stored)(x).tolist() == stored(x).tolist() == [2, 1, 3]
