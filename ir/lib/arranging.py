"""Reshaping, repeating and rolling. Axes are counted from the front, and the caller has checked them."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ops, prim
from ..dispatch import Size, Value
from ..ops.layout import with_symbol
from ..types import INT64


def flat(x: Value) -> Value:
    return ops.reshape(x, [ops.size_product(x.sizes)])


def merged_in_front(x: Value, axes: Sequence[int]) -> Value:
    """With `axes` made into one, which comes first."""
    moved = ops.transpose(x, [*axes, *(other for other in range(x.rank) if other not in axes)])
    return ops.reshape(moved, [ops.size_product(moved.sizes[: len(axes)]), *moved.sizes[len(axes) :]])


def swapping_order(rank: int, first: int, second: int) -> list[int]:
    return [{first: second, second: first}.get(axis, axis) for axis in range(rank)]


def moving_order(rank: int, sources: Sequence[int], destinations: Sequence[int]) -> list[int]:
    """The permutation that puts each source at its destination, and keeps the other axes in their order."""
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(rank) if axis not in sources)
    return [moved[place] if place in moved else next(others) for place in range(rank)]


def require_same_sizes(these: Sequence[Size], those: Sequence[Size], message: str) -> None:
    """Raise ValueError at the first pair that differs. The message has a `{}` for each of the two."""
    for pair in zip(these, those, strict=True):
        ops.require(ops.same_size(*pair), ValueError, message, *pair)


def common_sizes(values: Sequence[Value]) -> tuple[Size, ...]:
    """The shape that they broadcast to."""
    total, *rest = ops.broadcast_together(*[ops.full(value.sizes, 0, INT64) for value in values])
    return sum(rest, total).sizes


def overlap(x: Value, y: Value) -> list[Value]:
    """Both, cut down to the smaller size along each axis."""
    sizes = list(map(ops.smaller, x.sizes, y.sizes))
    return [ops.window(each, [0] * each.rank, sizes) for each in (x, y)]


def repeat(x: Value, count: Size, axis: int) -> Value:
    """Each slice `count` times in a row."""
    before, size, after = x.sizes[:axis], x.size(axis), x.sizes[axis + 1 :]
    spread = ops.broadcast_to(ops.unsqueeze(x, [axis + 1]), [*before, size, count, *after])
    return ops.reshape(spread, [*before, size * count, *after])


def repeat_each(x: Value, counts: Value, axis: int, if_negative: str) -> Value:
    """Each slice as many times as the int64 vector `counts` says."""
    counts = ops.broadcast_to(counts, [x.size(axis)])
    ops.require(ops.reduce_min.over(counts) >= 0, ValueError, if_negative)
    slots = ops.arange(with_symbol(ops.reduce_sum.over(counts)))
    return ops.take(x, prim.count_below(ops.cumsum(counts, axis=0), slots, inclusive=True), axis=axis)


def roll(x: Value, shift: Size, axis: int) -> Value:
    size = x.size(axis)
    tail = with_symbol(shift % ops.larger(size, 1))
    parts = [ops.narrow(x, axis, size - tail, tail), ops.narrow(x, axis, 0, size - tail)]
    return ops.reshape(ops.concat(parts, axis), x.sizes)


def tile(x: Value, times: Sequence[Size]) -> Value:
    """The shorter of the shape and `times` is padded with ones in front."""
    x = ops.unsqueeze(x, range(len(times) - x.rank))
    # The attributes of an op are constants, so for other counts its rule is applied directly.
    apply = prim.tile if all(isinstance(count, int) for count in times) else prim.tile.rule
    assert apply is not None
    return apply(x, times=(*[1] * (x.rank - len(times)), *times))
