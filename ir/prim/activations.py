"""Composite activations."""

from __future__ import annotations

import math

from .. import ops
from ..dispatch import Value
from .composite import accumulating, pointwise
from .statistics import shifted_by_peak

TANH_GELU_SCALE, TANH_GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@pointwise
def sqrt(x: Value) -> Value:
    """Not `x ** 0.5`, which is slower, and differs at -0.0 and at minus infinity."""
    return ops.sqrt(x)


@pointwise
def relu(x: Value) -> Value:
    return ops.maximum(x, x.like(0))


@pointwise
def leaky_relu(x: Value, *, slope: float) -> Value:
    return ops.where(x > 0, x, x * slope)


@pointwise
def sigmoid(x: Value) -> Value:
    return 1 / (1 + ops.exp(-x))


@pointwise
def silu(x: Value) -> Value:
    return x * sigmoid(x)


def normal_cdf(x: Value, approximate: bool) -> Value:
    if approximate:
        return 0.5 + 0.5 * ops.tanh(TANH_GELU_SCALE * (x + TANH_GELU_CUBIC * x * x * x))
    return 0.5 + 0.5 * ops.erf(x * math.sqrt(0.5))


@pointwise
def gelu(x: Value, *, approximate: bool) -> Value:
    return x * normal_cdf(x, approximate)


@accumulating
def softmax(x: Value, *, axis: int) -> Value:
    weights = ops.exp(shifted_by_peak(x, (axis,))[0])
    return weights * (1 / ops.reduce_sum.over(weights, [axis], keepdim=True))


@accumulating
def log_softmax(x: Value, *, axis: int) -> Value:
    shifted, _ = shifted_by_peak(x, (axis,))
    return shifted - ops.log(ops.reduce_sum.over(ops.exp(shifted), [axis], keepdim=True))
