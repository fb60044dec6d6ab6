"""Trigonometric and hyperbolic functions, in forms that stay accurate near their zeros and poles."""

from __future__ import annotations

from .. import ops
from ..dispatch import Value
from .composite import pointwise


def other_leg(x: Value) -> Value:
    """sqrt(1 - x * x), without its cancellation near 1."""
    return ops.sqrt((1 - x) * (1 + x))


@pointwise
def tan(x: Value) -> Value:
    return ops.sin(x) / ops.cos(x)


@pointwise
def asin(x: Value) -> Value:
    return ops.atan2(x, other_leg(x))


@pointwise
def acos(x: Value) -> Value:
    return ops.atan2(other_leg(x), x)


@pointwise
def atan(x: Value) -> Value:
    return ops.atan2(x, x.like(1))


@pointwise
def cosh(x: Value) -> Value:
    root = ops.exp(ops.absolute(x) * 0.5)  # exp(x) itself overflows before the result does.
    return root * 0.5 * root + 0.5 / root / root


@pointwise
def sinh(x: Value) -> Value:
    return ops.tanh(x) * cosh(x)
