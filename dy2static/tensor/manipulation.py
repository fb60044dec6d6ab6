"""Functions that rearrange elements."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, TypeGuard

from dy2static.ir import dims, ops, prim
from dy2static.ir.dispatch import Size, Value, apply
from dy2static.ir.errors import user_error
from dy2static.ir.lib import arranging
from dy2static.ir.lib.positions import unraveled
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.ops.sizes import known_dim
from dy2static.ir.types import BOOL, INT64, dtype_kind

from ..core.box import Box
from ..core.indexing import as_length, as_size
from ..core.number import Number, number_dtype, unknown_value_error
from ..core.views import Reshape, Transpose
from ..runtime.control import branches, lists
from ..runtime.evaluation import prelude
from ..runtime.merging import schemas
from ..runtime.merging.schemas import Segment
from ..runtime.objects.values import Choice
from .arguments import as_axes, as_axis, as_list
from .box import Tensor, read, wrap
from .signatures import Call, Keywords, Positional, flexible, is_integer, separate_sizes
from .typing import Axes, Integer, ShapeLike

_AMBIGUOUS = "the size -1 is ambiguous beside a size of 0"


def _copy(value: Value, source: Tensor) -> Tensor:
    """A new tensor even where the op had nothing to do."""
    return wrap(ops.identity(value) if value is source._read() else value)


def _entries(given: ShapeLike) -> list[Any]:
    """Sizes of which one may be -1, with a number for each box."""
    return [each.item() if isinstance(each, Box) and dtype_kind(each.dtype) != "f" else each for each in as_list(given)]


def _is_minus_one(entry: Integer) -> bool:
    return type(entry) is not Number and as_size(entry) == -1


def _may_be_minus_one(entry: Integer) -> TypeGuard[Number]:
    """Whether only the running program can tell."""
    return type(entry) is Number and entry.kind is int and not entry.is_dimension and known_dim(entry.value) is None


def _unless_minus_one(entry: Integer, other: Size) -> Size:
    """The size `entry`, or `other` if it turns out to be -1."""
    if _may_be_minus_one(entry):
        entry = Number(ops.where(entry.value.equals(-1), ops.as_index(other), entry.value))
    return as_length(entry)


@flexible(respell=separate_sizes(1))
def reshape(x: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor:
    """A view of another shape. One size may be -1, for whatever is left; 0 keeps the size of that axis."""
    value, entries = read(x), _entries(shape)
    inferred = [axis for axis, entry in enumerate(entries) if _is_minus_one(entry)]
    if len(inferred) > 1:
        raise user_error(ValueError, "only one size can be -1")
    unsure = [] if inferred else [axis for axis, entry in enumerate(entries) if _may_be_minus_one(entry)]
    sizes: list[Size] = [
        1 if axis in inferred else _unless_minus_one(entry, 1) if unsure else as_length(entry)
        for axis, entry in enumerate(entries)
    ]
    for axis, size in enumerate(sizes[: value.rank]):
        if known_dim(size) != value.shape[axis] and (isinstance(size, Value) or size == 0):
            sizes[axis] = _kept_if_zero(value, axis, size, beside_inferred=bool(inferred))
    for axis in inferred:
        sizes[axis] = _remaining_size(value, sizes)
    if unsure:
        sizes = _inferred_when_run(value, sizes, {axis: entries[axis].value.equals(-1) for axis in unsure})
    return x._view(Reshape(tuple(sizes)))


def _inferred_when_run(value: Value, sizes: Sequence[Size], flags: dict[int, Value]) -> list[Size]:
    """`sizes`, with whatever is left on the axis whose flag is set, if any is."""
    count = functools.reduce(operator.add, (ops.cast(flag, INT64) for flag in flags.values()))
    others = ops.as_index(ops.size_product(sizes))
    ops.require(count <= 1, ValueError, "only one size can be -1")
    ops.require(count.equals(0) | (others > 0), ValueError, _AMBIGUOUS)
    rest = ops.as_index(ops.size_product(value.sizes)) // ops.larger(others, 1)
    return [
        with_symbol(ops.where(flags[axis], rest, ops.as_index(size))) if axis in flags else size
        for axis, size in enumerate(sizes)
    ]


def _kept_if_zero(value: Value, axis: int, size: Size, beside_inferred: bool) -> Size:
    """In an empty tensor, 0 means 0. Choosing at run time makes a new symbol, so that is the last resort."""
    total = ops.size_product(value.sizes)
    if isinstance(size, int):
        if isinstance(total, int):
            return value.size(axis) if total else 0
        if beside_inferred:
            ops.require(total > 0, ValueError, _AMBIGUOUS)
        if beside_inferred or _vanishes_with(value.shape[axis], dims.product(value.shape)):
            return value.size(axis)
    elif (dim := known_dim(size)) is not None and _vanishes_with(dims.product(value.shape), dim):
        return size
    keeps = ops.as_index(size).equals(0) & (ops.as_index(total) > 0)
    return ops.where(keeps, value.size(axis), ops.as_index(size))


def _vanishes_with(dim: dims.Dim, other: dims.Dim) -> bool:
    """Whether `dim` is sure to be 0 whenever `other` is."""
    number, symbols = dims.factors(other)
    return dim == 0 or (number != 0 and set(symbols) <= set(dims.factors(dim)[1]))


def _remaining_size(value: Value, others: Sequence[Size]) -> Size:
    """Sizes that both shapes have cancel first, so that what is left stays known where it can."""
    have, divisors = list(value.sizes), []
    for size in others:
        ops.require(size > 0, ValueError, _AMBIGUOUS)
        match = next((i for i, own in enumerate(have) if known_dim(own) == known_dim(size)), None)
        if match is None:
            divisors.append(size)
        else:
            del have[match]
    return ops.size_product(have) // ops.size_product(divisors) if divisors else ops.size_product(have)


@flexible(start_dim="start_axis", end_dim="stop_axis")
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> Tensor:
    """A view with the axes from `start_axis` to `stop_axis`, inclusive, made one."""
    sizes = read(x).sizes
    first, last = as_axis(start_axis, len(sizes)), as_axis(stop_axis, len(sizes))
    if first > last:
        raise user_error(ValueError, f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    return x._view(Reshape((*sizes[:first], ops.size_product(sizes[first : last + 1]), *sizes[last + 1 :])))


@flexible()
def unsqueeze(x: Tensor, axis: int | Sequence[int], name: str | None = None) -> Tensor:
    """A view with new axes of size 1."""
    sizes = list(read(x).sizes)
    for each in as_list(axis):
        sizes.insert(as_axis(each, len(sizes) + 1), 1)
    return x._view(Reshape(tuple(sizes)))


@flexible()
def squeeze(x: Tensor, axis: Axes = None, name: str | None = None) -> Tensor:
    """A view without those of the given axes (by default, of all) whose size is 1."""
    value = read(x)
    axes = as_axes(axis, value.rank)
    if any(not isinstance(value.shape[each], int) for each in axes):
        raise unknown_value_error("Whether `squeeze` removes an axis depends on its size")
    return x._view(Reshape(tuple(size for i, size in enumerate(value.sizes) if i not in axes or value.shape[i] != 1)))


def _two_axes_or_order(args: Positional, kwargs: Keywords) -> Call:
    """Two separate axes are swapped; more are the whole order."""
    x, *axes = args or [kwargs.pop("x" if "x" in kwargs else "input", None)]
    axes += [kwargs.pop(key) for key in ("dim0", "axis0", "dim1", "axis1") if key in kwargs]
    if len(axes) < 2 or not is_integer(axes[0]):
        return (x, *axes), kwargs
    if len(axes) == 2:
        axes = arranging.swapping_order(read(x).rank, *(as_axis(axis, x.ndim) for axis in axes))
    return (x, axes), kwargs


@flexible(respell=_two_axes_or_order)
def transpose(x: Tensor, perm: Sequence[int], name: str | None = None) -> Tensor:
    """A view with the axes in the order `perm`. `transpose(x, a, b)` swaps two axes."""
    rank = read(x).rank
    order = tuple(as_axis(axis, rank) for axis in as_list(perm))
    if sorted(order) != list(range(rank)):
        raise user_error(ValueError, f"{as_list(perm)} is not an order of the {rank} axes")
    return x._view(Transpose(order))


def flip(x: Tensor, axis: int | Sequence[int], name: str | None = None) -> Tensor:
    """A copy with the given axes reversed."""
    value = read(x)
    axes, sizes = as_axes(axis, value.rank) if as_list(axis) else (), value.sizes
    starts = [size - 1 if i in axes else 0 for i, size in enumerate(sizes)]
    return _copy(ops.window(value, starts, sizes, [-1 if i in axes else 1 for i in range(value.rank)]), x)


@flexible(respell=separate_sizes(1), size="shape")
def expand(x: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor:
    """`x` repeated along its axes of size 1, and new leading ones. A size of -1 keeps that of `x`."""
    value, entries = read(x), _entries(shape)
    own = range(-value.rank, 0)
    sizes = [
        as_length(e) if i not in own else value.size(i) if _is_minus_one(e) else _unless_minus_one(e, value.size(i))
        for i, e in enumerate(entries, -len(entries))
    ]
    pattern, unknown = ops.split_sizes(sizes)
    return wrap(prim.expand(value, *unknown, shape=pattern))


@flexible(size="shape")
def broadcast_to(x: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor:
    """`x` in a shape that it broadcasts to, as by `expand`."""
    return expand(x, shape)


@flexible(respell=separate_sizes(1), dims="repeat_times")
def tile(x: Tensor, repeat_times: ShapeLike, name: str | None = None) -> Tensor:
    """`x` repeated whole, so many times along each axis. The shorter of its shape and the counts is padded in front."""
    value, times = read(x), [as_size(count) for count in as_list(repeat_times)]
    for count in times:
        ops.require(count >= 0, ValueError, "a count cannot be negative, but got {}", count)
    return _copy(arranging.tile(value, times), x)


def _joined(parts: Sequence[Tensor], axis: int, stacked: bool) -> Tensor:
    if not isinstance(parts, (list, tuple)):
        raise user_error(TypeError, f"expected a list of tensors, but got {type(parts).__name__}")
    if lists.has_segment(parts):
        return wrap(joined_segments(parts, axis, stacked))
    if not parts:
        raise user_error(ValueError, "expected at least one tensor")
    values = [read(part, "an element of x") for part in parts]
    along = joining_axis(values[0].rank, axis, stacked)
    if any(value.rank != values[0].rank for value in values):
        raise user_error(ValueError, f"the tensors differ in rank: {[list(value.shape) for value in values]}")
    return _copy(
        ops.concat([ops.unsqueeze(value, [along]) for value in values] if stacked else values, along), parts[0]
    )


def as_joinable(item: Any) -> Any:
    """An item that is to be joined. On a path where it is a number, that raises."""
    if isinstance(item, Choice):
        return branches.decide(as_joinable, item)
    if number_dtype(item) is not None:
        raise user_error(TypeError, "expected a list of tensors")
    return item


def _of_numbers(segment: Segment) -> bool:
    """Whether the items are numbers whose kind varies."""
    return (
        isinstance(segment.element, schemas.Union) and schemas.widest_position(segment.element.alternatives) is not None
    )


def joined_segments(items: Sequence[Any], axis: int, stacked: bool) -> Value:
    """`ds.stack` or `ds.concat` of a list whose length only the program knows."""
    segment = lists.as_segment(items)
    if _of_numbers(segment):
        segment = lists.as_segment(items := prelude("map_to_list")(as_joinable, [segment]))
    element = schemas.opened(segment.element)
    if not isinstance(element, schemas.TensorLeaf) or (element.box_type and element.box_type.kind is not Tensor):
        raise (
            segment.refusal()
            if isinstance(element, schemas.Union)
            else user_error(TypeError, "expected a list of tensors")
        )
    if isinstance(segment.element, schemas.Invariant):  # Every item is the same tensor, so none was stored.
        segment = lists.as_segment(items, wrap(segment.element.value._read()))
    ops.require(segment.length > 0, ValueError, "expected at least one tensor")
    return prim.concat_list(
        segment.lists[0], segment.length, joining_axis(len(element.type.shape), axis, stacked), stacked
    )


def joining_axis(rank: int, axis: int, stacked: bool) -> int:
    if not rank and not stacked:
        raise user_error(ValueError, "tensors without dimensions cannot be concatenated; use stack")
    return as_axis(axis, rank + stacked)


@flexible(out=True, tensors="x")
def concat(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """The tensors joined along an axis that they have."""
    return _joined(x, axis, stacked=False)


cat = concat


@flexible(out=True, tensors="x")
def stack(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """The tensors joined along a new axis."""
    return _joined(x, axis, stacked=True)


def split(x: Tensor, num_or_sections: Any, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """That many equal pieces, or pieces of those sizes, of which one may be -1."""
    value = read(x)
    if not value.rank:
        raise user_error(ValueError, "a tensor without dimensions cannot be split")
    along = as_axis(axis, value.rank)
    total = value.size(along)
    if isinstance(num_or_sections, (list, tuple)) or (isinstance(num_or_sections, Tensor) and num_or_sections.ndim):
        entries = _entries(num_or_sections)
        given = [0 if _is_minus_one(entry) else _unless_minus_one(entry, 0) for entry in entries]
        rest = ops.larger(total - sum(given, start=0), 0)
        lengths = [rest if _is_minus_one(entry) else _unless_minus_one(entry, rest) for entry in entries]
    else:
        if int(num_or_sections) < 1:
            raise user_error(ValueError, f"cannot split into {num_or_sections} pieces")
        lengths = [total // int(num_or_sections)] * int(num_or_sections)
    covered = sum(lengths, start=0)
    ops.require(
        ops.same_size(covered, total), ValueError, "the pieces add up to {}, but the axis has size {}", covered, total
    )
    pattern, sizes = ops.split_sizes(lengths)
    return [_copy(piece, x) for piece in apply(prim.split, value, *sizes, lengths=pattern, axis=along)]


@flexible(out=True)
def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """The coordinates of the nonzero elements, one row each; or one vector per axis."""
    value = read(x)
    if not value.rank:
        raise user_error(ValueError, "a tensor without dimensions has no coordinates")
    coordinates = unraveled(ops.nonzero(ops.cast(value, BOOL)), value.sizes)
    return tuple(map(wrap, coordinates)) if as_tuple else stack([wrap(each) for each in coordinates], 1)
