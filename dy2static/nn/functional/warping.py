"""Reading images at places that are themselves tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.types import BOOL, INT64

from ...tensor.arguments import as_shape
from ...tensor.box import Tensor, read, wrap
from ...tensor.linalg import matmul
from ...tensor.typing import ShapeLike
from .arguments import choice, floating, require_sizes

__all__ = ["affine_grid", "grid_sample"]


def _like(size: Size, value: Value) -> Value:
    return ops.cast(ops.as_index(size), value.dtype)


def pixel_rows(x: Tensor) -> Tensor:
    """A row of channels for each pixel of each image."""
    images = floating(x)
    count = ops.size_product([images.size(0), *images.sizes[2:]])
    return wrap(ops.reshape(ops.move_axis(images, 1, images.rank - 1), [count, images.size(1)]))


def _at_pixels(rows: Value, extents: Sequence[Size], which: Value, pixels: list[Value]) -> Value:
    """The rows of the images `which` at whole coordinates. Outside an image they are zero."""
    position, is_inside = which, ops.scalar(True, BOOL)
    for place, extent in zip(pixels, extents, strict=True):
        fits = (place >= 0) & (place < _like(extent, place))
        position, is_inside = position * extent + ops.cast(ops.where(fits, place, 0), INT64), is_inside & fits
    found = ops.take(rows, ops.checked_index(position, rows.size(0), wrap=False), axis=0)
    return ops.where(ops.unsqueeze(is_inside, [is_inside.rank]), found, 0)


def _between_pixels(rows: Value, extents: Sequence[Size], which: Value, places: list[Value]) -> Value:
    floors, terms = [ops.detach(ops.floor(place)) for place in places], []
    for corner in itertools.product((0, 1), repeat=len(places)):
        weight = places[0].like(1)
        for place, floor, step in zip(places, floors, corner, strict=True):
            weight = weight * (place - floor if step else 1 - (place - floor))
        pixels = [floor + step for floor, step in zip(floors, corner, strict=True)]
        terms.append(ops.unsqueeze(weight, [weight.rank]) * _at_pixels(rows, extents, which, pixels))
    return sum(terms[1:], terms[0])


def read_between_pixels(rows: Tensor, extents: ShapeLike, which: Tensor, places: list[Tensor]) -> Tensor:
    """The `pixel_rows` of the images `which`, interpolated linearly at coordinates that broadcast together."""
    return wrap(_between_pixels(read(rows), as_shape(extents), read(which), [read(each) for each in places]))


def _in_pixels(place: Value, extent: Size, padding_mode: str, align_corners: bool) -> Value:
    last = _like(extent - 1, place)
    start, span = (0.0, last) if align_corners else (-0.5, last + 1)
    offset = (place + 1) * (span / 2)
    if padding_mode == "reflection":
        period = ops.where(span > 0, 2 * span, 1)
        offset = span - ops.absolute(span - ops.absolute(offset) % period)
    place = offset + start
    return place if padding_mode == "zeros" else ops.where(place <= 0, 0, ops.where(place >= last, last, place))


def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """Images or volumes at the points of `grid`, whose last axis holds x, y and perhaps z, each from -1 to 1."""
    images, points = floating(x), floating(grid, "grid")
    choice(mode, "mode", ("bilinear", "nearest"))
    choice(padding_mode, "padding_mode", ("zeros", "border", "reflection"))
    if images.rank not in (4, 5) or (points.rank, points.dtype) != (images.rank, images.dtype):
        given = f"{points.dtype}{list(points.shape)} does not fit {images.dtype}{list(images.shape)}"
        raise user_error(ValueError, f"a grid that is {given}")
    count = images.rank - 2
    require_sizes([points.size(0), points.size(count + 1)], [images.size(0), count], "the grid has size {}, not {}")
    coordinates = [ops.squeeze(ops.narrow(points, count + 1, axis, 1), [count + 1]) for axis in reversed(range(count))]
    places = [
        _in_pixels(*axis, padding_mode, align_corners) for axis in zip(coordinates, images.sizes[2:], strict=True)
    ]
    which = ops.unsqueeze(ops.arange(images.size(0)), range(1, count + 1))
    rows, extents = read(pixel_rows(x)), images.sizes[2:]
    if mode == "nearest":
        found = _at_pixels(rows, extents, which, [ops.rint(place) for place in places])
    else:
        found = _between_pixels(rows, extents, which, places)
    return wrap(ops.move_axis(found, count + 1, 1))


def affine_grid(theta: Tensor, out_shape: ShapeLike, align_corners: bool = True, name: str | None = None) -> Tensor:
    """The grid with which `grid_sample` applies the affine maps `theta` [N, 2, 3] or [N, 3, 4]."""
    maps, sizes = floating(theta, "theta"), as_shape(out_shape)[2:]
    count = len(sizes)
    if count not in (2, 3) or maps.rank != 3:
        raise user_error(ValueError, f"maps of shape {list(maps.shape)} do not fit a grid of {count} dimensions")
    require_sizes(maps.sizes[1:], [count, count + 1], "`theta` has size {}, not {}")
    columns = [ops.full([*sizes, 1], 1, maps.dtype)]
    for axis, size in enumerate(sizes):
        steps = 2 * ops.arange(size, maps.dtype)
        line = (steps / _like(ops.larger(size - 1, 1), maps) if align_corners else (steps + 1) / _like(size, maps)) - 1
        columns.insert(0, ops.broadcast_to(ops.unsqueeze(line, range(1, count - axis + 1)), [*sizes, 1]))
    transposed = ops.unsqueeze(ops.swap_last(maps), range(1, count))
    return matmul(wrap(ops.concat(columns, count)), wrap(transposed))
