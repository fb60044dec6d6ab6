"""VJPs of reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value

from ..registry import vjp


def with_axes(reduced: Value, axes: tuple[int, ...], keepdim: bool) -> Value:
    return reduced if keepdim else ops.unsqueeze(reduced, axes)


@vjp(ops.reduce_sum, moves=True)
def sum_vjp(grad: Value, *, x_shape: Sequence[Size], axes: tuple[int, ...], keepdim: bool) -> Value:
    return ops.broadcast_to(with_axes(grad, axes, keepdim or not grad.shape), x_shape)


@vjp(ops.reduce_max, ops.reduce_min, discards=True)
def extreme_vjp(grad: Value, *, x: Value, out: Value, axes: tuple[int, ...], keepdim: bool, zero: float = 0.0) -> Value:
    """Ties share the gradient evenly. A NaN equals nothing, and makes it NaN throughout, unless it is zero."""
    chosen = x.equals(with_axes(out, axes, keepdim))
    ties = ops.reduce_sum.over(ops.cast(chosen, x.dtype), axes, keepdim=True)
    grad = with_axes(grad, axes, keepdim)
    return ops.where(chosen, grad / ties, ops.where(ties.equals(0) & grad.differs(0), math.nan, grad.like(zero)))


def flip(x: Value, axis: int) -> Value:
    sizes = x.sizes
    starts = [size - 1 if i == axis else 0 for i, size in enumerate(sizes)]
    return ops.window(x, starts, sizes, [-1 if i == axis else 1 for i in range(x.rank)])


@vjp(ops.cumsum, moves=True)
def cumsum_vjp(grad: Value, *, axis: int) -> Value:
    return flip(ops.cumsum(flip(grad, axis), axis=axis), axis)
