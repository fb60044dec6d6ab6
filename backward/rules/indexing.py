"""VJPs of indexed reads and writes."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import ops
from dy2static.ir.builder import cond
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.types import BOOL, INT64

from ..registry import Patch, vjp

_SORTING_COST = 256  # For each position, in elements of a table that could be cleared instead.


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
    count = ops.size_product(index.sizes)
    flat = ops.reshape(index, [count])

    def by_table() -> list[Value]:
        order = ops.arange(count)
        last = ops.put(ops.full([size], 0, INT64), flat, order, axis=0, accumulate=False)
        return [ops.take(last, flat, axis=0).equals(order)]

    def by_sorting() -> list[Value]:
        order = ops.argsort(flat, axis=0, descending=False)
        ascending = ops.take(flat, order, axis=0)
        following = ops.narrow(ops.concat([ascending, ops.full([1], -1, INT64)], 0), 0, 1, count)
        return [ops.put(ops.full([count], False, BOOL), order, ascending.differs(following), axis=0, accumulate=False)]

    (lasts,) = cond(count * _SORTING_COST < size, by_sorting, by_table)
    return ops.reshape(lasts, [*index.sizes, *[1] * trailing])
