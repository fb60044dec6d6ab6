"""The tails of the error function and of the normal distribution, and their inverses, on float64."""

from __future__ import annotations

import math

from .. import ops
from ..dispatch import Value
from .composite import from_scipy, pointwise_function

ROOT_PI, ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)
_FRACTION_TERMS, _FRACTION_FROM = 60, 2.0
_NEWTON_STEPS = 6


def _far_erfcx(x: Value, order: int) -> Value:
    """By Laplace's continued fraction, whose tails are the ratios of successive derivatives."""
    tails = [x]
    for k in range(_FRACTION_TERMS + 10 * order, 0, -1):
        tails.append(x + (k / 2) / tails[-1])
    found = (1 / ROOT_PI) / tails.pop()
    for n in range(1, order + 1):
        found = -n * found / tails.pop()
    return found


@from_scipy("erfc")
def erfc(x: Value) -> Value:
    return ops.where(x < _FRACTION_FROM, 1 - ops.erf(x), ops.exp(-x * x) * _far_erfcx(x, 0))


@from_scipy("erfcx")
def erfcx(x: Value) -> Value:
    """exp(x * x) * erfc(x)."""
    return ops.where(x < _FRACTION_FROM, ops.exp(x * x) * (1 - ops.erf(x)), _far_erfcx(x, 0))


@pointwise_function
def erfcx_derivative(x: Value, *, order: int) -> Value:
    """By their recurrence, except for a large `x`, where that cancels."""
    lower = erfcx(x)
    found = 2 * x * lower - 2 / ROOT_PI
    for n in range(1, order):
        lower, found = found, 2 * x * found + 2 * n * lower
    return ops.where(x < _FRACTION_FROM, found, _far_erfcx(x, order))


@pointwise_function
def reciprocal_erfcx(x: Value) -> Value:
    """It has a VJP of its own: it nears a line, so the higher derivatives of the quotient would cancel."""
    return 1 / erfcx(x)


@from_scipy("ndtr")
def ndtr(x: Value) -> Value:
    return 0.5 * erfc(x * -ROOT_HALF)


@from_scipy("log_ndtr")
def log_ndtr(x: Value) -> Value:
    scaled = x * -ROOT_HALF
    return ops.where(x < 0, ops.log(0.5 * erfcx(scaled)) - scaled * scaled, ops.log1p(-ndtr(-x)))


def _near_erfinv(y: Value, guess: Value) -> Value:
    """One of Newton's steps on `erf` itself, which finds the low digits that `1 - y` has lost."""
    x = ops.where(ops.absolute(y) < 1e-8, y * (ROOT_PI / 2), guess)
    return x - (ops.erf(x) - y) * ops.exp(x * x) * (ROOT_PI / 2)


@from_scipy("erfcinv")
def erfcinv(x: Value) -> Value:
    """Newton's method on the logarithm, which is concave and nearly a parabola."""
    tail = ops.where(x > 1, 2 - x, x)
    target = ops.log(tail)
    root = ops.sqrt(-target)
    for _ in range(_NEWTON_STEPS):
        scaled = erfcx(root)
        root = root + (ops.log(scaled) - root * root - target) * scaled * (ROOT_PI / 2)
    root = ops.where(tail > 0.5, _near_erfinv(1 - tail, root), ops.where(tail.equals(0), math.inf, root))
    return ops.where(x >= 1, -root, root)


@from_scipy("erfinv")
def erfinv(x: Value) -> Value:
    size = ops.absolute(x)
    root = erfcinv(1 - size)
    return ops.copysign(ops.where(size < 0.5, _near_erfinv(size, root), root), x + 0.0)


@from_scipy("ndtri")
def ndtri(x: Value) -> Value:
    return 0 - erfcinv(2 * x) / ROOT_HALF
