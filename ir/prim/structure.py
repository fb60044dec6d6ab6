"""Composites that fill, cut and look up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import ops
from ..builder import for_loop
from ..dispatch import Op, Size, Value
from ..ops.reduce import sorting_routine
from ..ops.sizes import Pattern, fill_sizes
from ..types import ListType, TensorType
from .composite import composite, pointwise


def _fill_any_like(x: Value, *, value: float) -> Value:
    return ops.full(x.sizes, value, x.dtype)


fill_any_like = Op("fill_any_like", rule=_fill_any_like, differentiable=False)


@composite
def split(x: Value, *sizes: Value, lengths: Pattern, axis: int) -> list[Value]:
    pieces = fill_sizes(lengths, sizes)
    return [ops.narrow(x, axis, start, length) for start, length in zip(ops.offsets(pieces), pieces, strict=True)]


@composite
def expand(x: Value, *sizes: Value, shape: Pattern) -> Value:
    return ops.broadcast_op(x, *sizes, shape=shape)


def interleaved(times: Sequence[Size], sizes: Sequence[Size]) -> list[Size]:
    return [size for pair in zip(times, sizes, strict=True) for size in pair]


@composite
def tile(x: Value, *, times: tuple[int, ...]) -> Value:
    spread = ops.broadcast_to(ops.reshape(x, interleaved([1] * x.rank, x.sizes)), interleaved(times, x.sizes))
    return ops.reshape(spread, [size * count for size, count in zip(x.sizes, times, strict=True)])


@composite
def embedding(index: Value, table: Value) -> Value:
    return ops.take(table, ops.checked_index(index, table.size(0), wrap=False), axis=0)


@pointwise
def dropout(x: Value, keep: Value, *, scale: float) -> Value:
    return ops.where(keep, x * scale, 0)


def flat_positions(x: Value, index: Value, axis: int) -> Value:
    """Where in the flattened `x` each element of `index` points. Off the axis, `index` is no larger than `x`."""
    sizes = x.sizes
    position = index * ops.size_product(sizes[axis + 1 :])
    for other, size in enumerate(index.sizes):
        if other != axis:
            coordinate = ops.reshape(ops.arange(size), [size, *[1] * (x.rank - other - 1)])
            position = position + coordinate * ops.size_product(sizes[other + 1 :])
    return position


def take_along_axis(x: Value, index: Value, axis: int) -> Value:
    """`index` is in range."""
    return ops.take(ops.reshape(x, [ops.size_product(x.sizes)]), flat_positions(x, index, axis), axis=0)


def _sort(x: Value, *, axis: int) -> Value:
    return take_along_axis(x, ops.argsort(x, axis=axis, descending=False), axis)


sort = Op("sort", rule=_sort, routine=sorting_routine(np.sort))


def concat_list(items: Value, count: Size, axis: int, stack: bool) -> Value:
    """Join the first `count` elements of a list, of which there is at least one unless they are scalars."""

    def element(index: Value) -> Value:
        item = ops.list_get(items, index)
        return ops.unsqueeze(item, [axis]) if stack else item

    assert isinstance(items.type, ListType)
    if stack and isinstance(scalar := items.type.element, TensorType) and not scalar.shape:
        vector = ops.full([count], 0, scalar.dtype)
        return for_loop(count, [vector], lambda i, state: [ops.update_slice(state[0], element(i), [i])])[0]
    first = element(ops.as_index(0))
    sizes: list[Size] = list(first.sizes)
    if isinstance(first.shape[axis], int):
        sizes[axis] = count * sizes[axis]
    else:
        (sizes[axis],) = for_loop(count, [ops.as_index(0)], lambda i, total: [total[0] + element(i).size(axis)])

    def place(index: Value, state: Sequence[Value]) -> list[Value]:
        (joined, start), item = state, element(index)
        for other in range(item.rank):
            if other != axis:
                pair = sizes[other], item.size(other)
                ops.require(ops.same_size(*pair), ValueError, "the tensors differ in size: {} and {}", *pair)
        starts = [start if other == axis else 0 for other in range(item.rank)]
        return [ops.update_slice(joined, item, starts), start + item.size(axis)]

    return for_loop(count, [ops.full(sizes, 0, first.dtype), ops.as_index(0)], place)[0]
