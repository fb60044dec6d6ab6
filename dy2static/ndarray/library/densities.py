"""What the derivatives of a distribution follow from: its log-density at `loc` 0 and `scale` 1, and the slopes of
its distribution function for its shapes. Its values are SciPy's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.prim import betaln, gammaln, xlog1py, xlogy

from .slopes import beta_density, binomial_slope, gamma_density, s, t_log_density

Formula = Callable[..., Value]
exp, log, log1p = ops.exp, ops.log, ops.log1p
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Density(NamedTuple):
    logarithm: Formula
    # Of the distribution function, for each shape, over the density. None where there is no closed form.
    slopes: Sequence[Formula | None] = ()


def _normal(x: Value) -> Value:
    return x * x * -0.5 - _LOG_ROOT_TWO_PI


def _log_normal_mass(a: Value, b: Value) -> Value:
    """Between the two. It is taken on the side where the tails are small."""
    low, high = ops.where(a > 0, -b, a), ops.where(a > 0, -a, b)
    return prim.log_ndtr(high) + log1p(-exp(prim.log_ndtr(low) - prim.log_ndtr(high)))


def _truncated_slope(x: Value, edge: Value, beyond: Value, whole: Value) -> Value:
    return -exp(_normal(edge) - _normal(x) + beyond - whole)


def _log_choose(n: Value, k: Value) -> Value:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _over_shape(c: Value, x: Value) -> Value:
    """log(1 + c x) / c, which is x at c = 0."""
    return x * s.hyp2f1(1, 1, 2, -c * x)


def _over_shape_slope(c: Value, x: Value) -> Value:
    """Its slope for `c`, over that for `x`."""
    return x * x * s.hyp2f1(2, 2, 3, -c * x) * -0.5 * (1 + c * x)


def _logistic(x: Value) -> Value:
    tail = ops.where(x > 0, -x, x)
    return tail - 2 * log1p(exp(tail))


CONTINUOUS = {
    "norm": Density(_normal),
    "halfnorm": Density(lambda x: _normal(x) + math.log(2)),
    "lognorm": Density(lambda x, s: _normal(log(x) / s) - log(s * x), [lambda x, s: -x * log(x) / s]),
    "truncnorm": Density(
        lambda x, a, b: _normal(x) - _log_normal_mass(a, b),
        [
            lambda x, a, b: _truncated_slope(x, a, _log_normal_mass(x, b), _log_normal_mass(a, b)),
            lambda x, a, b: _truncated_slope(x, b, _log_normal_mass(a, x), _log_normal_mass(a, b)),
        ],
    ),
    "skewnorm": Density(
        lambda x, a: _normal(x) + prim.log_ndtr(a * x) + math.log(2),
        [lambda x, a: -exp(_normal(a * x) - prim.log_ndtr(a * x)) / (1 + a * a)],
    ),
    "uniform": Density(ops.zeros_like),
    "expon": Density(ops.neg),
    "laplace": Density(lambda x: -ops.absolute(x) - math.log(2)),
    "logistic": Density(_logistic),
    "cauchy": Density(lambda x: -log1p(x * x) - math.log(math.pi)),
    "halfcauchy": Density(lambda x: -log1p(x * x) - math.log(math.pi / 2)),
    "t": Density(lambda x, df: t_log_density(df, x), [None]),
    "gamma": Density(lambda x, a: xlogy(a - 1, x) - x - gammaln(a), [None]),
    "invgamma": Density(lambda x, a: -(a + 1) * log(x) - 1 / x - gammaln(a), [None]),
    "chi2": Density(lambda x, df: xlogy(df / 2 - 1, x) - x / 2 - gammaln(df / 2) - df / 2 * math.log(2), [None]),
    "beta": Density(lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b), [None, None]),
    "f": Density(
        lambda x, n, m: (
            (xlogy(m, m) + xlogy(n, n) + xlogy(n - 2, x) - xlogy(n + m, m + n * x)) / 2 - betaln(n / 2, m / 2)
        ),
        [None, None],
    ),
    "weibull_min": Density(lambda x, c: log(c) + xlogy(c - 1, x) - x**c, [lambda x, c: xlogy(x, x) / c]),
    "pareto": Density(lambda x, b: log(b) - (b + 1) * log(x), [lambda x, b: x * log(x) / b]),
    "genpareto": Density(lambda x, c: -(c + 1) * _over_shape(c, x), [lambda x, c: _over_shape_slope(c, x)]),
    "genextreme": Density(
        lambda x, c: (c - 1) * _over_shape(-c, x) - exp(-_over_shape(-c, x)), [lambda x, c: -_over_shape_slope(-c, x)]
    ),
    "gumbel_r": Density(lambda x: -x - exp(-x)),
    "gumbel_l": Density(lambda x: x - exp(x)),
    "rayleigh": Density(lambda x: log(x) - x * x / 2),
    "maxwell": Density(lambda x: 2 * log(x) + _normal(x) + math.log(2)),
    "vonmises": Density(lambda x, kappa: kappa * (ops.cos(x) - 1) - log(s.i0e(kappa) * (2 * math.pi)), [None]),
}
# Their slopes are those of the distribution function itself, at a whole number in the support.
DISCRETE = {
    "poisson": Density(lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1), [lambda k, mu: -gamma_density(k + 1, mu)]),
    "bernoulli": Density(lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p), [lambda k, p: ops.where(k < 1, p.like(-1), 0)]),
    "binom": Density(
        lambda k, n, p: _log_choose(n, k) + xlogy(k, p) + xlog1py(n - k, -p),
        [None, lambda k, n, p: -binomial_slope(k, n, p)],
    ),
    "nbinom": Density(
        lambda k, n, p: _log_choose(k + n - 1, k) + n * log(p) + xlog1py(k, -p),
        [None, lambda k, n, p: beta_density(n, k + 1, p)],
    ),
    "geom": Density(lambda k, p: xlog1py(k - 1, -p) + log(p), [lambda k, p: k * (1 - p) ** (k - 1)]),
}
