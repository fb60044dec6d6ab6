"""Pooling of images [N, C, H, W], as elementwise ops over strided views, which fuse.

`padding` is (top, left, bottom, right), each less than the window. A window that overhangs the
padded image is dropped. The attributes thus mean what those of ONNX's MaxPool and AveragePool do.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import TypeAlias

from .. import ops
from ..dispatch import Size, Value
from ..ops.linalg import Pair
from ..types import INT32
from .composite import composite
from .padding import padded

Sides: TypeAlias = tuple[int, int, int, int]

# A larger window is copied out and reduced, so that the size of the program stays bounded.
_MOST_TAPS = 25


def bordered(x: Value, padding: Sides, fill: float) -> Value:
    return padded(x, [(padding[0], padding[2]), (padding[1], padding[3])], fill)


def _window_count(extent: Size, size: int, stride: int) -> Size:
    return extent - (size - 1) if stride == 1 else (extent - size) // stride + 1


def _taps(x: Value, size: Pair, stride: Pair) -> list[Value]:
    """For each place in the window, row by row, what every window has there."""
    sizes = [*x.sizes[:2], *map(_window_count, x.sizes[2:], size, stride)]
    corners = itertools.product(range(size[0]), range(size[1]))
    return [ops.window(x, [0, 0, *corner], sizes, [1, 1, *stride]) for corner in corners]


def _patches(x: Value, size: Pair, stride: Pair) -> Value:
    return ops.unfold(x, size=size, stride=stride, padding=(0, 0), dilation=(1, 1))


def _reduce_windows(x: Value, reduction: ops.Reduction, size: Pair, stride: Pair) -> Value:
    """One axis after the other, which costs the sum of the window's sides rather than their product."""
    for extent, side in zip(x.sizes[2:], size, strict=True):
        ops.require(extent >= side, ValueError, "a window of {} does not fit in a padded size of {}", side, extent)
    for strip, step in (((size[0], 1), (stride[0], 1)), ((1, size[1]), (1, stride[1]))):
        if max(strip) > _MOST_TAPS:
            x = reduction.over(_patches(x, strip, step), (2, 3))
        else:
            x = functools.reduce(reduction.combine, _taps(x, strip, step))
    return x


@composite
def max_pool2d(x: Value, *, size: Pair, stride: Pair, padding: Sides) -> Value:
    return _reduce_windows(bordered(x, padding, -math.inf), ops.reduce_max, size, stride)


@composite
def avg_pool2d(x: Value, *, size: Pair, stride: Pair, padding: Sides, exclusive: bool) -> Value:
    """With `exclusive`, the padding does not count toward the divisor."""
    total = _reduce_windows(bordered(x, padding, 0), ops.reduce_sum, size, stride)
    if not (exclusive and any(padding)):
        return total / math.prod(size)
    rows, columns = map(overlaps, total.sizes[2:], size, stride, padding[:2], x.sizes[2:])
    return total / ops.cast(ops.unsqueeze(rows, [1]) * columns, x.dtype)


def overlaps(count: Size, size: int, stride: int, start: Size, length: Size) -> Value:
    """How many places each of `count` windows shares with the stretch of `length` from `start`."""
    first = ops.arange(count) * stride - start
    return ops.minimum(first + size, ops.as_index(length)) - ops.maximum(first, first.like(0))


def peak_places(x: Value, peaks: Value, size: Pair, stride: Pair) -> tuple[Value, Value]:
    """The row and the column in `x`, which is already padded, of the first peak of each window."""
    x, peaks = ops.detach(x), ops.detach(peaks)
    batch, channels, rows, columns = peaks.sizes
    if math.prod(size) > _MOST_TAPS:
        flat = ops.reshape(_patches(x, size, stride), [batch, channels, math.prod(size), rows, columns])
        tap = ops.argmax(flat, axis=2, largest=True)
        down, across = tap // size[1], tap % size[1]
    else:
        down = across = ops.full(peaks.sizes, 0, INT32)
        for number, seen in reversed(list(enumerate(_taps(x, size, stride)))):
            is_peak = seen.equals(peaks) | seen.differs(seen)
            down, across = ops.where(is_peak, number // size[1], down), ops.where(is_peak, number % size[1], across)
    top, left = ops.unsqueeze(ops.arange(rows) * stride[0], [1]), ops.arange(columns) * stride[1]
    return top + ops.cast(down, top.dtype), left + ops.cast(across, left.dtype)
