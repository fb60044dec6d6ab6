"""Larger arrays from smaller ones: joined, repeated, rolled and padded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib import arranging
from dy2static.ir.lib.arranging import flat
from dy2static.ir.lib.positions import clamped
from dy2static.ir.ops.layout import with_symbol

from ..core.indexing import as_length, as_size
from ..runtime.control.lists import has_segment
from . import shapes, views
from .box import NDArray, made, with_unknown_strides
from .choosing import nonzero, where
from .creation import astype, tri
from .dtypes import as_dtype
from .operands import (
    array_of,
    assigned,
    axis_of,
    flat_or_along,
    joined_segments,
    listed,
    operand,
    positions_of,
    result_type,
    shape_of,
    unsupported,
    value_of,
)
from .registry import implements
from .typing import ArrayLike, Axes, DTypeLike, Integer, ShapeLike


def _joined(
    arrays: Sequence[ArrayLike],
    axis: int | Callable[[int], int],
    dtype: DTypeLike,
    prepare: Callable[[ArrayLike], NDArray],
    stacked: bool = False,
) -> NDArray:
    if has_segment(listed(arrays)):
        found = joined_segments(arrays, axis, stacked, prepare)
        return found if dtype is None else astype(found, dtype, casting="same_kind")
    if not isinstance(arrays, (list, tuple, NDArray)):
        raise user_error(TypeError, "the arrays to join must be given as a sequence")
    parts = list(map(prepare, arrays))
    if not parts:
        raise user_error(ValueError, "need at least one array to join")
    dtype = np.result_type(*(part.dtype for part in parts)) if dtype is None else as_dtype(dtype)
    values = [astype(part, dtype, casting="same_kind")._read() for part in parts]
    along = axis_of(axis(values[0].rank) if callable(axis) else axis, values[0].rank + stacked)
    if any(value.rank != values[0].rank for value in values):
        raise user_error(ValueError, "all the arrays to join must have the same number of dimensions")
    return made(
        ops.concat([ops.unsqueeze(value, [along]) if stacked else value for value in values], along), dtype, parts
    )


@implements("concatenate", "concat")
def concatenate(arrays: Sequence[ArrayLike], /, axis: int | None = 0, *, dtype: DTypeLike = None) -> NDArray:
    return _joined(arrays, axis or 0, dtype, array_of if axis is not None else lambda x: shapes.flatten(array_of(x)))


@implements("stack")
def stack(arrays: Sequence[ArrayLike], axis: int = 0, *, dtype: DTypeLike = None) -> NDArray:
    return _joined(arrays, axis, dtype, array_of, stacked=True)


def _as_columns(given: ArrayLike) -> NDArray:
    return shapes.transpose(shapes.atleast_2d(given)) if array_of(given).ndim < 2 else array_of(given)


implements("vstack")(lambda tup, *, dtype=None: _joined(tup, 0, dtype, shapes.atleast_2d))
implements("hstack")(lambda tup, *, dtype=None: _joined(tup, lambda rank: min(rank - 1, 1), dtype, shapes.atleast_1d))
implements("dstack")(lambda tup: _joined(tup, 2, None, shapes.atleast_3d))
implements("column_stack")(lambda tup: _joined(tup, 1, None, _as_columns))
implements("append")(lambda arr, values, axis=None: concatenate([arr, values], axis))


def side_by_side(parts: Sequence[ArrayLike], as_columns: bool) -> NDArray:
    """`np.r_[parts]`, or `np.c_[parts]`, in which Python's numbers are weak."""
    dtype = result_type(*map(operand, parts))
    arrays = [made(value_of(operand(part), dtype), dtype) for part in parts]
    return _joined(arrays, -1 if as_columns else 0, None, _as_columns if as_columns else shapes.atleast_1d)


@implements("block")
def block(arrays: ArrayLike) -> NDArray:
    def depth(part: ArrayLike) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    def assembled(part: ArrayLike) -> NDArray:
        if not isinstance(part, list):
            return array_of(part)
        if len({*map(depth, part)}) != 1:
            raise user_error(ValueError, "List depths are mismatched.")
        pieces = list(map(assembled, part))
        rank = max(depth(arrays), *(piece.ndim for piece in pieces))
        return concatenate([shapes.expand_dims(piece, range(rank - piece.ndim)) for piece in pieces], -depth(part))

    return astype(found := assembled(arrays), found.dtype)


@implements("argwhere")
def argwhere(a: ArrayLike) -> NDArray:
    return with_unknown_strides(stack(nonzero(a), 1))


@implements("tile")
def tile(A: ArrayLike, reps: ShapeLike) -> NDArray:
    x = array_of(A)
    return made(arranging.tile(x._read(), shape_of(reps)), x.dtype, [x])


@implements("repeat")
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> NDArray:
    x, counts = array_of(a), positions_of(repeats)
    value, along = flat_or_along(x._read(), axis)
    if not counts.shape:
        return made(arranging.repeat(value, as_length(array_of(repeats)), along), x.dtype)
    return made(arranging.repeat_each(value, counts, along, "repeats may not contain negative values."), x.dtype)


@implements("roll")
def roll(a: ArrayLike, shift: ShapeLike, axis: Axes = None) -> NDArray:
    x = array_of(a)
    value = flat(x._read()) if axis is None else x._read()
    shifts, axes = listed(shift), listed(axis or 0)
    count = max(len(shifts), len(axes))
    for distance, each in zip(*(part * count if len(part) == 1 else part for part in (shifts, axes)), strict=True):
        along = axis_of(each, value.rank)
        value = arranging.roll(value, as_size(distance), along)
    return made(ops.reshape(value, x._sizes), x.dtype, [x], keeps_order=axis is not None)


def _pairs(given: ArrayLike, rank: int) -> list[list[Any]]:
    """What to use before and after each axis."""
    rows = listed(given)
    rows = [listed(row) for row in rows] if rows and array_of(given).ndim == 2 else [rows]
    rows = [row * 2 if len(row) == 1 else row for row in (rows * rank if len(rows) == 1 else rows)]
    if len(rows) != rank or any(len(row) != 2 for row in rows):
        raise user_error(ValueError, f"expected a pair for each of {rank} axes")
    return rows


def _source_of_padding(mode: str, positions: Value, size: Size) -> Value:
    if mode == "edge":
        return clamped(positions, size)
    if mode == "wrap":
        return positions % size
    period = ops.larger(2 * size - 2, 1) if mode == "reflect" else 2 * size
    phase = positions % period
    return ops.where(phase < size, phase, ops.as_index(period - (mode == "symmetric")) - phase)


@implements("pad")
def pad(array: ArrayLike, pad_width: ArrayLike, mode: str = "constant", *, constant_values: ArrayLike = 0) -> NDArray:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise unsupported(f"The mode {mode!r} of `numpy.pad`")
    x = array_of(array)
    value, fills = x._read(), _pairs(constant_values, x.ndim)
    for axis, widths in enumerate(_pairs(pad_width, x.ndim)):
        (before, after), size = map(as_length, widths), value.size(axis)
        if mode == "constant":
            sides = [
                ops.broadcast_to(assigned(fill, x.dtype), [*value.sizes[:axis], width, *value.sizes[axis + 1 :]])
                for fill, width in zip(fills[axis], (before, after), strict=True)
            ]
        else:
            ops.require(size >= ops.smaller(before + after, 1), ValueError, "can't extend an empty axis")
            spans = ops.arange(before) - before, ops.arange(after) + size
            sides = [ops.take(value, _source_of_padding(mode, span, size), axis=axis) for span in spans]
        value = ops.concat([sides[0], value, sides[1]], axis)
    return made(value, x.dtype, [x])


@implements("diag")
def diag(v: ArrayLike, k: Integer = 0) -> NDArray:
    x, offset = array_of(v), as_size(k)
    if x.ndim == 2:
        return shapes.diagonal(x, k)
    if x.ndim != 1:
        raise user_error(ValueError, "Input must be 1- or 2-d.")
    size = with_symbol(x._sizes[0] + ops.larger(offset, -offset))
    return made(views.Diagonal.at(offset).write(ops.full([size, size], 0, x._read().dtype), x._read()), x.dtype)


implements("diagflat")(lambda v, k=0: diag(shapes.flatten(array_of(v)), k))


@implements("tril")
def tril(m: ArrayLike, k: Integer = 0) -> NDArray:
    x = array_of(m)
    return where(tri(x.shape[-2:][0], x.shape[-1], k, bool), x, x.dtype.type(0))


@implements("triu")
def triu(m: ArrayLike, k: Any = 0) -> NDArray:
    x = array_of(m)
    return where(tri(x.shape[-2:][0], x.shape[-1], k - 1, bool), x.dtype.type(0), x)


implements("tril_indices")(lambda n, k=0, m=None: nonzero(tri(n, m, k, bool)))
implements("triu_indices")(lambda n, k=0, m=None: nonzero(~tri(n, m, k - 1, bool)))
implements("tril_indices_from")(lambda arr, k=0: nonzero(tri(arr.shape[-2], arr.shape[-1], k, bool)))
implements("triu_indices_from")(lambda arr, k=0: nonzero(~tri(arr.shape[-2], arr.shape[-1], k - 1, bool)))
