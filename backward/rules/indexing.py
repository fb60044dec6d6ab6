"""VJPs of indexed reads and writes."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.types import INT64

from ..registry import Patch, vjp


@vjp(ops.take, discards=True)
def take_vjp(grad: Value, *, x_shape: Sequence[Size], index: Value, axis: int) -> Patch:
    return Patch(grad, x_shape, lambda total, part: ops.put(total, index, part, axis=axis, accumulate=True))


@vjp(ops.put, discards=True)
def put_vjp(grad: Value, *, index: Value, axis: int, accumulate: bool, zero: float = 0.0) -> tuple[Value, None, Value]:
    written = ops.take(grad, index, axis=axis)
    if accumulate:
        return grad, None, written
    cleared = ops.put(grad, index, ops.full(written.sizes, zero, written.dtype), axis=axis, accumulate=False)
    return cleared, None, ops.where(_lasting_writes(index, grad.size(axis), grad.rank - axis - 1), written, zero)


def _lasting_writes(index: Value, size: Size, trailing: int) -> Value:
    """Which writes are not overwritten by a later one to the same position."""
    order = ops.reshape(ops.arange(ops.size_product(index.sizes)), index.sizes)
    last = ops.put(ops.full([size], 0, INT64), index, order, axis=0, accumulate=False)
    return ops.reshape(ops.take(last, index, axis=0).equals(order), [*index.sizes, *[1] * trailing])
