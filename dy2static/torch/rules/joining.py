"""Ops that copy elements to other places."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.lib import arranging
from dy2static.ir.lib.positions import position_in
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.prim.padding import padded
from dy2static.ir.types import INT64

from ...core.indexing import as_length, as_size, slice_bounds
from ...core.views import Diagonal, Transpose
from ..dtypes import Scalar, converted, result_type
from .registry import axis_of, rule


@rule("cat")
def cat(parts: Sequence[Value], dim: int = 0) -> Value:
    """An empty vector goes with tensors of any rank."""
    dtype, kept = result_type(*parts), [each for each in parts if each.shape != (0,)] or parts
    return ops.concat(
        [ops.cast(each, dtype) for each in kept], axis_of(dim, kept[0].rank) if kept[0].shape != (0,) else 0
    )


@rule("stack")
def stack(parts: Sequence[Value], dim: int = 0) -> Value:
    axis = axis_of(dim, parts[0].rank + 1)
    return cat([ops.unsqueeze(each, [axis]) for each in parts], axis)


@rule("flip")
def flip(x: Value, dims: Sequence[int]) -> Value:
    axes = [axis_of(each, x.rank) for each in dims]
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(x.sizes)]
    return (
        ops.window(x, starts, x.sizes, [-1 if axis in axes else 1 for axis in range(x.rank)]) if 0 not in x.shape else x
    )


@rule("roll")
def roll(x: Value, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Value:
    if not dims or not x.rank:
        return ops.reshape(arranging.roll(arranging.flat(x), as_size(shifts[0]), 0), x.sizes)
    for shift, dim in zip(shifts, dims, strict=True):
        x = arranging.roll(x, as_size(shift), axis_of(dim, x.rank))
    return x


@rule("repeat")
def repeat(x: Value, repeats: Sequence[Any]) -> Value:
    return arranging.tile(ops.unsqueeze(x, range(len(repeats) - x.rank)), [*map(as_length, repeats)])


@rule("constant_pad_nd")
def pad(x: Value, widths: Sequence[Any], value: Scalar = 0) -> Value:
    """A negative width cuts."""
    margins = [(as_size(before), as_size(after)) for before, after in zip(widths[-2::-2], widths[::-2], strict=True)]
    x = padded(
        x, [(ops.larger(before, 0), ops.larger(after, 0)) for before, after in margins], converted(value, x.dtype)
    )
    for axis, (before, after) in enumerate(margins, x.rank - len(margins)):
        if not all(isinstance(each, int) and each >= 0 for each in (before, after)):
            start = ops.larger(-before, 0)
            length = with_symbol(x.size(axis) - start - ops.larger(-after, 0))
            ops.require(length >= 0, RuntimeError, "the padding leaves a negative size")
            x = ops.narrow(x, axis, start, length)
    return x


def _triangle(is_kept: Callable[[Value, Value], Value], x: Value, diagonal: Any = 0) -> Value:
    offsets = ops.arange(x.size(-1)) - ops.unsqueeze(ops.arange(x.size(-2)), [1])
    return ops.where(is_kept(offsets, ops.as_index(as_size(diagonal))), x, 0)


rule("tril")(functools.partial(_triangle, Value.__le__))
rule("triu")(functools.partial(_triangle, Value.__ge__))


@rule("slice_scatter")
def slice_scatter(x: Value, part: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Value:
    axis = axis_of(dim, x.rank)
    first, length, step = slice_bounds(slice(start, end, step), x.size(axis))
    sizes = [length if i == axis else size for i, size in enumerate(x.sizes)]
    arranging.require_same_sizes(part.sizes, sizes, "expected the source to have the size of the slice")
    starts, steps = zip(*[(first, step) if i == axis else (0, 1) for i in range(x.rank)], strict=True)
    return ops.update_slice(x, ops.cast(part, x.dtype), starts, steps)


@rule("select_scatter")
def select_scatter(x: Value, part: Value, dim: int, index: Any) -> Value:
    axis = axis_of(dim, x.rank)
    position, part = position_in(as_size(index), x.size(axis)), ops.unsqueeze(ops.cast(part, x.dtype), [axis])
    sizes = [1 if i == axis else size for i, size in enumerate(x.sizes)]
    arranging.require_same_sizes(part.sizes, sizes, "expected the source to have the size of the slice")
    return ops.update_slice(x, part, [position if i == axis else 0 for i in range(x.rank)])


@rule("diagonal_scatter")
def diagonal_scatter(x: Value, part: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    axes = axis_of(dim1, x.rank), axis_of(dim2, x.rank)
    step = Transpose((*(axis for axis in range(x.rank) if axis not in axes), *axes))
    return step.write(x, Diagonal.at(offset).write(step.read(x), ops.cast(part, x.dtype)))


@rule("repeat_interleave.Tensor")
def repeated_positions(counts: Value, *, output_size: Any = None) -> Value:
    positions = ops.arange(counts.size(0), counts.dtype)
    found = arranging.repeat_each(positions, ops.cast(counts, INT64), 0, "repeats can not be negative")
    return found if output_size is None else ops.reshape(found, [as_length(output_size)])
