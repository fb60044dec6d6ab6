"""Ops that read and write at positions held in a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Size, Value, grad_enabled
from dy2static.ir.errors import ConversionError
from dy2static.ir.lib.arranging import flat
from dy2static.ir.lib.positions import unraveled
from dy2static.ir.types import BOOL, INT64, UINT8

from ...core.indexing import Selection
from ..dtypes import Operand, Scalar, converted, stored
from ..state import Declined
from .registry import axis_of, rule


def _inside(index: Value, size: Size, error: type[Exception] = RuntimeError) -> Value:
    """None counts from the end."""
    if error is IndexError:
        return ops.checked_index(index, size, wrap=False)
    index = ops.cast(index, INT64)
    is_inside = ops.reduce_min.over((index >= 0) & (index < size))
    ops.require(is_inside, error, "an index is out of bounds for a dimension of size {}", size)
    return index


def _selection(x: Value, indices: Sequence[Value | None]) -> Selection:
    entries = [
        slice(None) if each is None else ops.cast(each, BOOL) if each.dtype == UINT8 else each for each in indices
    ]
    if any(isinstance(each, Value) and each.dtype == BOOL and not each.rank for each in entries):
        raise Declined
    return Selection(x, tuple(entries))


def _replaced(put: Callable[[Value, Value, bool], Value], x: Value, new: Value) -> Value:
    """In PyTorch each of several writes to one position gets its gradient, although only the last one stays."""
    if not (new.requires_grad and grad_enabled.get()):
        return put(x, new, False)
    return ops.valued(put(put(x, ops.zeros_like(new), False), new, True), put(x, new, False))


@rule("index.Tensor _unsafe_index.Tensor")
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    return _selection(x, indices).take(x)


@rule("index_put _unsafe_index_put _index_put_impl")
def index_put(
    x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False, unsafe: bool = False
) -> Value:
    mask, values = indices[0], ops.cast(values, x.dtype)
    if len(indices) == 1 and mask is not None and mask.dtype == BOOL and not values.rank and not accumulate:
        for pair in zip(mask.sizes, x.sizes, strict=False):
            ops.require(ops.same_size(*pair), IndexError, "the mask has size {} where the tensor has {}", *pair)
        return ops.select(ops.reshape(mask, [*x.sizes[: mask.rank], *[1] * (x.rank - mask.rank)]), values, x)
    if accumulate and x.dtype == BOOL:
        raise Declined
    put = _selection(x, indices).put
    return put(x, values, True) if accumulate else _replaced(put, x, values)


@rule("index_select")
def index_select(x: Value, dim: int, index: Value) -> Value:
    if not x.rank:
        raise Declined
    axis = axis_of(dim, x.rank)
    return ops.take(x, _inside(flat(index), x.size(axis), IndexError), axis=axis)


@rule("index_add")
def index_add(x: Value, dim: int, index: Value, source: Value, *, alpha: Scalar = 1) -> Value:
    if not x.rank or source.rank != x.rank or x.dtype == BOOL:
        raise Declined
    axis = axis_of(dim, x.rank)
    positions = _inside(flat(index), x.size(axis), IndexError)
    return ops.put(x, positions, source * converted(alpha, x.dtype), axis=axis, accumulate=True)


@rule("embedding")
def embedding(
    table: Value, index: Value, padding_idx: Any = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Value:
    is_tracked = table.requires_grad and grad_enabled.get()
    if sparse and is_tracked:
        raise ConversionError("A program has no sparse gradients.", fix="Pass `sparse=False`.")
    if (scale_grad_by_freq and is_tracked) or type(padding_idx) is not int:
        raise Declined
    rows = prim.embedding(index, table)
    if padding_idx < 0 or not is_tracked:
        return rows
    return ops.select(ops.unsqueeze(index.equals(padding_idx), [index.rank]), ops.detach(rows), rows)


def _positions(x: Value, dim: int, index: Value, *others: Value) -> Value:
    """Where in the flattened `x` each element of `index` points."""
    axis = axis_of(dim, x.rank)
    if not x.rank or 0 in index.shape or any(each.rank != x.rank for each in (index, *others)):
        raise Declined
    for i, size in enumerate(index.sizes):
        for each in (x, *others) if i != axis else others:
            if index.shape[i] != each.shape[i]:
                ops.require(size <= each.size(i), RuntimeError, "the index is larger than the tensor along {}", i)
    return prim.flat_positions(x, _inside(index, x.size(axis)), axis)


@rule("gather")
def gather(x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    if sparse_grad and x.requires_grad:
        raise ConversionError("A program has no sparse gradients.", fix="Pass `sparse_grad=False`.")
    return ops.take(flat(x), _positions(x, dim, index), axis=0)


def _scattered(x: Value, dim: int, index: Value, source: Operand, accumulate: bool) -> Value:
    positions = _positions(x, dim, index, *([source] if isinstance(source, Value) else []))
    if isinstance(source, Value):
        new = ops.window(source, [0] * x.rank, index.sizes)
    else:
        new = ops.broadcast_to(stored(source, x.dtype), index.sizes)

    def put(target: Value, values: Value, adds: bool) -> Value:
        return ops.put(target, positions, values, axis=0, accumulate=adds)

    if accumulate and x.dtype == BOOL:
        raise Declined
    return ops.reshape(put(flat(x), new, True) if accumulate else _replaced(put, flat(x), new), x.sizes)


@rule("scatter.src scatter.value")
def scatter(x: Value, dim: int, index: Value, source: Operand) -> Value:
    return _scattered(x, dim, index, source, accumulate=False)


@rule("scatter_add")
def scatter_add(x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scattered(x, dim, index, source, accumulate=True)


@rule("nonzero")
def nonzero(x: Value) -> Value:
    found = ops.nonzero(ops.cast(x, BOOL))
    if not x.rank:
        return ops.full([found.size(0), 0], 0, INT64)
    return ops.concat([ops.unsqueeze(each, [1]) for each in unraveled(found, x.sizes)], 1)


@rule("masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    x, mask = ops.broadcast_together(x, mask)
    sizes = ops.select(mask, x, x).sizes
    return ops.take(flat(ops.broadcast_to(x, sizes)), ops.nonzero(ops.broadcast_to(mask, sizes)), axis=0)


@rule("one_hot")
def one_hot(x: Value, num_classes: Any = -1) -> Value:
    if type(num_classes) is not int or num_classes < 0:
        raise Declined
    return ops.cast(ops.unsqueeze(_inside(x, num_classes), [x.rank]).equals(ops.arange(num_classes)), INT64)
