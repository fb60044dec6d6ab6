"""Elementary functions that the primitives lack. Their rules guard range and special values; VJPs ignore that."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from .. import ops
from ..dispatch import Value
from ..types import dtype_kind, float_info
from .composite import pointwise_function

_HUGE = 1e9  # From here on, x * x + 1 rounds to x * x.
_SINC_TERMS = 12  # Of its series, which is used for angles below 1.


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power first."""
    return functools.reduce(lambda total, each: total * x + each, coefficients[-2::-1], x.like(coefficients[-1]))


def is_infinite(x: Value) -> Value:
    if ops.is_complex(x):
        return ops.bitwise_or(*map(is_infinite, ops.parts(x)))
    return ops.absolute(x).equals(math.inf) if dtype_kind(x.dtype) == "f" else x.differs(x)


def is_finite(x: Value) -> Value:
    if ops.is_complex(x):
        return ops.bitwise_and(*map(is_finite, ops.parts(x)))
    return ops.absolute(x) < math.inf if dtype_kind(x.dtype) == "f" else x.equals(x)


@pointwise_function
def hypot(x: Value, y: Value) -> Value:
    large = ops.maximum(ops.absolute(x), ops.absolute(y))
    limit, factor = (2.0**400, 2.0**600) if x.dtype.itemsize == 8 else (2.0**40, 2.0**90)
    # It keeps the squares in range, and as a power of two it rounds nothing.
    scale = ops.where(large > limit, large.like(1 / factor), ops.where(large < 1 / limit, large.like(factor), 1))
    a, b = large * scale, ops.minimum(ops.absolute(x), ops.absolute(y)) * scale
    root = ops.sqrt(a * a + b * b)
    # A step of Newton's, as in C's library, with root**2 - a**2 - b**2 arranged not to cancel (Borges, 2019).
    over_a, over_b = root - a, root - b
    excess = ops.where(
        root <= b * 2,
        a * (over_b * 2 - a) + (over_b - (a - b) * 2) * over_b,
        over_a * 2 * (a - b * 2) + ((over_a * 4 - b) * b + over_a * over_a),
    )
    root = ops.where(root > 0, root - excess / (root * 2), root)
    return ops.where(is_infinite(x) | is_infinite(y), math.inf, root / scale)


@pointwise_function
def cbrt(x: Value) -> Value:
    size = ops.absolute(x)
    root = size ** (1 / 3)
    # One of Newton's steps makes up for the third that a float cannot hold.
    return ops.copysign(ops.where((size > 0) & (size < math.inf), root - (root - size / (root * root)) / 3, root), x)


@pointwise_function
def asinh(x: Value) -> Value:
    size = ops.absolute(x)
    near = ops.log1p(size + size * size / (1 + ops.sqrt(1 + size * size)))
    return ops.copysign(ops.where(size > _HUGE, ops.log(size) + math.log(2), near), x)


@pointwise_function
def acosh(x: Value) -> Value:
    near = ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))
    return ops.where(x > _HUGE, ops.log(x) + math.log(2), near)


@pointwise_function
def sinc(x: Value, *, order: int) -> Value:
    """That derivative of sin(x) / x."""
    if order == 0:
        return ops.where(x.equals(0), 1, ops.sin(x) / x)
    # Leibniz's rule on x * sinc(x) = sin(x) gives each derivative from the last, but cancels near zero.
    far, waves = ops.sin(x) / x, (ops.sin(x), ops.cos(x), -ops.sin(x), -ops.cos(x))
    for n in range(1, order + 1):
        far = (waves[n % 4] - n * far) / x
    powers = range(order % 2, 2 * _SINC_TERMS, 2)
    near = polynomial(x * x, [(-1) ** ((k + order) // 2) / (math.factorial(k) * (k + order + 1)) for k in powers])
    return ops.where(ops.absolute(x) < 1, near * x if order % 2 else near, far)


def _times(logarithm: Callable[[Value], Value], x: Value, y: Value) -> Value:
    return ops.where(x.equals(0) & y.equals(y), 0, x * logarithm(y))


@pointwise_function
def xlogy(x: Value, y: Value) -> Value:
    return _times(ops.log, x, y)


@pointwise_function
def xlog1py(x: Value, y: Value) -> Value:
    return _times(ops.log1p, x, y)


def log_ratio(x: Value, y: Value) -> Value:
    """log(x / y), without cancellation near 1, and even if the quotient is out of range."""
    ratio = x / y
    is_near, is_in_range = (ratio > 0.5) & (ratio < 2), (ratio > float(float_info(x.dtype).tiny)) & (ratio < math.inf)
    far = ops.where(is_in_range, ops.log(ratio), ops.log(x) - ops.log(y))
    return ops.where(is_near, ops.log1p((x - y) / y), far)


@pointwise_function
def rel_entr(x: Value, y: Value) -> Value:
    """x * log(x / y), which is 0 where only `x` is, and infinite outside its domain."""
    is_regular = ((x > 0) & (y > 0)) | x.differs(x) | y.differs(y)
    return ops.where(is_regular, x * log_ratio(x, y), ops.where(x.equals(0) & (y >= 0), x.like(0), math.inf))


def is_nan(x: Value) -> Value:
    return x.differs(x)
