"""SciPy's distributions and other objects are computed while tracing, with their state guarded."""

import numpy as np
import pytest

import dy2static as ds
from support.eager import compare, like_eager, like_eager_or_refused, strict

stats, interpolate = (pytest.importorskip(f"scipy.{name}") for name in ("stats", "interpolate"))
X = np.array([1.0, -2.0, 3.0])
PRIOR, NORMAL = stats.norm(1, 2), stats.multivariate_normal([0, 0], [[1, 0.2], [0.2, 1]])
SPLINE = interpolate.CubicSpline([0, 1, 2], [1, 3, 2])
CONSTANTS = {
    "quantile": lambda: stats.t.ppf(0.975, df=len(X) - 1),
    "frozen inside": lambda: stats.gamma(2, scale=3).interval(0.9)[1],
    "frozen outside": lambda: PRIOR.cdf(1.5),
    "discrete": lambda: stats.binom(10, 0.3).pmf(np.arange(3)).sum(),
    "callback": lambda: stats.norm.expect(lambda t: t * t),
    "multivariate": lambda: NORMAL.logpdf([0, 1]) + stats.multivariate_normal([0, 0], np.eye(2)).pdf([0, 1]),
    "statistic": lambda: stats.linregress([1.0, 2, 3], stats.zscore([1.0, 5, 4])).slope,
    "spline": lambda: SPLINE.derivative()(0.5) + SPLINE.integrate(0, 1),
}


@pytest.mark.parametrize("x", [X, ds.to_tensor(X)], ids=["array", "tensor"])
@pytest.mark.parametrize("name", CONSTANTS)
def test_a_call_on_constants_is_folded(name, x):
    def scaled(x):
        return x * CONSTANTS[name]()

    compare(lambda jit: [jit(scaled)(x)])


@like_eager
def test_a_change_to_a_distribution_is_seen(jit):
    prior, means = stats.norm(loc=0.0), np.zeros(3)
    shifted = stats.norm(means)
    run = jit(lambda x: x * prior.cdf(1.0) + shifted.ppf(0.9))
    for step in range(4):
        prior.kwds["loc"] = float(step)
        yield run(X)
        means[0] = step + 1
        yield run(X)
    prior = stats.expon()
    yield run(X)


@like_eager_or_refused
def test_a_change_that_the_function_makes_is_seen(jit):
    means = np.zeros(3)
    shifted = stats.norm(means)

    def by_array(x):
        means[:] += x
        return shifted.mean()

    def by_attribute(x):
        shifted.args = (5.0,)
        return x * shifted.mean()

    for run in map(jit, (by_array, by_attribute)):
        yield run(X), run(X)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: PRIOR.rvs(),
        lambda: type(PRIOR).rvs(PRIOR),
        lambda: stats.norm(0, 1).rvs(random_state=None),
        lambda: stats.multivariate_normal(np.zeros(3), np.eye(3) + 0.2).cdf([0, 1, 0]),
        lambda: stats.gaussian_kde([1.0, 2, 4]).resample(1),
        lambda: stats.qmc.Sobol(1).random(1),
        lambda: stats.bootstrap(([1.0, 2, 3, 4],), np.mean, n_resamples=9).standard_error,
    ],
)
def test_nothing_that_draws_is_folded(draw):
    np.random.seed(0)
    with pytest.raises(ds.ConversionError):
        strict(lambda x: x * draw())(X)
    assert np.random.rand() == np.random.RandomState(0).rand()
