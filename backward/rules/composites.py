"""Custom VJPs: shorter or steadier than the derivative of the composite's rule.

Where one repeats part of the forward computation, a program shares the two.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.prim import activations, losses, statistics
from dy2static.ir.prim.structure import interleaved

from ..registry import vjp


@vjp(prim.relu, discards=True)
def relu_vjp(grad: Value, *, out: Value, zero: float = 0.0) -> Value:
    return ops.where(out > 0, grad, zero)


@vjp(prim.leaky_relu, poles=False)
def leaky_relu_vjp(grad: Value, *, x: Value, slope: float) -> Value:
    return ops.where(x >= 0, grad, grad * slope)


@vjp(prim.sigmoid, poles=False)
def sigmoid_vjp(grad: Value, *, out: Value) -> Value:
    return grad * (out * (1 - out))


@vjp(prim.silu, poles=False)
def silu_vjp(grad: Value, *, x: Value) -> Value:
    gate = prim.sigmoid(x)
    return grad * (gate * (1 + x * (1 - gate)))


@vjp(prim.gelu, poles=False)
def gelu_vjp(grad: Value, *, x: Value, approximate: bool) -> Value:
    cdf = activations.normal_cdf(x, approximate)
    if approximate:
        inner_slope = activations.TANH_GELU_SCALE * (1 + 3 * activations.TANH_GELU_CUBIC * x * x)
        density = 2 * cdf * (1 - cdf) * inner_slope
    else:
        density = ops.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return grad * (cdf + x * density)


@vjp(prim.softmax, poles=False)
def softmax_vjp(grad: Value, *, out: Value, axis: int) -> Value:
    return out * (grad - ops.reduce_sum.over(grad * out, [axis], keepdim=True))


@vjp(prim.log_softmax, poles=False)
def log_softmax_vjp(grad: Value, *, out: Value, axis: int) -> Value:
    return grad - ops.exp(out) * ops.reduce_sum.over(grad, [axis], keepdim=True)


@vjp(prim.logsumexp, poles=False)
def logsumexp_vjp(grad: Value, *, x: Value, axes: tuple[int, ...]) -> Value:
    """Not exp(x - out), where a large `out` has lost its last digits. A row of minus infinities gets zeros."""
    weights = ops.exp(statistics.shifted_by_peak(x, axes)[0])
    total = ops.reduce_sum.over(weights, axes, keepdim=True)
    return weights * (grad / ops.where(total.equals(0), 1, total))


@vjp(*statistics.NORMALIZATIONS, poles=False)
def normalization_vjp(
    grad: Value, *, x: Value, scale: Value, axes: tuple[int, ...], epsilon: float
) -> tuple[Value, Value, Value]:
    standard, factor = statistics.standardized(x, axes, epsilon)
    scaled = grad * scale
    by_x = (scaled - statistics.mean(scaled, axes) - standard * statistics.mean(scaled * standard, axes)) * factor
    return by_x, grad * standard, grad


@vjp(prim.dropout, poles=False)
def dropout_vjp(grad: Value, *, keep: Value, scale: float) -> Value:
    return prim.dropout(grad, keep, scale=scale)


@vjp(prim.split, several_results=True, moves=True)
def split_vjp(grads: Sequence[Value], *, axis: int) -> Value:
    return ops.concat(grads, axis)


@vjp(prim.softmax_cross_entropy, poles=False)
def softmax_cross_entropy_vjp(grad: Value, *, logits: Value, label: Value) -> Value:
    shifted, log_total = losses.log_normalizer(logits)
    probabilities = ops.exp(shifted - log_total)
    return grad * ops.where(losses.label_mask(logits, label), probabilities - 1, probabilities)


@vjp(prim.cross_entropy2, several_results=True)
def cross_entropy2_vjp(
    grads: Sequence[Value], *, probabilities_shape: Sequence[Size], label: Value, last_out: Value
) -> Value:
    """Reads one probability per row, so the rest need not be kept. An ignored row gives zero even at probability 0."""
    is_label = ops.arange(probabilities_shape[1]).equals(label)
    return ops.where(is_label, grads[1] - grads[0] / ops.where(grads[0].equals(0) & last_out.equals(0), 1, last_out), 0)


@vjp(prim.tile, poles=False)
def tile_vjp(grad: Value, *, x_shape: Sequence[Size], times: tuple[int, ...]) -> Value:
    return ops.reduce_sum.over(ops.reshape(grad, interleaved(times, x_shape)), range(0, 2 * len(times), 2))
