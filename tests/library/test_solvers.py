"""Callbacks, and where the derivatives of a solution end."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import dy2static as ds
from support.plain import agrees

pytestmark = pytest.mark.cpu_only


def derivative(function):
    return lambda x: ds.value_and_grad(function)(x)[1]


def cube_root(a):
    return optimize.brentq(lambda x: x**3 - a, 0, 9, xtol=1e-14)


def test_the_callback_is_compiled_and_reads_what_it_closes_over(executor):
    rates = np.array([1.0, 2.0])

    def solve(y):
        return integrate.solve_ivp(lambda t, y: -rates * y if t < 0.5 else y, (0, 1), y).y

    converted = agrees(solve, (np.ones(2),))
    rates[0] = 3
    np.testing.assert_allclose(converted(np.ones(2)), solve(np.ones(2)))
    assert converted.get_traced_count() == 1


def test_a_callback_with_an_effect_runs_in_python_as_often_as_it_did():
    def solve(a, calls):
        return optimize.brentq(lambda x: calls.append(x) or x**3 - a[0], 0, 9)

    ours, theirs = [], []
    with pytest.warns(UserWarning, match="eagerly"):
        assert ds.to_static(solve)(np.array([2.0]), ours) == solve(np.array([2.0]), theirs)
    assert ours == theirs


def test_a_solvers_error_reaches_a_handler(executor):
    def root_or_zero(a):
        try:
            return cube_root(a[0])
        except ValueError:
            return 0.0

    agrees(root_or_zero, (np.array([8.0]),), (np.array([-8.0]),))


def test_a_third_derivative_of_a_root_is_refused():
    assert derivative(derivative(cube_root))(8.0) == pytest.approx(-2 / 9 * 8 ** (-5 / 3))
    with pytest.raises(ds.ConversionError, match="no derivative of order 3 for the root"):
        derivative(derivative(derivative(cube_root)))(8.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: optimize.brentq(lambda x: x - 5 if x < a else x + 5, 0, 2),
        lambda a: integrate.quad(lambda x: 1.0 if x < a else 0.0, 0, 2)[0],
        lambda a: integrate.solve_ivp(lambda t, y: -y if t < a else y, (0, 2), [1.0], rtol=1e-9).y[0, -1],
    ],
)
def test_a_jump_that_moves_gives_nan_and_not_zero(function):
    assert np.isnan(derivative(function)(0.7))


def test_a_kink_is_no_jump():
    assert derivative(lambda a: integrate.quad(lambda x: max(x - a, 0.0), 0, 2)[0])(0.7) == pytest.approx(-1.3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: special.jv(x, 2.0), r"argument `v` of `scipy.special.jv`"),
        (lambda x: special.kolmogorov(x), r"argument `x` of `scipy.special.kolmogorov`"),
        (lambda x: stats.gamma.cdf(1.0, x), r"argument `a` of `scipy.stats.gamma.cdf`"),
    ],
)
def test_an_argument_without_a_derivative_is_named(function, message):
    with pytest.raises(ds.ConversionError, match=message):
        derivative(function)(0.7)


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
def test_every_special_ufunc_has_scipys_values():
    ufuncs = {each for each in vars(special).values() if isinstance(each, np.ufunc) and each.__name__[0] != "_"}
    assert len(ufuncs) > 200
    for ufunc in sorted(ufuncs, key=lambda each: each.__name__):
        given = [
            np.array([3, 1, 2]) if code in "ilpq" else np.array([0.25, 2.0, 3.0])
            for code in ufunc.types[-1][: ufunc.nin]
        ]
        agrees(lambda *given, ufunc=ufunc: ufunc(*given), given, backend="numpy")


@pytest.mark.parametrize(
    "integrand",
    [
        lambda t, a: stats.expon.pdf(t, a),
        lambda t, a: abs(t - a) / (t - a + 1e-300),
        lambda t, a: np.arctan2(t - a, -1),
    ],
)
@pytest.mark.parametrize("has_point", [False, True])
def test_a_jump_is_noticed_in_any_op_and_where_an_interval_ends(integrand, has_point):
    def integral(a):
        return integrate.quad(integrand, 0, 2, (a,), points=[a] if has_point else None)[0]

    differentiated = ds.value_and_grad(integral)
    differentiated._cache.backend = "numpy"
    assert np.isnan(differentiated(1.0)[1])


def test_a_kink_that_moves_has_no_second_derivative():
    assert np.isnan(derivative(derivative(lambda a: integrate.quad(lambda x: abs(x - a), 0, 2)[0]))(0.7))


def test_an_event_that_never_happens():
    def states(level):
        return integrate.solve_ivp(lambda t, y: -y, (0, 1), [1.0, 2], events=lambda t, y: y[0] - level[0]).y_events[0]

    agrees(states, (np.array([0.5]),), (np.array([5.0]),), backend="numpy")
