"""Triangles, diagonals and grids."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import flat
from dy2static.ir.ops.layout import with_symbol

from ..core.indexing import as_size
from ..core.views import Diagonal
from .arguments import as_axis, fill_value
from .box import Tensor, read, wrap
from .manipulation import transpose
from .signatures import flexible
from .typing import Integer, Operand


def read_matrices(x: Tensor, name: str = "x") -> Value:
    value = read(x, name)
    if value.rank < 2:
        raise user_error(ValueError, f"`{name}` must have at least 2 dimensions, but has shape {list(value.shape)}")
    return value


@flexible(out=True)
def tril(x: Tensor, diagonal: Integer = 0, name: str | None = None) -> Tensor:
    """`x` with zeros above the given diagonal of its last two axes. Positive diagonals lie above the main one."""
    value = read_matrices(x)
    return wrap(ops.where(prim.diagonal_numbers(value) <= as_size(diagonal, "the diagonal"), value, 0))


@flexible(out=True)
def triu(x: Tensor, diagonal: Integer = 0, name: str | None = None) -> Tensor:
    """`x` with zeros below the given diagonal of its last two axes. Positive diagonals lie above the main one."""
    value = read_matrices(x)
    return wrap(ops.where(prim.diagonal_numbers(value) >= as_size(diagonal, "the diagonal"), value, 0))


@flexible(dim1="axis1", dim2="axis2")
def diagonal(x: Tensor, offset: Integer = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """A view of a diagonal of two axes, which becomes the last axis."""
    rank = read_matrices(x).rank
    pair = [as_axis(axis1, rank), as_axis(axis2, rank)]
    if pair[0] == pair[1]:
        raise user_error(ValueError, f"the two axes must differ, but both are {pair[0]}")
    moved = transpose(x, [axis for axis in range(rank) if axis not in pair] + pair)
    return moved._view(Diagonal.at(as_size(offset, "the offset")))


@flexible()
def trace(x: Tensor, offset: Integer = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """The sum of a diagonal of two axes."""
    elements = read(diagonal(x, offset, axis1, axis2))
    return wrap(ops.reduce_sum.over(elements, [elements.rank - 1]))


def diag(x: Tensor, offset: Integer = 0, padding_value: Operand = 0, name: str | None = None) -> Tensor:
    """From a vector, the square matrix with that diagonal and `padding_value` elsewhere; from a matrix, a diagonal."""
    value, step = read(x), Diagonal.at(as_size(offset, "the offset"))
    if value.rank == 2:
        return wrap(step.read(value))
    if value.rank > 2:
        raise user_error(ValueError, f"expected a vector or a matrix, but got shape {list(value.shape)}")
    side = with_symbol(ops.size_product(value.sizes) + ops.larger(*step.corner))
    background = ops.broadcast_to(fill_value(padding_value, value.dtype), [side, side])
    return wrap(step.write(background, flat(value)))


def t(input: Tensor, name: str | None = None) -> Tensor:
    """A view of a matrix with its axes swapped. A vector or a scalar stays as it is."""
    rank = read(input, "input").rank
    if rank > 2:
        raise user_error(ValueError, f"expected at most 2 dimensions, but got {rank}; use transpose")
    return transpose(input, range(rank)[::-1])


def meshgrid(*args: Tensor | Sequence[Tensor], indexing: str | None = None, name: str | None = None) -> list[Tensor]:
    """Each vector, spread over the grid that all of them span. `indexing="xy"` swaps the first two axes."""
    if indexing not in (None, "ij", "xy"):
        raise user_error(ValueError, f"indexing must be 'ij' or 'xy', but got {indexing!r}")
    vectors = [read(x) for x in (args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args)]
    if not vectors or any(vector.rank > 1 for vector in vectors):
        raise user_error(ValueError, f"expected vectors, but got shapes {[list(each.shape) for each in vectors]}")
    axes = list(range(len(vectors)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    sizes = [ops.size_product(vectors[axis].sizes) for axis in axes]
    lines = [
        ops.reshape(vector, [size if other == axis else 1 for other, size in enumerate(sizes)])
        for vector, axis in zip(vectors, axes, strict=True)
    ]
    return [wrap(ops.identity(ops.broadcast_to(line, sizes))) for line in lines]
