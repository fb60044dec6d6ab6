"""Python lists and tuples under traced indices, and lists whose length depends on a tensor.

Such a list is still the user's own object, so aliases keep working: it holds a `Segment` in place of
the items that only the program can count.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Size, Value, grad_enabled, setting
from dy2static.ir.types import ListType

from ...core.box import Box, clock
from ...core.indexing import as_size, slice_bounds
from ...core.number import DTYPE_OF, Number
from ..evaluation import usable
from ..merging import flattening, schemas, snapshots
from ..merging.schemas import Schema, Segment
from ..objects.journal import Contents
from ..objects.values import is_traced
from ..trace import current
from . import branches

_MOST_BRANCHES = 16


def has_segment(items: Any) -> bool:
    return isinstance(items, (list, tuple)) and Segment in map(type, items)


def length(items: Sequence[Any]) -> Any:
    segments = [item for item in usable(items) if isinstance(item, Segment)] if has_segment(items) else []
    total: Size = len(usable(items)) - len(segments)
    for segment in segments:
        total = segment.length if isinstance(total, int) and total == 0 else total + segment.length
    return Number(total) if isinstance(total, Value) else total


def _new_segment(element: Schema, lists: Sequence[Value], count: Value, origins: Sequence[Any]) -> Segment:
    trace, segment = current(), Segment(element, lists, count)
    trace.journal.note_birth(segment)
    trace.aliases.link(segment, origins)
    return segment


def as_segment(items: Sequence[Any], *more: Any) -> Segment:
    """All the items as one segment, whose schema could also hold `more`."""
    if len(items) == 1 and isinstance(items[0], Segment) and not more:
        segment: Segment = usable(items[0])
        return segment
    start = next(clock)
    parts = [item if isinstance(item, Segment) else snapshots.describe(item, start) for item in (*items, *more)]
    schema = snapshots.as_dynamic_list(parts, (), "A list", start)
    if isinstance(schema, schemas.Poisoned):
        raise schema.reason.refusal()
    assert isinstance(schema, schemas.DynamicList)
    schema.parts = parts[: len(items)]
    count, *lists = flattening.flatten(schema, schema)
    return _new_segment(schema.element, lists, count, schema.item_origins)


def checked_position(index: Any, count: Size, message: str) -> Value:
    position = ops.as_index(as_size(index, "a list index"))
    ops.require((position < count) & (position >= -count), IndexError, message)
    return ops.where(position < 0, position + count, position)


def _is_known(items: Sequence[Any], index: Any) -> bool:
    """Whether the item can be found without knowing how long the segments are."""
    if isinstance(index, (Number, Box)):
        return False
    return not isinstance(index, int) or not has_segment(items[: index + 1] if index >= 0 else items[index:])


def _is_long(items: Sequence[Any]) -> bool:
    """To an element loop so long a list is a table, and a branch for each item would take too long to compile."""
    return len(items) > _MOST_BRANCHES and current().heuristics.is_elementwise


def getitem(items: Sequence[Any], index: Any) -> Any:
    usable(items)
    if isinstance(index, slice):
        if has_segment(items) or is_traced([index.start, index.stop, index.step]):
            return _slice(as_segment(items), index)
        return items[index]
    if _is_known(items, index):
        return items[index]
    message = f"{type(items).__name__} index out of range"
    if not items:
        raise IndexError(message)
    if (
        _is_long(items)
        and len(kinds := set(map(type, items))) == 1
        and kinds <= {int, float}
        and max(map(abs, items)) < 2**63
    ):
        table = ops.constant(array=np.array(items, DTYPE_OF[kinds.pop()]))
        return Number(ops.reshape(ops.narrow(table, 0, checked_position(index, len(items), message), 1), []))
    if has_segment(items):
        segment = as_segment(items)
        return segment.item(checked_position(index, segment.length, message))
    return branches.select(checked_position(index, len(items), message), items, lambda item: item)


def _slice(segment: Segment, part: slice) -> list[Any]:
    start, count, step = slice_bounds(part, segment.length)
    sources = segment.lists

    def copy(i: Value, lists: Sequence[Value]) -> list[Value]:
        return [
            ops.list_set(each, i, ops.list_get(source, i * step + start))
            for each, source in zip(lists, sources, strict=True)
        ]

    empty = [ops.list_new(element=each.type.element) for each in sources if isinstance(each.type, ListType)]
    with setting(grad_enabled, True):  # Moving a tensor between lists is not an op on it.
        lists = sources if part.start is None and step == 1 else for_loop(ops.as_index(count), empty, copy)
    return [_new_segment(segment.element, lists, ops.as_index(count), [segment])]


def setitem(items: list[Any], index: Any, value: Any) -> None:
    current().mutate(Contents(items))
    if isinstance(index, slice) and has_segment(items):
        raise as_segment(items).refusal()
    if _is_known(items, index):
        items[index] = value
        return
    message = "list assignment index out of range"
    if not has_segment(items) and items and not _is_long(items):
        branches.select(
            checked_position(index, len(items), message), range(len(items)), lambda i: setitem(items, i, value)
        )
        return
    segment = as_segment(items, value)
    position = checked_position(index, segment.length, message)
    leaves = flattening.flatten(snapshots.describe(value, next(clock)), segment.element)
    with setting(grad_enabled, True):
        lists = [ops.list_set(each, position, leaf) for each, leaf in zip(segment.lists, leaves, strict=True)]
    items[:] = [_new_segment(segment.element, lists, segment.length, [segment])]


def pop(items: list[Any], index: Any = -1) -> Any:
    current().mutate(Contents(items))
    if _is_known(items, index):
        return items.pop(index)
    segment = as_segment(items)
    ops.require(segment.length > 0, IndexError, "pop from empty list")
    position = Number(checked_position(index, segment.length, "pop index out of range"))
    is_last = type(index) is int and index == -1
    items[:] = _slice(segment, slice(position)) + (
        [] if is_last else _slice(segment, slice(Number(position.value + 1), None))
    )
    return segment.item(position.value)


def delitem(items: list[Any], index: Any) -> None:
    if not isinstance(index, slice):
        pop(items, index)
        return
    current().mutate(Contents(items))
    segment = as_segment(items)
    if index.step is not None:
        raise segment.refusal()
    start, count, _ = slice_bounds(index, segment.length)
    end = Number(ops.as_index(start) + count)
    items[:] = _slice(segment, slice(Number(ops.as_index(start)))) + _slice(segment, slice(end, None))
