"""Composite reductions and normalisations."""

from __future__ import annotations

import math

from .. import ops
from ..dispatch import Op, Value
from .composite import accumulating


def element_count(x: Value, axes: tuple[int, ...]) -> Value:
    return ops.cast(ops.as_index(ops.size_product([x.size(axis) for axis in axes])), x.dtype)


@accumulating
def reduce_mean(x: Value, *, axes: tuple[int, ...], keepdim: bool) -> Value:
    return ops.reduce_sum.over(x, axes, keepdim) / element_count(x, axes)


def mean(x: Value, axes: tuple[int, ...]) -> Value:
    return reduce_mean(x, axes=axes, keepdim=True)


def shifted_by_peak(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """`x` less its maximum, so that `exp` cannot overflow, and that maximum. An infinite one is left in."""
    peak = ops.reduce_max.over(ops.detach(x), axes, keepdim=True)
    peak = ops.where(ops.absolute(peak) < math.inf, peak, 0)
    return x - peak, peak


@accumulating
def logsumexp(x: Value, *, axes: tuple[int, ...]) -> Value:
    """Keeps the reduced axes."""
    shifted, peak = shifted_by_peak(x, axes)
    return ops.log(ops.reduce_sum.over(ops.exp(shifted), axes, keepdim=True)) + peak


def _vector_norm(x: Value, *, p: float, axes: tuple[int, ...]) -> Value:
    powers = ops.reduce_sum.over(x * x if p == 2 else ops.absolute(x) ** p, axes, keepdim=True)
    return ops.sqrt(powers) if p == 2 else powers ** (1 / p)


# For a finite `p` other than 0. It keeps the reduced axes. The rule's own derivative would be NaN at a zero vector.
vector_norm = Op("vector_norm", rule=_vector_norm, keeps_vjp=True)


def moments(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """The mean and the biased variance, with the reduced axes kept."""
    centre = mean(x, axes)
    deviation = x - centre
    return centre, mean(deviation * deviation, axes)


def standardized(x: Value, axes: tuple[int, ...], epsilon: float) -> tuple[Value, Value]:
    """`x` at zero mean and unit variance, and the factor that scaled it."""
    centre, variance = moments(x, axes)
    factor = 1 / ops.sqrt(variance + epsilon)
    return (x - centre) * factor, factor


def _normalization(name: str) -> Op:
    def rule(x: Value, scale: Value, shift: Value, *, axes: tuple[int, ...], epsilon: float) -> Value:
        return standardized(x, axes, epsilon)[0] * scale + shift

    rule.__name__ = name
    return accumulating(rule)


# One formula over different axes, with `scale` and `shift` already shaped to broadcast.
layer_norm, batch_norm, instance_norm, group_norm = NORMALIZATIONS = tuple(
    map(_normalization, ("layer_norm", "batch_norm", "instance_norm", "group_norm"))
)
