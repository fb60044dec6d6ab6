"""Derivatives where eigenvalues or singular values repeat, and errors of the routines."""

import numpy as np
import pytest
from scipy import linalg

import dy2static as ds
from support.numpy_table import ARRAYS
from support.plain import agrees, central_differences

pytestmark = pytest.mark.cpu_only

TURN = np.linalg.qr(ARRAYS["s"])[0]
REPEATING = [np.eye(4), TURN @ np.diag([2.0, 2.0, 2.0, 5.0]) @ TURN.T]
SYMMETRIC_FUNCTIONS = [
    lambda a: np.sum(np.log(np.linalg.eigvalsh(a + a.T))),
    lambda a: np.sum(np.exp(np.linalg.eigh(a + a.T).eigenvalues / 3)),
    lambda a: np.prod(linalg.eigh(a + a.T, eigvals_only=True)),
    lambda a: np.sum(np.linalg.svd(a).S ** 3),
    lambda a: np.sum(np.sqrt(linalg.svdvals(a))),
    lambda a: np.sum(np.linalg.eigvalsh(a + a.T + 1j * (a - a.T)) ** 3),
]


@pytest.mark.parametrize("function", SYMMETRIC_FUNCTIONS)
def test_the_first_derivative_is_right_and_the_second_is_right_or_nan(function):
    def slope(a):
        return np.sum(ds.value_and_grad(function)(a)[1] * ARRAYS["s"])

    first, second = ds.value_and_grad(function), ds.value_and_grad(slope)
    first._cache.backend = second._cache.backend = "numpy"
    for a in REPEATING:
        np.testing.assert_allclose(first(a)[1], central_differences(function, [a], 0), rtol=1e-6, atol=1e-6)
        expected = central_differences(lambda x: np.sum(first(x)[1] * ARRAYS["s"]), [a], 0)
        found = second(a)[1]
        np.testing.assert_allclose(np.where(np.isnan(found), expected, found), expected, rtol=1e-5, atol=1e-5)


def test_a_vector_that_is_not_determined_has_no_gradient():
    of_vector = ds.value_and_grad(lambda a, i: np.linalg.eigh(a + a.T)[1][0, i] ** 2)
    assert np.isnan(of_vector(REPEATING[1], 0)[1]).any()
    expected = central_differences(lambda a: np.linalg.eigh(a + a.T)[1][0, 3] ** 2, [REPEATING[1]], 0)
    np.testing.assert_allclose(of_vector(REPEATING[1], 3)[1], expected, atol=1e-7)


def test_whether_eigenvalues_are_complex_depends_on_the_matrix(executor):
    agrees(lambda a: np.linalg.eigvals(a), (np.diag([1.0, 2]),), (np.array([[0.0, -1], [1, 0]]),))


@pytest.mark.parametrize(
    ("function", "bad", "error"),
    [
        (lambda a: linalg.cholesky(a), -np.eye(2), np.linalg.LinAlgError),
        (lambda a: linalg.solve(a, a), np.full((2, 2), np.nan), ValueError),
        (lambda a: np.linalg.eig(a)[0], np.full((2, 2), np.inf), np.linalg.LinAlgError),
        (lambda a: linalg.expm(a), np.ones((2, 3)), np.linalg.LinAlgError),
    ],
)
def test_bad_input_raises_the_librarys_error(function, bad, error, executor):
    converted = ds.to_static(function, full_graph=True)
    converted(np.eye(2))
    with pytest.raises(error) as expected:
        function(bad)
    with pytest.raises(error) as found:
        converted(bad)
    assert found.type is expected.type


def test_a_handler_takes_the_error_and_has_a_gradient(executor):
    def loss(a):
        try:
            factor = linalg.cholesky(a + a.T)
        except np.linalg.LinAlgError:
            factor = linalg.cholesky(a @ a.T)
        return np.sum(factor**3)

    differentiated = ds.value_and_grad(loss)
    for a in (ARRAYS["s"], -ARRAYS["s"]):
        np.testing.assert_allclose(differentiated(a)[1], central_differences(loss, [a], 0), rtol=1e-6, atol=1e-6)


def test_overwriting_is_only_a_permission():
    a = np.asfortranarray(ARRAYS["s"])
    found = ds.to_static(lambda a: linalg.inv(a, overwrite_a=True), full_graph=True)(a)
    np.testing.assert_allclose(found @ a, np.eye(4), atol=1e-12)


def test_eigenvalues_that_are_used_as_reals_may_still_be_complex():
    def largest(a):
        return np.linalg.eigvals(a).max()

    converted = agrees(largest, (np.diag([1.0, 2]),), backend="numpy")
    with pytest.warns(UserWarning, match="ran in NumPy"):
        assert converted(turn := np.array([[0.0, -1], [1, 0]])) == largest(turn) == 1j


def test_the_logarithm_has_no_gradient_on_its_cut():
    assert np.isnan(ds.value_and_grad(lambda a: linalg.logm(a).imag[1, 0])(np.array([[2, 0.5], [0.3, -1]]))[1]).all()
