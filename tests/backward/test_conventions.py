"""Gradients where the chain rule meets zero times infinity: right wherever they exist, and never finite and wrong."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose
from scipy import special

import dy2static as ds
from support import plain

pytestmark = pytest.mark.cpu_only

READINGS = np.array([[0.5, 2.0, 1.0], [1.0, inf, nan], [-1.0, 0.25, 3.0], [2.0, 1.0, -0.5]])
IS_VALID = np.array([True, False, True, True])
POINT = np.array([0.7, 1.3, 0.4])


@pytest.fixture(params=["numpy", pytest.param("native", marks=pytest.mark.heavy)], autouse=True)
def on_each_executor(request, monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", request.param)


def gradient(function, x):
    return ds.value_and_grad(function)(np.array(x, float))[1]


def hessian(function, x):
    first = ds.value_and_grad(function)
    row = ds.value_and_grad(lambda x, i: first(x)[1][i])
    return np.array([row(np.array(x, float), np.int64(i))[1] for i in range(len(x))])


def differences(function, x):
    return plain.central_differences(function, [np.array(x, float)], 0)


def two_layers(p):
    return np.tanh(np.sqrt(np.abs(READINGS * p)) @ np.outer(p, p)) @ p


def overwritten(p):
    rows = READINGS @ p
    rows[1] = 0.0
    return rows


def step_by_step(p):
    kept, state = [], READINGS * p
    for _ in range(12):
        state = np.sin(state @ np.diag(p)) + np.log(1 + state * state)
        kept.append(state.sum(1))
    return kept[-1] + kept[3]


def matrices(p):
    return READINGS[:, :, None] * p + 5 * np.eye(3)


@pytest.mark.parametrize(
    "rows",
    [
        two_layers,
        overwritten,
        step_by_step,
        lambda p: np.einsum("ij,jk,ik->i", READINGS, np.outer(p, p), READINGS),
        lambda p: np.prod(READINGS * p, 1) + np.cumsum(READINGS * p, 1).std(1),
        lambda p: special.softmax(READINGS * p, 1)[:, 0] + special.log_softmax(READINGS * p, 1).min(1),
        lambda p: np.linalg.det(matrices(p)) + np.linalg.slogdet(matrices(p))[1],
        lambda p: np.linalg.solve(matrices(p), READINGS[..., None])[:, 0, 0],
    ],
)
@pytest.mark.parametrize(
    "total", [lambda x: np.where(IS_VALID, x, 0).sum(), lambda x: x[IS_VALID].sum(), lambda x: np.nansum(x)]
)
def test_a_discarded_row_adds_nothing(rows, total):
    def function(p):
        return total(rows(p))

    assert_allclose(gradient(function, POINT), differences(function, POINT), rtol=1e-5, atol=1e-7)


def test_nor_does_it_add_to_the_hessian():
    found = hessian(lambda p: ((READINGS @ p)[IS_VALID] ** 2).sum(), POINT)
    assert_allclose(found, 2 * READINGS[IS_VALID].T @ READINGS[IS_VALID])


def test_a_row_that_is_used_still_shows():
    assert np.isnan(gradient(lambda p: (READINGS @ p)[:2].sum(), POINT)[2])


def guarded_in_a_loop(x):
    roots, total = np.sqrt(x), 0.0
    for i in range(len(x)):
        if x[i] > 0:
            total += roots[i]
    return total


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x > 0, np.sqrt(x), 0).sum(),
        lambda x: (np.sqrt(x) * (x > 0)).sum(),
        lambda x: (np.sqrt(x)[:, None] * np.ones(2))[x > 0].sum() / 2,
        lambda x: (np.sqrt(x)[:, None] @ np.ones((1, 2)))[x > 0].sum() / 2,
        guarded_in_a_loop,
    ],
)
def test_a_discarded_pole_adds_nothing(function):
    found = gradient(function, [0, 4] * 6)
    assert found.tolist() == [0, 0.25] * 6 and not np.signbit(found).any()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.sqrt(x) * np.sqrt(x * 1.0)).sum(),
        lambda x: -(np.sqrt(x) * -np.sqrt(x * 1.0)).sum(),
        lambda x: (np.cbrt(x) ** 3).sum(),
        lambda x: np.cbrt(x * x * x).sum(),
        lambda x: np.exp(np.log(x)).sum(),
        lambda x: (1 / (1 / x)).sum(),
        lambda x: special.ndtr(special.ndtri(x)).sum(),
    ],
)
def test_a_zero_gradient_does_not_hide_a_pole_that_is_used(function):
    """Each is the sum of the elements."""
    at_pole, elsewhere = gradient(function, [0, 0.25])
    assert (np.isnan(at_pole) or at_pole == 1) and elsewhere == pytest.approx(1)


def test_the_slope_at_a_pole_is_infinite():
    assert gradient(lambda x: np.sqrt(x).sum(), [0]) == inf


def gaps(x):
    return x[:, None] - x


def accumulated(x):
    squares = np.zeros((len(x), len(x)))
    for axis in range(x.shape[1]):
        squares += gaps(x)[..., axis] ** 2
    return squares


@pytest.mark.parametrize(
    "distances",
    [
        lambda x: np.sqrt((gaps(x) ** 2).sum(-1)),
        lambda x: (np.abs(gaps(x)) ** 3).sum(-1) ** (1 / 3),
        lambda x: np.linalg.norm(gaps(x), axis=-1),
        lambda x: np.hypot(gaps(x)[..., 0], gaps(x)[..., 1]),
        lambda x: np.sqrt(np.einsum("ijk,ijk->ij", gaps(x), gaps(x))),
        lambda x: np.sqrt(np.maximum((x * x).sum(1)[:, None] + (x * x).sum(1) - 2 * x @ x.T, 0)),
        lambda x: np.sqrt(accumulated(x)),
    ],
)
def test_the_distance_of_a_point_from_itself(distances):
    def energy(x):
        r = distances(x)
        return ((1 + r + r * r / 3) * np.exp(-r)).sum()

    points = np.array([[0.0, 1.0], [2.0, 0.5], [1.5, -1.0]])
    assert_allclose(gradient(energy, points), differences(energy, points), rtol=1e-5, atol=1e-7)


MATRIX = np.array([[2.0, 1.0], [0.5, 3.0], [1.0, -1.0]])


def residual(x):
    return MATRIX @ x - MATRIX @ np.array([1.0, 2.0])


@pytest.mark.parametrize(
    "squares", [lambda r: np.linalg.norm(r) ** 2, lambda r: (np.abs(r) ** 2).sum(), lambda r: np.sqrt(r @ r) ** 2]
)
def test_hessian_of_least_squares_at_its_solution(squares):
    assert_allclose(hessian(lambda x: squares(residual(x)), [1, 2]), 2 * MATRIX.T @ MATRIX)


@pytest.mark.parametrize(
    "squares",
    [
        lambda r: 2 * np.cosh(np.linalg.norm(r)),
        lambda r: 2 * np.cosh(np.abs(r)).sum(),
        lambda r: np.sqrt(r**4).sum(),
        lambda r: np.sqrt(np.square(r * r)).sum(),
        lambda r: 2 * np.cosh(np.sqrt(np.einsum("i,i", r, r))),
    ],
)
def test_a_hessian_at_a_hidden_kink_is_right_or_nan(squares):
    found = hessian(lambda x: squares(residual(x)), [1, 2])
    assert (np.isnan(found) | np.isclose(found, 2 * MATRIX.T @ MATRIX)).all(), found


def test_the_same_on_tensors():
    x = ds.to_tensor([0.0, 0.0], stop_gradient=False)
    for norm in (ds.norm, lambda x: x.abs().sum()):
        (first,) = ds.grad(norm(x) ** 2, x, create_graph=True)
        assert first.tolist() == [0, 0] and ds.isnan(ds.grad(first[0], x)[0][0])
    found = ds.value_and_grad(lambda x: ds.where(x > 0, x.log(), ds.zeros_like(x)).sum())(ds.to_tensor([0.0, 2.0]))
    assert found[1].tolist() == [0, 0.5]


def test_overflow_that_the_result_survives():
    assert gradient(lambda x: (1 / (1 + np.exp(-x))).sum(), [-800, 0]).tolist() == [0, 0.25]


@pytest.mark.parametrize("add", [lambda x: special.logsumexp(x, 0), np.logaddexp.reduce])
def test_states_that_cannot_be_reached(add):
    allowed = np.triu(np.ones((4, 4))) - np.triu(np.ones((4, 4)), 2)

    def likelihood(p):
        moves = np.log(allowed * np.exp(p[:4]))
        belief = np.array([0, -inf, -inf, -inf])
        for step in range(10):
            belief = add(belief[:, None] / p[4] + moves) + np.sin(step * p[:4])
        return add(belief)

    point = [0.1, -0.4, 0.3, 0.2, 1.5]
    assert_allclose(gradient(likelihood, point), differences(likelihood, point), rtol=1e-5)


def test_a_loaded_model_has_the_same_conventions(tmp_path):
    def function(p):
        return np.nansum(READINGS @ p) + np.sqrt(((p - POINT) ** 2).sum()) + special.xlogy(p - POINT, p).sum()

    ds.jit.save(function, tmp_path / "model", [POINT])
    x = ds.to_tensor(POINT, stop_gradient=False)
    ds.jit.load(tmp_path / "model")(x).backward()
    assert_allclose(x.grad.numpy(), READINGS[IS_VALID].sum(0) + np.log(POINT))


@pytest.mark.parametrize("square", [lambda x: np.linalg.norm(x) ** 2, lambda x: (np.abs(x) ** 2).sum()])
def test_a_loaded_square_of_a_kink(square, tmp_path):
    ds.jit.save(square, tmp_path / "model", [POINT])
    x = ds.to_tensor([0.0, 3.0, 4.0], "float64", stop_gradient=False)
    (found := ds.jit.load(tmp_path / "model")(x)).backward()
    assert (found.item(), x.grad.tolist()) == (25, [0, 6, 8])


def hessian_by_differences(function, x):
    first = ds.value_and_grad(function)
    return np.array([differences(lambda x, i=i: first(x)[1][i], x) for i in range(len(x))])


CHANCES = np.array([[0.6, 0.4, 0], [0, 0.5, 0.5], [0, 0, 1]])
SITES = np.array([[0.0, 1.0, 0.5], [2.0, 0.5, 0.0], [1.5, -1.0, 1.0]])


def forward_algorithm(step):
    def likelihood(p):
        belief = np.array([0, -inf, -inf]) + p
        for time in range(3):
            belief = step(belief) + np.sin(p + time)
        return special.logsumexp(belief)

    return likelihood


def matern(differences_of):
    def evidence(p):
        r = np.sqrt((differences_of(p) ** 2).sum(-1))
        return np.linalg.slogdet((1 + r) * np.exp(-r))[1]

    return evidence


@pytest.mark.parametrize(
    "function",
    [
        forward_algorithm(lambda belief: np.log(np.exp(belief) @ CHANCES)),
        forward_algorithm(lambda belief: np.log((np.exp(belief)[:, None] * CHANCES).sum(0))),
        forward_algorithm(lambda belief: special.logsumexp(belief[:, None], 0, CHANCES)),
        matern(lambda p: gaps(SITES) / p),
        matern(lambda p: gaps(SITES + p[:, None])),
        lambda p: np.sqrt(gaps(SITES) ** 2 @ p).sum(),
        lambda p: np.linalg.norm((SITES * [[1], [0], [1]]) @ np.diag(p), axis=1).sum(),
    ],
)
def test_both_orders_through_what_is_zero_for_every_argument(function):
    assert_allclose(gradient(function, POINT), differences(function, POINT), rtol=1e-5, atol=1e-7)
    assert_allclose(hessian(function, POINT), hessian_by_differences(function, POINT), rtol=1e-5, atol=1e-7)


def test_a_zero_row_that_is_not_used_leaves_the_tapes_second_order_alone():
    w = ds.to_tensor([3.0, 4.0], "float64", stop_gradient=False)
    rows = ds.to_tensor([[1.0, 1.0], [0.0, 0.0]], "float64") * w
    (first,) = ds.grad(ds.norm(rows, axis=1)[0] ** 2, w, create_graph=True)
    assert_allclose(ds.grad(first[0], w)[0].numpy(), [2, 0], atol=1e-12)


def test_the_sign_of_a_singular_determinant_is_no_mask():
    def determinant(a):
        sign, logarithm = np.linalg.slogdet(a)
        return sign * np.exp(logarithm)

    assert np.isnan(gradient(determinant, [[1, 2], [2, 4]])).all()


def test_a_first_derivative_that_is_nan_has_no_finite_derivative():
    first = ds.value_and_grad(lambda w: special.logsumexp(np.log(w) + POINT))
    assert np.isnan(gradient(lambda w: first(w)[1].sum(), [0.5, 0, 0.5])).all()
