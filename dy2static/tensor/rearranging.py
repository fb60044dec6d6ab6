"""Functions that move, repeat and cut up axes, built on those of manipulation.py."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence

from dy2static.ir import ops
from dy2static.ir.errors import user_error
from dy2static.ir.lib import arranging
from dy2static.ir.types import INT64

from ..core.indexing import as_length, as_size
from ..core.number import unknown_value_error
from .arguments import as_axis, as_list, flat_or_along
from .box import Tensor, read, wrap
from .devices import beside
from .indexing import getitem
from .manipulation import expand, split, transpose
from .signatures import flexible
from .typing import Axes, Integer, ShapeLike


def shape(input: Tensor) -> Tensor:
    """The sizes, as an int64 vector."""
    value = read(input, "input")
    sizes = [ops.reshape(ops.as_index(size), [1]) for size in value.sizes]
    return wrap(beside(ops.concat(sizes, 0) if sizes else ops.full([0], 0, INT64), value))


def numel(x: Tensor, name: str | None = None) -> Tensor:
    """The number of elements, as an int64 scalar."""
    value = read(x)
    return wrap(beside(ops.identity(ops.as_index(ops.size_product(value.sizes))), value))


def moveaxis(
    x: Tensor, source: int | Sequence[int], destination: int | Sequence[int], name: str | None = None
) -> Tensor:
    """A view with the axes `source` at the positions `destination`, and the others in their order."""
    rank = read(x).rank
    sources, destinations = ([as_axis(axis, rank) for axis in as_list(each)] for each in (source, destination))
    if not len(set(sources)) == len(sources) == len(destinations) == len(set(destinations)):
        raise user_error(ValueError, f"cannot move the axes {sources} to {destinations}: they must pair off")
    return transpose(x, arranging.moving_order(rank, sources, destinations))


@flexible()
def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`x` broadcast to the shape of `y`."""
    return expand(x, wrap(read(y, "y")).shape)


@flexible()
def repeat_interleave(
    x: Tensor,
    repeats: ShapeLike,
    axis: int | None = None,
    name: str | None = None,
    *,
    output_size: Integer | None = None,
) -> Tensor:
    """Each slice repeated where it stands, a number of times or as often as a vector says. No axis means flat."""
    value, along = flat_or_along(read(x), axis)
    if isinstance(repeats, Tensor) and repeats.ndim:
        counts = read(repeats)
        if counts.rank != 1 or counts.dtype.kind not in "iu":
            raise user_error(TypeError, f"repeats must be a vector of integers, but got {counts.type}")
        result = arranging.repeat_each(value, ops.cast(counts, INT64), along, "repeats cannot be negative")
    else:
        result = arranging.repeat(value, as_length(repeats), along)
    if output_size is not None:
        message = "output_size is {}, but the repeats add up to {}"
        arranging.require_same_sizes([as_size(output_size)], [result.size(along)], message)
    return wrap(result)


@flexible(dims="axis")
def roll(x: Tensor, shifts: ShapeLike, axis: Axes = None, name: str | None = None) -> Tensor:
    """`x` shifted along the axes, with what falls off the end coming back at the start. No axis means flat."""
    value, distances = read(x), as_list(shifts)
    axes = [] if axis is None else as_list(axis)
    if len(distances) != max(len(axes), 1):
        raise user_error(ValueError, f"there are {len(distances)} shifts for {len(axes)} axes")
    result = ops.identity(value)
    for distance, each in zip(distances, axes or [None], strict=True):
        whole, along = flat_or_along(result, each)
        result = ops.reshape(arranging.roll(whole, as_size(distance, "a shift"), along), value.sizes)
    return wrap(result)


@flexible()
def chunk(x: Tensor, chunks: int, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """That many equal pieces."""
    return split(x, chunks, axis)


def _slices(x: Tensor, axis: int, count: int | None) -> tuple[int, int]:
    """The axis to take apart, and its size, which decides the length of a list and so must be known."""
    value = read(x)
    if not value.rank:
        raise user_error(ValueError, "a tensor without dimensions cannot be taken apart")
    along = as_axis(axis, value.rank)
    known = value.shape[along] if count is None else operator.index(count)
    if not isinstance(known, int):
        raise unknown_value_error("The number of results is the size of the axis")
    arranging.require_same_sizes([known], [value.size(along)], "num is {}, but the axis has size {}")
    return along, known


@flexible()
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """Views of the slices along an axis."""
    along, count = _slices(input, axis, None)
    return [getitem(input, (*[builtins.slice(None)] * along, i)) for i in range(count)]


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Copies of the slices along an axis, whose size is `num`."""
    along, count = _slices(x, axis, num)
    return [wrap(ops.squeeze(read(piece), [along])) for piece in split(x, [1] * count, along)] if count else []


def strided_slice(
    x: Tensor,
    axes: int | Sequence[int],
    starts: ShapeLike,
    ends: ShapeLike,
    strides: ShapeLike,
    name: str | None = None,
) -> Tensor:
    """The view `start:end:stride` along each of the axes."""
    rank, columns = read(x).rank, [as_list(each) for each in (axes, starts, ends, strides)]
    if len({len(column) for column in columns}) > 1:
        raise user_error(ValueError, "there must be as many starts, ends and strides as there are axes")
    spans = {as_axis(axis, rank): builtins.slice(*span) for axis, *span in zip(*columns, strict=True)}
    if len(spans) < len(columns[0]):
        raise user_error(ValueError, f"the axes {columns[0]} repeat one")
    return getitem(x, tuple(spans.get(axis, builtins.slice(None)) for axis in range(rank)))


def slice(input: Tensor, axes: int | Sequence[int], starts: ShapeLike, ends: ShapeLike) -> Tensor:
    """The view `start:end` along each of the axes."""
    return strided_slice(input, axes, starts, ends, [1] * len(as_list(axes)))
