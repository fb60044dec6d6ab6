"""Reading and writing at positions that an array holds."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import flat
from dy2static.ir.lib.positions import bin_count, clamped, fitted, tallied, unraveled
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.types import BOOL, FLOAT64

from ..core.indexing import as_length
from ..runtime.trace import current
from . import shapes, views
from .box import NDArray, made, result
from .changes import Scattered
from .creation import arange, astype
from .joining import concatenate, stack
from .operands import (
    array_of,
    assigned,
    axis_of,
    flat_or_along,
    listed,
    operand,
    positions_of,
    result_type,
    saturated_item,
    shape_of,
    unsupported,
    value_of,
    weak_kind,
)
from .registry import destination, implements
from .typing import ArrayLike, Axes, Casting, Integer, ShapeLike
from .ufuncs import mask_of


def _within(positions: Value, size: Size, mode: str) -> Value:
    if mode == "wrap":
        positions = positions % size
    elif mode == "clip":
        positions = clamped(positions, size)
    elif mode != "raise":
        raise user_error(ValueError, f"mode must be 'raise', 'wrap' or 'clip', but got {mode!r}")
    return ops.checked_index(positions, size)


def _cycled(values: Value, count: Size) -> Value:
    """`count` of the values, starting again where they run out; or zeros, if there are none."""
    padded = ops.concat([values, ops.full([1], 0, values.dtype)], 0)
    return ops.take(padded, ops.arange(count) % ops.larger(values.size(0), 1), axis=0)


def _refilled(old: Value, values: Value) -> Value:
    """The vector `old`, with the values over and over in its place, if there are any."""
    new, has_any = _cycled(values, old.size(0)), values.size(0) > 0
    return ops.where(has_any, new, old) if isinstance(has_any, Value) else new if has_any else old


@implements("take")
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, *, mode: str = "raise") -> NDArray:
    x = array_of(a)
    value, along = flat_or_along(x._read(), axis)
    return result(ops.take(value, _within(positions_of(indices), value.size(along), mode), axis=along), x.dtype)


@implements("put")
def put(a: NDArray, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    target = destination(a)
    value = flat(target._read())
    positions, values = flat(positions_of(ind)), flat(assigned(v, target.dtype))
    count = with_symbol(positions.size(0) * ops.smaller(values.size(0), 1))  # Without values, nothing is put.
    positions = _within(ops.narrow(positions, 0, 0, count), value.size(0), mode)
    new = _cycled(values, positions.size(0))
    whole = ops.reshape(ops.put(value, positions, new, axis=0, accumulate=False), target._sizes)
    target._write(whole, lambda: Scattered(new, unraveled(positions, target._sizes)))


def _index_along(x: NDArray, indices: ArrayLike, axis: int) -> tuple[NDArray, ...]:
    positions = array_of(indices)
    if positions.ndim != x.ndim or positions.dtype.kind not in "iu":
        raise user_error(ValueError, "`indices` must hold integers, and have as many dimensions as `arr`")
    lines = list(shapes.ix_(*map(arange, x.shape)))
    lines[axis_of(axis, x.ndim)] = positions
    return tuple(lines)


@implements("take_along_axis")
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> NDArray:
    x = shapes.flatten(array_of(arr)) if axis is None else array_of(arr)
    return x[_index_along(x, indices, axis or 0)]


@implements("put_along_axis")
def put_along_axis(arr: NDArray, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    if axis is None:
        raise unsupported("`put_along_axis` without an axis")
    destination(arr)[_index_along(arr, indices, axis)] = values


@implements("choose")
def choose(a: ArrayLike, choices: Sequence[ArrayLike], *, mode: str = "raise") -> NDArray:
    options = list(map(operand, listed(choices)))
    dtype, number = result_type(*options), positions_of(a)
    if mode == "raise":
        is_valid = ops.reduce_min.over((number >= 0) & (number < len(options)))
        ops.require(is_valid, ValueError, "invalid entry in choice array")
    else:
        number = _within(number, len(options), mode)
    number, *values = ops.broadcast_together(number, *(value_of(each, dtype) for each in options))
    return result(
        functools.reduce(lambda rest, i: ops.select(number.equals(i), values[i], rest), range(len(values)), values[0]),
        dtype,
    )


@implements("compress")
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None) -> NDArray:
    return take(a, made(ops.nonzero(flat(array_of(condition)._as(BOOL)))), axis)


implements("extract")(lambda condition, arr: compress(condition, arr))


@implements("delete")
def delete(arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None) -> NDArray:
    x = array_of(arr)
    value, along = flat_or_along(x._read(), axis)
    keep = made(ops.full([value.size(along)], True, BOOL))
    keep[obj] = False
    kept = ops.nonzero(keep._read())
    if not isinstance(obj, slice) and not array_of(obj).ndim:
        kept = ops.reshape(kept, [value.size(along) - 1])
    return made(ops.take(value, kept, axis=along), x.dtype, [x])


@implements("copyto")
def copyto(dst: NDArray, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True) -> None:
    target, source = destination(dst), operand(src)
    if kind := weak_kind(source):
        source = made(value_of(source, dtype := result_type(target, kind())), dtype)
    new = fitted(astype(source, target.dtype, casting=casting)._read(), target._sizes)
    target._write_where(new, None if where is True else mask_of(where))


@implements("putmask")
def putmask(a: NDArray, /, mask: ArrayLike, values: ArrayLike) -> None:
    target = destination(a)
    new = ops.reshape(_refilled(flat(target._read()), flat(assigned(values, target.dtype))), target._sizes)
    target._write_where(new, ops.reshape(array_of(mask)._as(BOOL), target._sizes))


@implements("fill_diagonal")
def fill_diagonal(a: NDArray, val: ArrayLike) -> None:
    target, diagonal = destination(a), views.Diagonal.at(0)
    if target.ndim != 2:
        raise unsupported("`fill_diagonal` of an array that is not a matrix")
    view = target._view(diagonal)
    view._write(_refilled(view._read(), flat(assigned(val, target.dtype))))


@implements("diag_indices")
def diag_indices(n: Integer, ndim: int = 2) -> tuple[NDArray, ...]:
    return (arange(n),) * ndim


@implements("diag_indices_from")
def diag_indices_from(arr: ArrayLike) -> tuple[NDArray, ...]:
    x = array_of(arr)
    ops.require(x.ndim >= 2, ValueError, "input array must be at least 2-d")
    for size in x._sizes[1:]:
        ops.require(ops.same_size(size, x._sizes[0]), ValueError, "All dimensions of input must be of equal length")
    return diag_indices(x.shape[0], x.ndim)


@implements("unravel_index")
def unravel_index(indices: ArrayLike, shape: ShapeLike) -> tuple[NDArray, ...]:
    sizes, positions = shape_of(shape), positions_of(indices)
    is_inside = ops.reduce_min.over((positions >= 0) & (positions < ops.size_product(sizes)))
    ops.require(is_inside, ValueError, "an index is out of bounds for the shape")
    return tuple(map(result, unraveled(positions, sizes)))


@implements("ravel_multi_index")
def ravel_multi_index(multi_index: Sequence[ArrayLike], dims: ShapeLike) -> NDArray:
    total: Any = 0
    for row, size in zip(stack(shapes.broadcast_arrays(*multi_index)), shape_of(dims), strict=True):
        positions = positions_of(row)
        ops.require(
            ops.reduce_min.over((positions >= 0) & (positions < size)), ValueError, "invalid entry in coordinates array"
        )
        total = total * size + positions
    return result(total)


@implements("bincount")
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: Integer = 0) -> NDArray:
    positions = positions_of(x)
    if positions.rank != 1:
        raise user_error(ValueError, "`x` must have one dimension")
    length = bin_count(positions, as_length(minlength), "`x` must have no negative elements")
    return made(tallied(positions, None if weights is None else array_of(weights)._as(FLOAT64), length))


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: ArrayLike, window_shape: ShapeLike, axis: Axes = None) -> NDArray:
    source, widths = array_of(x), shape_of(window_shape)
    axes, value = (
        [axis_of(each, source.ndim) for each in listed(range(source.ndim) if axis is None else axis)],
        source._read(),
    )
    if len(axes) != len(widths):
        raise user_error(ValueError, "`window_shape` needs a size for each axis")
    for along, width in zip(axes, widths, strict=True):
        ops.require(value.size(along) >= width, ValueError, "window shape cannot be larger than input array shape")
        starts = ops.unsqueeze(ops.arange(with_symbol(value.size(along) - width + 1)), [1])
        value = ops.move_axis(ops.take(value, starts + ops.arange(width), axis=along), along + 1, value.rank)
    windows = made(value, source.dtype)
    windows._strides, windows._is_read_only = None, True
    return current().aliases.note_view(windows, np.lib.stride_tricks.sliding_window_view, source, widths, (*axes,))


@implements("insert")
def insert(arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None) -> NDArray:
    x = shapes.flatten(array_of(arr)) if axis is None else array_of(arr)
    if isinstance(obj, slice) or array_of(obj).ndim or array_of(values).ndim > min(x.ndim, 1) or x.ndim > 2:
        raise unsupported("`insert` of anything but a number or a vector, at one position,")
    along = axis_of(axis or 0, x.ndim)
    position, size = positions_of(saturated_item(array_of(obj))), x._sizes[along]
    ops.require((position >= -size) & (position <= size), IndexError, "the position to insert at is out of bounds")
    new = flat(assigned(values, x.dtype))
    if x.ndim == 2:
        new = ops.unsqueeze(ops.broadcast_to(new, [x._sizes[1 - along]]), [along])
    before, after = (shapes.along(x, along, part) for part in (slice(None, obj), slice(obj, None)))
    return concatenate([before, made(new, x.dtype), after], along)


@implements("resize")
def resize(a: ArrayLike, new_shape: ShapeLike) -> NDArray:
    x, sizes = array_of(a), shape_of(new_shape)
    return made(ops.reshape(_cycled(flat(x._read()), ops.size_product(sizes)), sizes), x.dtype)
