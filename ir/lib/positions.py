"""Positions in a tensor: checked, unravelled, counted, and along a diagonal."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ops
from ..dispatch import Size, Value
from ..ops.layout import with_symbol


def unraveled(flat: Value, sizes: Sequence[Size]) -> list[Value]:
    if len(sizes) == 1:
        return [flat]
    return [flat // ops.size_product(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]


def position_in(index: Size, size: Size) -> Size:
    """A checked index, counted from the front."""
    if isinstance(index, int) and isinstance(size, int):
        ops.require(
            -size <= index < size, IndexError, "index {} is out of range for a dimension of size {}", index, size
        )
        return index % size
    return ops.checked_index(ops.as_index(index), size)


def fitted(new: Value, sizes: Sequence[Size]) -> Value:
    while new.rank > len(sizes) and new.shape[0] == 1:
        new = ops.squeeze(new, [0])
    return ops.broadcast_to(new, sizes)


def diagonal_positions(matrices: Value, top: Size = 0, left: Size = 0) -> tuple[Value, Value]:
    """The matrices flattened, and the positions in them of the diagonal that starts at that row and column."""
    *batch, rows, columns = matrices.sizes
    steps = ops.arange(with_symbol(ops.larger(ops.smaller(rows - top, columns - left), 0)))
    return ops.reshape(matrices, [*batch, rows * columns]), steps * (columns + 1) + (top * columns + left)


def clamped(positions: Value, size: Size) -> Value:
    return ops.minimum(ops.maximum(positions, positions.like(0)), ops.as_index(size - 1))


def tallied(positions: Value, weights: Value | None, length: Size) -> Value:
    """How often each of `length` positions occurs, or the sum of its weights."""
    weights = ops.full(positions.sizes, 1, positions.dtype) if weights is None else weights
    return ops.put(ops.full([length], 0, weights.dtype), positions, weights, axis=0, accumulate=True)


def bin_count(positions: Value, at_least: Size, if_negative: str) -> Size:
    """The length that `tallied` needs for a vector of positions."""
    ops.require(ops.reduce_min.over(positions) >= 0, ValueError, if_negative)
    return with_symbol(ops.larger(ops.reduce_max.over(positions) + 1, at_least))
