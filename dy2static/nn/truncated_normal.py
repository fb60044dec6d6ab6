"""Drawing from a stretch of the normal distribution, by inverting its distribution function."""

from __future__ import annotations

import math

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.types import FLOAT64

from ..tensor.box import Tensor, wrap
from ..tensor.random import unit_uniform

_WINITZKI = 0.147  # Makes the first guess good to 2e-3, which each step of Newton's method then squares.
_NEWTON_STEPS = 2


def _inverse_erf(y: Value) -> Value:
    log = ops.log(ops.maximum((1 - y) * (1 + y), y.like(1e-16)))
    middle = 2 / (math.pi * _WINITZKI) + log / 2
    x = ops.sign(y) * ops.sqrt(ops.absolute(ops.sqrt(middle * middle - log / _WINITZKI) - middle))
    for _ in range(_NEWTON_STEPS):
        x = x - (ops.erf(x) - y) * (math.sqrt(math.pi) / 2) * ops.exp(x * x)
    return x


def truncated_standard_normal(shape: list[int], low: float, high: float) -> Tensor:
    """In float64. No draw is rejected, so the count of random numbers used depends on the shape alone."""
    first, last = (math.erf(bound / math.sqrt(2)) for bound in (low, high))
    return wrap(_inverse_erf(unit_uniform(shape, FLOAT64) * (last - first) + first) * math.sqrt(2))
