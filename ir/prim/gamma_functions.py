"""The gamma function and its kin, on float64. Their rules shift the argument up, then use Stirling's series."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from .. import ops
from ..dispatch import Value
from .composite import from_scipy, pointwise_function
from .elementary import is_infinite, polynomial
from .trigonometry import tan

_SHIFT = 10  # From here on, the series has float64's precision.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_OVERFLOWS = 200  # The gamma function of this is beyond float64.


def is_gamma_pole(x: Value) -> Value:
    return (x <= 0) & ops.floor(x).equals(x)


def _sin_pi(x: Value) -> Value:
    """sin(pi * x), as accurate near the other integers as near 0."""
    nearest = ops.rint(x)
    return ops.sin(math.pi * (x - nearest)) * (1 - 2 * (nearest % 2))


def _reflected(x: Value) -> Value:
    return ops.where(x < 0, 1 - x, x)


def _shifted(x: Value) -> tuple[Value, Value]:
    """A large argument for a positive `x`, and the ratio of its gamma function to that of `x`."""
    rising = functools.reduce(lambda total, k: total * (x + k), range(1, _SHIFT), x)
    return ops.where(x < _SHIFT, x + _SHIFT, x), ops.where(x < _SHIFT, rising, 1)


def _stirling(z: Value) -> Value:
    """What log(gamma(z)) exceeds (z - 1/2) * log(z) - z by."""
    terms = [number / ((2 * k + 2) * (2 * k + 1)) for k, number in enumerate(_BERNOULLI)]
    return polynomial(1 / (z * z), terms) / z + 0.5 * math.log(2 * math.pi)


@from_scipy("gammaln")
def gammaln(x: Value) -> Value:
    large, ratio = _shifted(_reflected(x))
    direct = (large - 0.5) * ops.log(large) - large + _stirling(large) - ops.log(ops.absolute(ratio))
    direct = ops.where(x.equals(1) | x.equals(2), 0, direct)
    reflected = math.log(math.pi) - ops.log(ops.absolute(_sin_pi(x))) - direct
    return ops.where(is_infinite(x), x, ops.where(x < 0, reflected, direct))


@from_scipy("gamma")
def gamma(x: Value) -> Value:
    large, ratio = _shifted(_reflected(x))
    large = ops.minimum(large, large.like(_OVERFLOWS))
    half = large ** (0.5 * large - 0.25)  # The whole power overflows before the result does.
    direct = half * ops.exp(-large) * ops.exp(_stirling(large)) * half / ratio
    direct = ops.where(ops.floor(x).equals(x) & (x < 16), ops.rint(direct), direct)
    return ops.where(x < 0, ops.where(is_gamma_pole(x), math.nan, math.pi / (_sin_pi(x) * direct)), direct)


def _polygamma_series(
    x: Value, order: int, inverse_powers: Callable[[Value, int], list[Value]], logarithm: Callable[[Value], Value]
) -> Value:
    """The polygamma function of a positive `x`, which is linear in `logarithm(z)` and in z ** -1, z ** -2, ..."""
    factorial, large = math.factorial, x + _SHIFT
    powers = [large, *inverse_powers(large, order + 2 * len(_BERNOULLI))]
    total = factorial(order) / 2 * powers[order + 1]
    for k, number in enumerate(_BERNOULLI, 1):
        total = total + number * factorial(2 * k + order - 1) / factorial(2 * k) * powers[2 * k + order]
    total = total + factorial(order - 1) * powers[order] if order else total - logarithm(large)
    for k in reversed(range(_SHIFT)):
        total = total + factorial(order) * inverse_powers(x + k if k else x, order + 1)[-1]
    return total if order % 2 else -total


def _inverse_powers(z: Value, count: int) -> list[Value]:
    powers = [1 / z]
    while len(powers) < count:
        powers.append(powers[-1] * powers[0])
    return powers


def _polygamma(x: Value, order: int) -> Value:
    direct = _polygamma_series(_reflected(x), order, _inverse_powers, ops.log)
    # Each derivative of pi * cot(pi * x) is a polynomial in that cotangent.
    slope = np.polynomial.Polynomial([0, math.pi])
    for _ in range(order):
        slope = slope.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    reflected = (-1) ** order * direct - polynomial(
        1 / tan(math.pi * (x - ops.rint(x))), [*map(float, slope.coef.real)]
    )
    return ops.where(x < 0, ops.where(is_gamma_pole(x), math.nan, reflected), direct)


@from_scipy("psi")
def digamma(x: Value) -> Value:
    return _polygamma(x, 0)


@pointwise_function
def polygamma(x: Value, *, order: int) -> Value:
    """That derivative of `digamma`."""
    return _polygamma(x, order)


@pointwise_function
def polygamma_change(x: Value, step: Value, *, order: int) -> Value:
    """polygamma(x + step) - polygamma(x), term by term, since the two cancel if the step is small."""

    def changes(z: Value, count: int) -> list[Value]:
        found = [-step / (z + step) / z]
        for power in _inverse_powers(z, count)[:-1]:
            found.append(found[-1] / (z + step) + power * found[0])
        return found

    near = _polygamma_series(x, order, changes, lambda z: ops.log1p(step / z))
    far = polygamma(x + step, order=order) - polygamma(x, order=order)
    return ops.where(ops.absolute(step) < 0.5 * x, near, far)


def _gamma_sign(x: Value) -> Value:
    return ops.where((x < 0) & ~is_gamma_pole(x), ops.sign(_sin_pi(x)), 1)


def _log_beta(a: Value, b: Value) -> tuple[Value, Value]:
    """The logarithm of the beta function's size, and its sign."""
    a, b = ops.where(is_gamma_pole(a), a, b), ops.where(is_gamma_pole(a), b, a)  # A pole, if there is one, comes first.
    # As in SciPy, a pole of gamma(a + b) cancels that of gamma(a), and the limit is a beta function again.
    is_cancelled = (
        is_gamma_pole(a) & ops.floor(b).equals(b) & (1 - a - b > 0) & (ops.absolute(b) < 2**31) & (a > -math.inf)
    )
    sign = ops.where(is_cancelled, 1 - 2 * (b % 2), 1)
    a = ops.where(is_cancelled, 1 - a - b, a)
    large, small = ops.maximum(a, b), ops.minimum(a, b)
    total = large + small
    # gammaln(total) - gammaln(large), with the terms that cancel taken out of Stirling's formula.
    rise = (large - 0.5) * ops.log1p(small / large) + small * (ops.log(total) - 1)
    rise = rise + (_stirling(total) - _stirling(large))
    is_large = (large >= _SHIFT) & (total >= _SHIFT)
    found = gammaln(small) - ops.where(is_large, rise, gammaln(total) - gammaln(large))
    found = ops.where(large.equals(math.inf) & (small**3 < math.inf), gammaln(small) - small * large, found)
    is_infinite_there = is_gamma_pole(a) | is_gamma_pole(b)
    signs = _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(total)
    return ops.where(is_infinite_there, math.inf, found), ops.where(is_infinite_there, sign, sign * signs)


@from_scipy("betaln")
def betaln(a: Value, b: Value) -> Value:
    return _log_beta(a, b)[0]


@from_scipy("beta")
def beta(a: Value, b: Value) -> Value:
    logarithm, sign = _log_beta(a, b)
    return sign * ops.exp(logarithm)
