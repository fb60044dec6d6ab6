"""Positions in a tensor: checked, unravelled, and along a diagonal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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


def fitted(new: Value, sizes: Any) -> Value:
    while new.rank > len(sizes) and new.shape[0] == 1:
        new = ops.squeeze(new, [0])
    return ops.broadcast_to(new, sizes)


def diagonal_positions(matrices: Value, top: Size = 0, left: Size = 0) -> tuple[Value, Value]:
    """The matrices flattened, and the positions in them of the diagonal that starts at that row and column."""
    *batch, rows, columns = matrices.sizes
    steps = ops.arange(with_symbol(ops.larger(ops.smaller(rows - top, columns - left), 0)))
    return ops.reshape(matrices, [*batch, rows * columns]), steps * (columns + 1) + (top * columns + left)
