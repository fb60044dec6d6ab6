"""Pooling."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import dy2static.backward.rules.pooling  # noqa: F401  Registers the VJP.
from dy2static.ir import ops, prim
from dy2static.ir.builder import cond
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.prim import pooling
from dy2static.ir.prim.padding import Margin, padded
from dy2static.ir.prim.structure import take_along_axis
from dy2static.ir.types import INT32

from ...core.indexing import as_size
from ...core.number import Number
from ...core.structures import flattened
from ...tensor.box import Tensor, wrap
from .arguments import Layout, as_image, clamped, for_each_axis, from_image, margins_of, per_axis, with_rows
from .typing import OutputSize, Padding, PerAxis

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "max_pool1d",
    "max_pool2d",
]


_NO_PADDING = (0, 0, 0, 0)


class _Windows:
    """An image and the windows on it, with the margins grown to hold a last window that overhangs."""

    def __init__(
        self, x: Tensor, layout: Layout, size: PerAxis, stride: PerAxis | None, padding: Padding, ceil_mode: bool
    ) -> None:
        value, count = layout.read(x), layout.rank - 2
        lengths = _lengths(size, count, "kernel_size")
        steps = lengths if stride is None else _lengths(stride, count, "stride")
        asked = with_rows(margins_of(padding, layout, value.sizes[2:], lengths, steps), (0, 0))
        self.image, self.size, self.stride = as_image(value), with_rows(lengths, 1), with_rows(steps, 1)
        self.is_known = all(isinstance(each, int) for each in (*lengths, *steps))  # The pooling ops need that.
        self.rounds_up = ceil_mode and not isinstance(padding, str)  # Then the margins hold a window at any size.
        axes = zip(asked, self.image.sizes[2:], self.size, self.stride, strict=True)
        grow = _grown if self.is_known else _grown_at_run_time
        self.layout, self.margins = layout, [grow(*axis, self.rounds_up) for axis in axes]

    def pooled(self, pool: Callable[[_Windows], Sequence[Value]]) -> Sequence[Value]:
        """`pool(self)`. An image of unknown size may be too short for a window, and need wider margins."""
        wider, is_short = copy.copy(self), None
        wider.margins = list(self.margins)
        for axis, (before, after) in enumerate(self.margins):
            room = self.image.size(2 + axis) + (before + after - self.size[axis])
            if isinstance(room, Value) and self.is_known and self.stride[axis] > 1 and not self.rounds_up:
                lacks = (room < 0) & (room > -self.stride[axis])
                wider.margins[axis] = before, after + ops.where(lacks, -room, 0)
                is_short = lacks if is_short is None else is_short | lacks
        return pool(self) if is_short is None else cond(is_short, lambda: pool(wider), lambda: pool(self))

    def sides(self) -> tuple[Size, ...] | None:
        """The margins as the `padding` of a pooling op, or None if they cannot be that."""
        (top, bottom), (left, right) = self.margins
        sides = top, left, bottom, right
        pairs = zip(sides, self.size * 2, strict=True)
        fits = self.is_known and all(isinstance(side, int) and side < size for side, size in pairs)
        return sides if fits else None

    def places(self, source: Value, axis: int) -> Value:
        """The indices [windows, size] along an axis of the padded image."""
        size, stride, extent = self.size[axis], self.stride[axis], source.size(2 + axis)
        ops.require(size <= extent, ValueError, "a window of {} does not fit in a size of {}", size, extent)
        starts = ops.arange(with_symbol((extent - size) // stride + 1)) * stride
        return ops.unsqueeze(starts, [1]) + ops.arange(with_symbol(size))


def _lengths(given: PerAxis, count: int, name: str) -> Sequence[Any]:
    """Like `per_axis`, but they may be traced, as when a window is as large as its image."""
    if not any(type(entry) is Number for entry in flattened(given)):
        return per_axis(given, count, name)
    lengths = [as_size(entry) for entry in for_each_axis(given, count, name)]
    for length in lengths:
        ops.require(length > 0, ValueError, f"`{name}` must be positive, but got {{}}", length)
    return lengths


def _grown_at_run_time(margin: Margin, extent: Size, size: Size, stride: Size, rounds_up: bool) -> Margin:
    before, after = margin
    lack = ops.as_index(size - (extent + (before + after)))
    return before, after + (lack % stride if rounds_up else ops.where((lack > 0) & (lack < stride), lack, 0))


def _grown(margin: Margin, extent: Size, size: int, stride: int, rounds_up: bool) -> Margin:
    before, after = margin
    room = extent + (before + after - size)
    is_short = isinstance(room, int) and -stride < room < 0  # Paddle gives such an image one window.
    if stride == 1 or not (rounds_up or is_short):
        return margin
    return before, after + -room % stride


def _max_pool(windows: _Windows, return_mask: bool) -> Tensor | tuple[Tensor, ...]:
    return _with_mask(windows.pooled(lambda own: _maxima(own, return_mask)), windows.layout, return_mask)


def _with_mask(results: Sequence[Value], layout: Layout, return_mask: bool) -> Tensor | tuple[Tensor, ...]:
    return tuple(from_image(each, layout) for each in results) if return_mask else from_image(results[0], layout)


def _maxima(windows: _Windows, return_mask: bool) -> list[Value]:
    image, size, stride, sides = windows.image, windows.size, windows.stride, windows.sides()
    source = image if sides else padded(image, windows.margins, -math.inf)
    if windows.is_known:
        peaks = pooling.max_pool2d(source, size=size, stride=stride, padding=sides or _NO_PADDING)
    else:
        peaks, mask = _peaks(source, windows.places(source, 0), windows.places(source, 1))
    if not return_mask:
        return [peaks]
    if windows.is_known:
        places = pooling.peak_places(padded(image, windows.margins, -math.inf), peaks, size, stride)
    else:
        places = mask // source.size(3), mask % source.size(3)
    row, column = (
        clamped(place - before, extent)
        for place, (before, _), extent in zip(places, windows.margins, image.sizes[2:], strict=True)
    )
    return [peaks, ops.cast(row * image.size(3) + column, INT32)]


def _avg_pool(windows: _Windows, exclusive: bool) -> Value:
    return windows.pooled(lambda own: [_means(own, exclusive)])[0]


def _area(windows: _Windows, beside: Value) -> Size:
    area = ops.size_product(windows.size)
    return area if isinstance(area, int) else ops.cast(area, beside.dtype)


def _means(windows: _Windows, exclusive: bool) -> Value:
    image, size, stride, sides = windows.image, windows.size, windows.stride, windows.sides()
    if sides and (exclusive or (sides[2] <= sides[0] and sides[3] <= sides[1])):
        return pooling.avg_pool2d(image, size=size, stride=stride, padding=sides, exclusive=bool(exclusive))
    pooled = padded(image, windows.margins)
    if windows.is_known:
        pooled = pooling.avg_pool2d(pooled, size=size, stride=stride, padding=_NO_PADDING, exclusive=False)
    else:
        for axis in range(2):
            pooled = prim.reduce_mean(
                ops.take(pooled, windows.places(pooled, axis), axis=2 + axis), axes=(3 + axis,), keepdim=False
            )
    # Where padding counts, Paddle counts as much of it after an axis as there is before.
    counted = [
        (before, extent) if exclusive else (0, extent + 2 * before)
        for (before, _), extent in zip(windows.margins, image.sizes[2:], strict=True)
    ]
    rows, columns = (pooling.overlaps(pooled.size(2 + i), size[i], stride[i], *counted[i]) for i in range(2))
    return pooled * (_area(windows, pooled) / ops.cast(ops.unsqueeze(rows, [1]) * columns, pooled.dtype))


def max_pool1d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """The largest element of each window on [N, C, L], and with `return_mask` its position."""
    return _max_pool(_Windows(x, Layout("NCL", 3), kernel_size, stride, padding, ceil_mode), return_mask)


def max_pool2d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """The largest element of each window, and with `return_mask` its position in the flattened image."""
    return _max_pool(_Windows(x, Layout(data_format, 4), kernel_size, stride, padding, ceil_mode), return_mask)


def avg_pool1d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """The mean of each window on [N, C, L]. With `exclusive`, padding does not count toward the divisor."""
    layout = Layout("NCL", 3)
    return from_image(_avg_pool(_Windows(x, layout, kernel_size, stride, padding, ceil_mode), exclusive), layout)


def avg_pool2d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window. With `exclusive`, padding does not count toward the divisor.

    `divisor_override` multiplies that mean by the window's area over itself.
    """
    layout = Layout(data_format, 4)
    windows = _Windows(x, layout, kernel_size, stride, padding, ceil_mode)
    mean = _avg_pool(windows, exclusive)
    if divisor_override is None:
        return layout.wrap(mean)
    if not divisor_override > 0:
        raise user_error(ValueError, f"`divisor_override` must be positive, but got {divisor_override}")
    return layout.wrap(mean * (_area(windows, mean) / divisor_override))


def _output_sizes(output_size: OutputSize, value: Value) -> list[Size]:
    extents = value.sizes[2:]
    for extent in extents:
        ops.require(extent > 0, ValueError, "there is nothing to pool along an axis of size 0")
    entries = for_each_axis(output_size, len(extents), "output_size")
    sizes = [extent if entry is None else as_size(entry) for entry, extent in zip(entries, extents, strict=True)]
    for size in sizes:
        ops.require(size > 0, ValueError, "`output_size` must be positive, but got {}", size)
    return sizes


def _bins(extent: Size, count: Size) -> tuple[Value, Value]:
    """The indices [count, longest] of `count` bins that cover an axis evenly, and where each bin ends."""
    number = ops.unsqueeze(ops.arange(count), [1])
    start, end = number * extent // count, ((number + 1) * extent + (count - 1)) // count
    longest = with_symbol(ops.smaller((extent + (count - 1)) // count + 1, extent))
    return start + ops.arange(longest), end


def adaptive_mean(value: Value, sizes: list[Size]) -> Value:
    """`value` [N, C, ...] averaged down, or repeated up, to the spatial `sizes`."""
    if all(isinstance(size, int) and size == 1 for size in sizes):
        return prim.reduce_mean(value, axes=tuple(range(2, value.rank)), keepdim=True)
    pairs = list(zip(value.sizes[2:], sizes, strict=True))
    if value.rank == 4 and all(isinstance(n, int) and isinstance(m, int) and n % m == 0 for n, m in pairs):
        window = tuple(n // m for n, m in pairs)
        return pooling.avg_pool2d(value, size=window, stride=window, padding=_NO_PADDING, exclusive=False)
    for axis, (extent, count) in enumerate(pairs, 2):
        places, end = _bins(extent, count)
        inside = ops.unsqueeze(places < end, range(2, value.rank - axis + 1))
        taken = ops.where(inside, ops.take(value, ops.minimum(places, end - 1), axis=axis), 0)
        value = ops.reduce_sum.over(taken, [axis + 1]) / ops.reduce_sum.over(ops.cast(inside, value.dtype), [1])
    return value


def adaptive_avg_pool1d(x: Tensor, output_size: OutputSize, name: str | None = None) -> Tensor:
    """Average [N, C, L] down to the length `output_size`."""
    value = Layout("NCL", 3).read(x)
    return wrap(adaptive_mean(value, _output_sizes(output_size, value)))


def adaptive_avg_pool2d(
    x: Tensor, output_size: OutputSize, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Average images down to `output_size`, in which None keeps a size."""
    layout = Layout(data_format, 4)
    value = layout.read(x)
    return layout.wrap(adaptive_mean(value, _output_sizes(output_size, value)))


def adaptive_max_pool1d(x: Tensor, output_size: OutputSize, return_mask: bool = False, name: str | None = None) -> Any:
    """The largest element of each of `output_size` stretches of [N, C, L], and with `return_mask` its position."""
    layout = Layout("NCL", 3)
    value = layout.read(x)
    return _with_mask(_adaptive_max(as_image(value), 1, *_output_sizes(output_size, value)), layout, return_mask)


def adaptive_max_pool2d(x: Tensor, output_size: OutputSize, return_mask: bool = False, name: str | None = None) -> Any:
    """The largest element of each cell of a grid of `output_size`, and with `return_mask` its position."""
    layout = Layout("NCHW", 4)
    value = layout.read(x)
    return _with_mask(_adaptive_max(value, *_output_sizes(output_size, value)), layout, return_mask)


def _adaptive_max(value: Value, rows: Size, columns: Size) -> tuple[Value, Value]:
    down, across = (ops.minimum(places, end - 1) for places, end in map(_bins, value.sizes[2:], (rows, columns)))
    peaks, mask = _peaks(value, down, across)
    return peaks, ops.cast(mask, INT32)


def _peaks(value: Value, down: Value, across: Value) -> tuple[Value, Value]:
    """The first peak of each window and its flat position, from the indices [windows, size] along either axis."""
    (batch, channels, height, width), rows, columns = value.sizes, down.size(0), across.size(0)
    cells, area = rows * columns, down.size(1) * across.size(1)
    places = ops.reshape(ops.unsqueeze(down * width, [1, 3]) + ops.unsqueeze(across, [1]), [cells, area])
    flat = ops.reshape(value, [batch, channels, height * width])
    best = ops.argmax(ops.take(ops.detach(flat), places, axis=2), axis=3, largest=True)
    mask = ops.take(ops.reshape(places, [cells * area]), ops.arange(cells) * area + best, axis=0)
    sizes = [batch, channels, rows, columns]
    return ops.reshape(take_along_axis(flat, mask, 2), sizes), ops.reshape(mask, sizes)
