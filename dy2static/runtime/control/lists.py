"""Python lists, tuples and deques under traced indices, and those whose length depends on a tensor.

Such a list is still the user's own object, so aliases keep working: it holds a `Segment` in place of
the items that only the program can count.
"""

from __future__ import annotations

from collections import deque
from collections.abc import MutableSequence, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import ops
from dy2static.ir.builder import cond, for_loop
from dy2static.ir.dispatch import Size, Value, grad_enabled, setting

from ...core.box import Box, clock
from ...core.indexing import as_size, slice_bounds
from ...core.number import DTYPE_OF, Int, Number
from ...core.speculation import ROWS_BY_VALUE, TABULATE
from ..evaluation import usable
from ..merging import flattening, schemas, snapshots, tables
from ..merging.schemas import Segment, stored
from ..objects.journal import Contents
from ..objects.values import Choice, Row, is_traced
from ..trace import current
from . import branches, tabulating
from .tabulating import MOST_BRANCHES, segment_of
from .tabulating import has_segment as has_segment

Position: TypeAlias = Int | Box  # A box of one element.

FEW = 8
_SLACK = 32  # A queue is moved down once the slots before it are this many more than twice its items.
_LONGEST_REPEAT = 128  # `[0] * n` is a segment from here on, so that the trace need not look at each item.


def length(items: Sequence[Any]) -> Int:
    segments = [item for item in usable(items) if isinstance(item, Segment)] if has_segment(items) else []
    total: Size = len(usable(items)) - len(segments)
    for segment in segments:
        total = segment.size if isinstance(total, int) and total == 0 else total + segment.size
    return Number(total) if isinstance(total, Value) else total


def as_segment(items: Sequence[Any], *more: Any) -> Segment:
    """All the items as one segment that starts at its first slot, and whose schema could also hold `more`."""
    return segment_of(items, *more).aligned()


def checked_position(index: Position, count: Size, message: str) -> Value:
    if type(index) is int and isinstance(count, int) and -count <= index < count:
        return ops.as_index(index % count)
    position = ops.as_index(as_size(index, "a list index"))
    ops.require((position < count) & (position >= -count), IndexError, message)
    return ops.where(position < 0, position + count, position)


def _is_known(items: Sequence[Any], index: Position | slice) -> bool:
    """Whether the item can be found without knowing how long the segments are."""
    if isinstance(index, (Number, Box)):
        return False
    if not isinstance(index, int) or not has_segment(items):
        return True
    return not has_segment(list(items)[: index + 1] if index >= 0 else list(items)[index:])


def _noun(items: object) -> str:
    return "deque" if isinstance(items, deque) else "tuple" if isinstance(items, tuple) else "list"


def getitem(items: Sequence[Any], index: Any, owner: Row | None = None) -> Any:
    """`owner` is the row that `items` was loaded from."""
    usable(items)
    if isinstance(index, slice) and not isinstance(items, deque):
        if has_segment(items) or is_traced([index.start, index.stop, index.step]):
            return _slice(segment_of(items), index)
        return items[index]
    if _is_known(items, index):
        return items[index]
    message = f"{_noun(items)} index out of range"
    if not items:
        raise IndexError(message)
    position = checked_position(index, as_size(length(items)), message)
    parent = items if owner is None else owner
    if not has_segment(items):
        return _chosen(items, position, parent)
    first, *rest = items
    if 0 < len(rest) <= FEW and not has_segment(rest):  # Joining them would copy a segment that is still in use.
        return branches.branch(
            position < first.length,
            lambda: _item(first, position, parent),
            lambda: _chosen(rest, position - first.length, ()),
        )
    segment = tabulating.to_read(items)
    return _item(segment_of(items) if segment is None else segment, position, parent)


def _item(segment: Segment, position: Value, parent: Sequence[Any] | Row) -> Any:
    if (
        schemas.is_row(segment.element)
        and isinstance(parent, (list, Row))
        and not current().guards.speculates(ROWS_BY_VALUE)
    ):
        current().aliases.check(segment)
        return schemas.new_row(parent, Number(position))
    return segment.item(position)


def _chosen(items: Sequence[Any], position: Value, parent: Sequence[Any] | Row) -> Any:
    """One of the items of a list that Python holds."""
    kinds = set(map(type, items))
    if tabulating.is_uniform(items):
        return items[0]
    if len(items) > FEW and (kinds == {float} or (kinds == {int} and max(map(abs, items)) < 2**63)):
        return Number(tables.element(ops.constant(array=np.array(items, DTYPE_OF[kinds.pop()])), position))
    if (segment := tabulating.as_table(items)) is not None:
        return _item(segment, position, parent)
    objects = schemas.distinct(items)
    if len(objects) <= FEW or any(isinstance(each, (Box, Choice, Number, int, float, np.generic)) for each in objects):
        return branches.select(position, list(items), lambda item: item)
    # So many would not merge, but what is done with them may.
    tags = {id(each): tag for tag, each in enumerate(objects)}
    if len(objects) < len(items):
        position = tables.element(ops.constant(array=np.array([tags[id(each)] for each in items])), position)
    return Choice(position, objects, "An item of a list")


def _slice(segment: Segment, part: slice) -> list[Segment]:
    start, count, step = slice_bounds(part, segment.size)
    fields: dict[str, Any] = {"length": ops.as_index(count), "count": count if isinstance(count, int) else None}
    if not (part.start is None and step == 1):
        fields |= {"lists": segment.gathered(count, lambda i: i * step + start), "start": None}
    return [segment.changed(**fields)] if fields["count"] != 0 else []


def repeated(items: Sequence[Any], times: Any) -> list[Segment] | None:
    """`items * times`, unless Python should compute that."""
    if type(items) is not list or not items or not (type(times) is int or isinstance(times, Number)):
        return None
    if type(times) is int and (times <= _LONGEST_REPEAT or not set(map(type, items)) <= {bool, int, float, Number}):
        return None
    if not current().guards.speculates(TABULATE):
        return None
    segment, count = segment_of(items), as_size(times)
    total = segment.size * (count if isinstance(count, int) else ops.maximum(ops.as_index(count), ops.as_index(0)))
    lists = segment.gathered(total, lambda i: i % segment.length)
    known, has_repeats = total if isinstance(total, int) else None, not schemas.is_immutable(segment.element)
    return [segment.changed(lists=lists, length=ops.as_index(total), start=None, count=known, has_repeats=has_repeats)]


def _leaves(value: Any, segment: Segment) -> list[Value]:
    return flattening.flatten(snapshots.describe(value, next(clock)), segment.element)


def _replace(items: MutableSequence[Any], segment: Segment, gained: int = 0, **fields: Any) -> None:
    if gained:
        fields |= {"length": segment.length + gained, "count": None}
    Contents(items).set([segment.changed(**fields)])


def setitem(items: MutableSequence[Any], index: Any, value: Any) -> None:
    current().mutate(Contents(items))
    is_whole = isinstance(index, slice) and index.start is index.stop is index.step is None and type(value) is list
    if isinstance(index, slice) and has_segment(items) and not is_whole:
        raise segment_of(items).refusal()
    if _is_known(items, index):
        items[index] = value
        return
    message = "deque index out of range" if isinstance(items, deque) else "list assignment index out of range"
    is_long = len(items) > MOST_BRANCHES and (current().heuristics.is_elementwise or tabulating.is_table(items))
    if items and not (is_long or has_segment(items)):
        branches.select(
            checked_position(index, len(items), message), range(len(items)), lambda i: setitem(items, i, value)
        )
        return
    segment = segment_of(items, value)
    slot = segment.slot(checked_position(index, segment.size, message))
    _replace(items, segment, lists=stored(segment.lists, slot, _leaves(value, segment)))


def hand_over(items: MutableSequence[Any]) -> None:
    """Leave even the length to the program, so that code which works on the list is traced as loops, once."""
    if items:
        current().mutate(Contents(items))
        _replace(items, segment_of(items), count=None)


def _shifted(segment: Segment, lists: Sequence[Value], first: Value, count: Value, step: int) -> Sequence[Value]:
    """Fill so many positions, from `first` on and by `step`, each from the next."""

    def move(i: Value, state: Sequence[Value]) -> list[Value]:
        slot = segment.slot(first + i * step)
        return stored(state, slot, [ops.list_get(each, slot + step) for each in state])

    with setting(
        grad_enabled, any(each.requires_grad for each in lists)
    ):  # Moving a tensor between slots is not an op on it.
        return for_loop(count, lists, move) if lists else []


def pop(items: MutableSequence[Any], index: Any = -1) -> Any:
    current().mutate(Contents(items))
    is_deque = isinstance(items, deque)
    empty = "pop from an empty deque" if is_deque else "pop from empty list"
    if not items:
        raise IndexError(empty)
    if _is_known(items, index):
        held = list(items)
        item = held.pop(index)
        Contents(items).set(held)
        return item
    segment = segment_of(items)
    ops.require(segment.size > 0, IndexError, empty)
    is_end = type(index) is int and index in (0, -1)
    position = checked_position(index, segment.length, "pop index out of range")
    item = segment.item(position)
    if not is_end:
        _replace(items, segment, -1, lists=_shifted(segment, segment.lists, position, segment.length - position - 1, 1))
    elif index == -1:
        _replace(items, segment, -1)
    else:
        start, left = segment.slot(ops.as_index(1)), segment.length - 1
        start, *lists = cond(
            start > left * 2 + _SLACK,
            lambda: [ops.as_index(0), *segment.gathered(left, lambda i: i + 1)],
            lambda: [start, *segment.lists],
        )
        _replace(items, segment, -1, lists=lists, start=start)
    return item


def insert(items: MutableSequence[Any], index: Any, value: Any) -> None:
    """It pays no heed to a deque's `maxlen`."""
    current().mutate(Contents(items))
    if not has_segment(items) and not (items and is_traced(index)):
        held = list(items)
        held.insert(0 if is_traced(index) else index, value)
        Contents(items).set(held)
        return
    segment = segment_of(items, value)
    leaves, end = _leaves(value, segment), segment.length
    if type(index) is int and index == 0:
        start, *moved = _with_room_in_front(segment, leaves)
        _replace(items, segment, 1, lists=stored(moved, start - 1, leaves), start=start - 1)
        return
    position = ops.as_index(slice_bounds(slice(index, None), end)[0])
    lists = _shifted(segment, stored(segment.lists, segment.slot(end), leaves), end, end - position, -1)
    _replace(items, segment, 1, lists=stored(lists, segment.slot(position), leaves))


def _with_room_in_front(segment: Segment, filler: Sequence[Value]) -> Sequence[Value]:
    """Its start, which is not 0, and its lists. Room is made for as many items as there are, so seldom."""

    def moved_up() -> list[Value]:
        room = segment.length + 1
        lists = segment.gathered(0, lambda i: i)
        with setting(grad_enabled, any(each.requires_grad for each in (*segment.lists, *filler))):
            lists = for_loop(room, lists, lambda i, state: stored(state, i, filler))
            lists = for_loop(segment.length, lists, lambda i, state: stored(state, room + i, segment.leaves(i)))
        return [room, *lists]

    start = segment.slot(ops.as_index(0))
    return cond(start > 0, lambda: [start, *segment.lists], moved_up)


def append(items: MutableSequence[Any], value: Any) -> None:
    """At once into the segment, if there is one: a deque with a `maxlen` would count that as an item."""
    current().mutate(Contents(items))
    parts = [*items, value]
    Contents(items).set([segment_of(parts)] if has_segment(items) else parts)


def delitem(items: MutableSequence[Any], index: Position | slice) -> None:
    if not isinstance(index, slice):
        pop(items, index)
        return
    current().mutate(Contents(items))
    segment = segment_of(items)
    if index.step is not None:
        raise segment.refusal()
    start, count, _ = slice_bounds(index, segment.length)
    end = Number(ops.as_index(start) + count)
    items[:] = _slice(segment, slice(Number(ops.as_index(start)))) + _slice(segment, slice(end, None))
