"""Convolutions and their gradients, as matrix products with the patches of one *tile* of the images at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from dy2static.ir.ops.linalg import Pair
from dy2static.ir.types import c_name, compute_dtype

from . import moves
from .kernel_text import converted
from .plan import Plan, Ref, Sizes, dense_strides
from .products import multiply

LEAST_TILE = 1 << 22  # Elements of patches, below which launches would cost more than the memory is worth.


class _Geometry(NamedTuple):
    window: Sizes
    stride: Pair
    padding: Pair
    dilation: Pair

    def numbers(self, image: Ref, patches: Ref, first_row: int) -> list[int]:
        """The fields of `Patches`, for those from that row on. They are [images, channels * window, rows, columns]."""
        sizes = *image.shape, *self.window, *patches.shape[2:], *patches.strides[:2]
        return [*sizes, *self.stride, self.padding[0] - first_row * self.stride[0], self.padding[1], *self.dilation]


def _unfold(plan: Plan, patches: Ref, image: Ref, geometry: _Geometry, first_row: int = 0) -> None:
    stage = plan.stage("to_patches", patches.size, is_fixed=False)
    fields = ", ".join(map(stage.number, geometry.numbers(image, patches, first_row)))
    pointers = f"{stage.pointer(patches, writes=True)}, {stage.pointer(image)}"
    stage.code.add(f"unfold<{stage.position}>({pointers}, Patches{{{fields}}});")


def _fold(plan: Plan, image: Ref, patches: Ref, geometry: _Geometry, first_row: int, rows: range) -> None:
    """Only those rows of the image are written."""
    stage = plan.stage("from_patches", math.prod(image.shape[:2]) * len(rows) * image.shape[3], is_fixed=False)
    fields = ", ".join(map(stage.number, geometry.numbers(image, patches, first_row)))
    t, wide = c_name(image.dtype), compute_dtype(image.dtype)
    widen, narrow = converted("x", image.dtype, wide), converted("x", wide, image.dtype)
    arguments = [stage.pointer(image, writes=True), stage.pointer(patches), f"Patches{{{fields}}}"]
    arguments += [stage.number(rows.start), stage.number(len(rows)), f"[]({t} x) {{ return {widen}; }}"]
    arguments.append(f"[]({c_name(wide)} x) {{ return {narrow}; }}")
    stage.code.add(f"fold<{stage.position}>({', '.join(arguments)});")


def _as_tile(patches: Ref) -> Ref:
    count, channels, height, width, rows, columns = patches.shape
    return patches.reshaped(count, channels * height * width, rows, columns)


def unfold(plan: Plan, x: Ref, *, result: Sizes, size: Pair, **geometry: Pair) -> Ref:
    _unfold(plan, _as_tile(patches := plan.new(result, x.dtype)), x, _Geometry(size, **geometry))
    return patches


def fold(plan: Plan, patches: Ref, *, result: Sizes, shape: object, **geometry: Pair) -> Ref:
    image = plan.new(result, patches.dtype)
    _fold(plan, image, _as_tile(patches), _Geometry(patches.shape[2:4], **geometry), 0, range(result[2]))
    return image


def _tiles(images: Ref, rows: int, row_elements: int) -> Iterator[tuple[range, range]]:
    """Several whole images, or some rows of one. Their patches take at most half of the images' memory."""
    room = max(max(images.size // 2, LEAST_TILE) // max(row_elements, 1), 1)
    count, height = max(room // max(rows, 1), 1), max(min(room, rows), 1)
    for first in range(0, images.shape[0], count):
        for top in range(0, rows, height):
            yield range(first, min(first + count, images.shape[0])), range(top, min(top + height, rows))


class _Scratch:
    """One buffer for all the tiles, since the device works on them in order."""

    def __init__(self, plan: Plan, like: Ref) -> None:
        self.memory = plan.new((0,), like.dtype).memory

    def take(self, *shape: int) -> Ref:
        self.memory.shape = (max(math.prod(shape), *self.memory.shape or ()),)
        return Ref(self.memory, shape, dense_strides(shape))


def _part(x: Ref, images: range, rows: range | None = None) -> Ref:
    x = x.narrowed(0, images.start, len(images))
    return x if rows is None else x.narrowed(2, rows.start, len(rows))


def _matrices(x: Ref, groups: int) -> Ref:
    """Some whole rows of each plane, as [images, groups, planes in a group, positions]."""
    return x._replace(shape=(*x.shape[:2], x.shape[2] * x.shape[3]), strides=(*x.strides[:2], 1)).split(1, groups)


def _filters(weight: Ref, groups: int) -> Ref:
    return weight.reshaped(groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))


def conv2d(plan: Plan, x: Ref, weight: Ref, *, result: Sizes, groups: int, **options: Pair) -> Ref:
    maps, geometry, scratch = plan.new(result, x.dtype), _Geometry(weight.shape[2:], **options), _Scratch(plan, x)
    taps = x.shape[1] * math.prod(geometry.window)
    for images, rows in _tiles(x, result[2], taps * result[3]):
        _unfold(
            plan,
            patches := scratch.take(len(images), taps, len(rows), result[3]),
            _part(x, images),
            geometry,
            rows.start,
        )
        multiply(
            plan, _matrices(_part(maps, images, rows), groups), _filters(weight, groups), _matrices(patches, groups)
        )
    return maps


def input_gradient(
    plan: Plan, grad: Ref, weight: Ref, *, result: Sizes, groups: int, shape: object, **options: Pair
) -> Ref:
    """A tile is of the rows that it writes, so the patches that reach across its edge are computed twice."""
    found, geometry, scratch = (
        plan.new(result, grad.dtype),
        _Geometry(weight.shape[2:], **options),
        _Scratch(plan, grad),
    )
    taps, stride, padding = result[1] * math.prod(geometry.window), geometry.stride[0], geometry.padding[0]
    reach = geometry.dilation[0] * (geometry.window[0] - 1)
    for images, rows in _tiles(found, result[2], taps * grad.shape[3] // stride):
        first = max(-(-(rows.start + padding - reach) // stride), 0)
        covering = range(first, min((rows.stop - 1 + padding) // stride + 1, grad.shape[2]))
        patches = scratch.take(len(images), taps, len(covering), grad.shape[3])
        turned = _filters(weight, groups).transposed(0, 2, 1)
        multiply(plan, _matrices(patches, groups), turned, _matrices(_part(grad, images, covering), groups))
        _fold(plan, _part(found, images), patches, geometry, first, rows)
    return found


def weight_gradient(plan: Plan, x: Ref, grad: Ref, *, result: Sizes, groups: int, size: Pair, **options: Any) -> Ref:
    """The images of a tile lie side by side, so that one product adds them all."""
    total, geometry = plan.new(result, compute_dtype(x.dtype)), _Geometry(size, **options)
    taps, filters, columns = x.shape[1] * math.prod(size), grad.shape[1], grad.shape[3]
    for_patches, for_maps = _Scratch(plan, x), _Scratch(plan, x)
    tiles = list(_tiles(x, grad.shape[2], (taps + filters) * columns)) or [(range(0), range(0))]
    for number, (images, rows) in enumerate(tiles):
        patches = for_patches.take(taps, len(images), len(rows), columns)
        maps, positions = for_maps.take(filters, *patches.shape[1:]), math.prod(patches.shape[1:])
        _unfold(plan, patches.transposed(1, 0, 2, 3), _part(x, images), geometry, rows.start)
        moves.copy(plan, [(maps.transposed(1, 0, 2, 3), _part(grad, images, rows))], is_fixed=False)
        right = patches.reshaped(groups, taps // groups, positions).transposed(0, 2, 1)
        multiply(plan, _filters(total, groups), maps.reshaped(groups, filters // groups, positions), right, number > 0)
    if total.dtype == x.dtype:
        return total
    moves.copy(plan, [(rounded := plan.new(result, x.dtype), total)])
    return rounded
