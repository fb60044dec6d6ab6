"""Ops whose results share their operand's elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from dy2static.ir import dims, ops, prim
from dy2static.ir.dims import Dim
from dy2static.ir.dispatch import Size, Value, apply
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.lib import arranging
from dy2static.ir.lib.positions import position_in
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.ops.sizes import known_dim

from ...core import memory
from ...core.indexing import as_length, as_size, slice_bounds
from ...core.number import Number, python_size, unknown_value_error
from ...core.speculation import UnknownNumber
from ...core.views import Detach, Diagonal, Reshape, Transpose, Window
from ..box import TorchBox, perhaps_sharing
from ..dtypes import THEIRS
from ..state import Declined, tensors
from ..symbols import sizes_of
from .registry import axis_of, rule


@dataclass(frozen=True)
class Expand:
    sizes: tuple[Size, ...]

    def read(self, parent: Value) -> Value:
        return ops.broadcast_to(parent, self.sizes)

    def write(self, parent: Value, new: Value) -> Value:
        if dims.product(parent.shape) != dims.product(new.shape):
            raise ConversionError("This writes through an expanded tensor.", fix="Write to a `clone()`.")
        return ops.reshape(new, parent.sizes)


def _dim(size: Size) -> Dim:
    return dims.fresh() if (found := known_dim(size)) is None else found


def _needs(what: str) -> NoReturn:
    raise unknown_value_error(f"The number of {what} needs a size", UnknownNumber)


@rule("alias lift_fresh", takes_boxes=True)
def alias(x: TorchBox) -> TorchBox:
    return x._view(Reshape(x._read().sizes), x._strides)


@rule("detach", takes_boxes=True)
def detach(x: TorchBox) -> TorchBox:
    """PyTorch's functions detach what they have just made, which is then no view."""
    if x._born > tensors().call_start and x._root is None and not x._read().requires_grad:
        return x
    return x._view(Detach(), x._strides)


@rule("permute", takes_boxes=True)
def permute(x: TorchBox, order: Sequence[int]) -> TorchBox:
    axes = [axis_of(each, x.ndim) for each in order]
    view = x._view(Transpose(tuple(axes)), x._strides and tuple(x._strides[axis] for axis in axes))
    if view._order is None and x._order is not None:
        view._order = tuple(map(axes.index, x._order))
    return view


@rule("transpose.int", takes_boxes=True)
def transpose(x: TorchBox, first: int, second: int) -> TorchBox:
    first, second = axis_of(first, x.ndim), axis_of(second, x.ndim)
    return permute(x, arranging.swapping_order(x.ndim, first, second) if x.ndim else [])


@rule("t", takes_boxes=True)
def t(x: TorchBox) -> TorchBox:
    return transpose(x, 0, -1)


def _target(value: Value, shape: Sequence[Any]) -> list[Size]:
    """With what is left in place of -1. Sizes that both shapes have cancel, so that it stays known where it can."""
    sizes = [None if type(each) is int and each == -1 else as_length(each) for each in shape]
    if None not in sizes:
        return [size for size in sizes if size is not None]
    have, divisors = list(value.sizes), list[Size]()
    for size in (size for size in sizes if size is not None):
        ops.require(size > 0, RuntimeError, "the size -1 is ambiguous beside a size of 0")
        if (match := next((i for i, own in enumerate(have) if known_dim(own) == known_dim(size)), None)) is None:
            divisors.append(size)
        else:
            del have[match]
    rest = ops.size_product(have) // ops.size_product(divisors) if divisors else ops.size_product(have)
    return [with_symbol(rest) if size is None else size for size in sizes]


def _reshaped(x: TorchBox, sizes: Sequence[Size], may_copy: bool) -> TorchBox:
    value, step = x._read(), Reshape(tuple(sizes))
    is_view, strides = memory.reshaped(value.shape, x._strides, tuple(map(_dim, sizes)))
    if is_view or (is_view is None and not may_copy):
        return x._view(step, strides)
    if not may_copy:
        raise user_error(RuntimeError, "view size is not compatible with input tensor's size and stride")
    copy = TorchBox._of(ops.identity(step.read(value)), x._device)
    if is_view is None:
        copy._set_strides(None)
        perhaps_sharing(copy, x)
    return copy


@rule("view _unsafe_view", takes_boxes=True)
def view(x: TorchBox, shape: Sequence[Any]) -> TorchBox:
    return _reshaped(x, _target(x._read(), shape), may_copy=False)


@rule("reshape", takes_boxes=True)
def reshape(x: TorchBox, shape: Sequence[Any]) -> TorchBox:
    return _reshaped(x, _target(x._read(), shape), may_copy=True)


@rule("flatten.using_ints", takes_boxes=True)
def flatten(x: TorchBox, start_dim: int = 0, end_dim: int = -1) -> TorchBox:
    sizes, start, end = x._read().sizes, axis_of(start_dim, x.ndim), axis_of(end_dim, x.ndim) + 1
    if sizes and end == start + 1:
        return x
    return _reshaped(x, [*sizes[:start], ops.size_product(sizes[start:end]), *sizes[end:]], may_copy=True)


@rule("unsqueeze", takes_boxes=True)
def unsqueeze(x: TorchBox, dim: int) -> TorchBox:
    sizes, axis = x._read().sizes, axis_of(dim, x.ndim + 1)
    return _reshaped(x, [*sizes[:axis], 1, *sizes[axis:]], may_copy=False)


@rule("squeeze squeeze.dim squeeze.dims", takes_boxes=True)
def squeeze(x: TorchBox, dim: int | Sequence[int] | None = None) -> TorchBox:
    """An unknown size may be 1, so the result's rank is decided by a branch."""
    listed = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    axes, value = [axis_of(each, x.ndim) for each in listed], x._read()
    kept = [axis for axis, size in enumerate(sizes_of(value)) if axis not in axes or not size == 1]  # noqa: SIM201
    strides = x._strides and tuple(x._strides[axis] for axis in kept)
    return x._view(Reshape(tuple(map(value.size, kept))), strides)


@rule("expand", takes_boxes=True)
def expand(x: TorchBox, shape: Sequence[Any], *, implicit: bool = False) -> TorchBox:
    value = x._read()
    extra = len(shape) - value.rank
    sizes = [
        value.size(i - extra) if type(each) is int and each == -1 else as_length(each) for i, each in enumerate(shape)
    ]
    pairs = list(zip(value.shape, map(_dim, sizes[extra:]), strict=True))
    strides = None
    if x._strides is not None and all(have in (1, want) for have, want in pairs):
        strides = (
            *[0] * extra,
            *(own if have == want else 0 for own, (have, want) in zip(x._strides, pairs, strict=True)),
        )
    return x._view(Expand(tuple(sizes)), strides)


@rule("broadcast_tensors", takes_boxes=True)
def broadcast_tensors(boxes: Sequence[TorchBox]) -> list[TorchBox]:
    values = [box._read() for box in boxes]
    sizes = [*map(python_size, arranging.common_sizes(values))] if boxes else []
    return [expand(box, sizes) for box in boxes]


def _window(x: TorchBox, axis: int, span: tuple[Size, Size, int], drops: bool, value: Value | None = None) -> TorchBox:
    spans: list[tuple[Size, Size, int]] = [(0, size, 1) for size in x._read().sizes]
    spans[axis] = span
    starts, lengths, steps = zip(*spans, strict=True)
    kept = [i for i in range(x.ndim) if i != axis or not drops]
    strides = x._strides and tuple(dims.multiply(x._strides[i], steps[i]) for i in kept)
    view = x._view(Window(starts, lengths, steps, tuple(lengths[i] for i in kept)), strides, value)
    if view._order is None and x._order is not None:
        view._order = tuple(kept.index(i) for i in x._order if i in kept)
    return view


@rule("select.int", takes_boxes=True)
def select(x: TorchBox, dim: int, index: Any) -> TorchBox:
    axis = axis_of(dim, x.ndim)
    return _window(x, axis, (position_in(as_size(index), x._read().size(axis)), 1, 1), drops=True)


@rule("slice.Tensor", takes_boxes=True)
def slice_(x: TorchBox, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> TorchBox:
    if type(step) is Number:
        raise Declined
    axis = axis_of(dim, x.ndim)
    part = slice(
        None if type(start) is int and not start else start, None if type(end) is int and end > 2**62 else end, step
    )
    return _window(x, axis, slice_bounds(part, x._read().size(axis)), drops=False)


@rule("narrow", takes_boxes=True)
def narrow(x: TorchBox, dim: int, start: Any, length: Any) -> TorchBox:
    axis, first, count = axis_of(dim, x.ndim), as_size(start), as_length(length)
    size = x._read().size(axis)
    for fits in (first >= -size, first <= size):
        ops.require(fits, IndexError, "start out of range")
    first = (
        ops.where(first < 0, first + size, first) if isinstance(first, Value) else first + size if first < 0 else first
    )
    ops.require(first + count <= size, RuntimeError, "start + length exceeds dimension size")
    return _window(x, axis, (first, count, 1), drops=False)


def _pieces(x: TorchBox, axis: int, lengths: Sequence[Size]) -> list[TorchBox]:
    """As one op, whose gradient joins theirs."""
    pattern, sizes = ops.split_sizes(lengths)
    values = apply(prim.split, x._read(), *sizes, lengths=pattern, axis=axis)
    parts = zip(ops.offsets(lengths), lengths, values, strict=True)
    return [_window(x, axis, (start, length, 1), False, value) for start, length, value in parts]


@rule("split_with_sizes unsafe_split_with_sizes", takes_boxes=True)
def split_with_sizes(x: TorchBox, split_sizes: Sequence[Any], dim: int = 0) -> list[TorchBox]:
    axis, lengths = axis_of(dim, x.ndim), [*map(as_length, split_sizes)]
    is_whole = ops.same_size(sum(lengths, start=0), x._read().size(axis))
    ops.require(is_whole, RuntimeError, "split_with_sizes expects split_sizes to sum exactly to the dimension's size")
    return _pieces(x, axis, lengths) if lengths else []


@rule("split.Tensor unsafe_split.Tensor", takes_boxes=True)
def split(x: TorchBox, split_size: Any, dim: int = 0) -> list[TorchBox]:
    size = x._read().shape[axis := axis_of(dim, x.ndim)]
    if not isinstance(size, int) or type(split_size) is not int:
        _needs("pieces")
    return _pieces(x, axis, [min(split_size, size - start) for start in range(0, size, split_size or 1)] or [0])


@rule("unbind.int", takes_boxes=True)
def unbind(x: TorchBox, dim: int = 0) -> list[TorchBox]:
    if not isinstance(size := x._read().shape[axis_of(dim, x.ndim)], int):
        _needs("slices")
    return [select(x, dim, i) for i in range(size)]


@rule("diagonal", takes_boxes=True)
def diagonal(x: TorchBox, offset: int = 0, dim1: int = 0, dim2: int = 1) -> TorchBox:
    axes = axis_of(dim1, x.ndim), axis_of(dim2, x.ndim)
    x = permute(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes])
    return x._view(Diagonal.at(offset), x._strides and (*x._strides[:-2], dims.add(*x._strides[-2:])))


@rule("unfold", takes_boxes=True)
def unfold(x: TorchBox, dimension: int, size: int, step: int) -> TorchBox:
    """Its windows overlap, so it is a copy that may not be written to beside `x`."""
    if not x.ndim:
        raise Declined
    value, axis = x._read(), axis_of(dimension, x.ndim)
    ops.require(value.size(axis) >= size, RuntimeError, "the window is larger than the dimension")
    starts = ops.arange((value.size(axis) - size) // step + 1) * step
    windows = ops.take(value, ops.unsqueeze(starts, [1]) + ops.arange(size), axis=axis)
    copy = TorchBox._of(ops.move_axis(windows, axis + 1, x.ndim), x._device)
    copy._set_strides(None)
    return perhaps_sharing(copy, x)


def is_laid_out(x: TorchBox, memory_format: torch.memory_format) -> bool | None:
    """None if only the running program could tell."""
    shape, order = x._read().shape, list(range(x.ndim))
    if memory_format is not torch.contiguous_format:
        if x.ndim != (4 if memory_format is torch.channels_last else 5):
            return False
        order = [0, *order[2:], 1]
    if memory.is_dense(shape, x._strides, order):
        return True
    return False if x._strides is not None and dims.is_static((*shape, *x._strides)) else None


@rule("contiguous", takes_boxes=True)
def contiguous(x: TorchBox, *, memory_format: torch.memory_format = torch.contiguous_format) -> TorchBox:
    if is_so := is_laid_out(x, memory_format):
        return x
    copy = TorchBox._of(ops.identity(x._read()), x._device)
    if memory_format is not torch.contiguous_format:
        copy._lay_out((0, *range(2, x.ndim), 1))
    return copy if is_so is False else perhaps_sharing(copy, x)


@rule("view.dtype", takes_boxes=True)
def view_as_dtype(x: TorchBox, dtype: torch.dtype) -> TorchBox:
    if dtype is not THEIRS[x.dtype]:
        raise Declined
    return detach(x)
