"""Moving the items of a Python list into the program, where a traced position can find one without a branch."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...core.box import Box, clock, is_in_scope
from ...core.number import Number
from ...core.speculation import TABULATE
from ...core.structures import same_members
from ..evaluation import usable
from ..merging import flattening, schemas, snapshots
from ..merging.schemas import NOTHING, DynamicList, Schema, Segment
from ..objects.values import Choice, Row
from ..trace import current

MOST_BRANCHES = 16
_ATOMS = {bool, int, float, str, type(None), Number}
_BEGIN = "["
_NESTED = (list, tuple, deque)


def has_segment(items: Any) -> bool:
    return isinstance(items, _NESTED) and Segment in map(type, items)


def segment_of(items: Sequence[Any], *more: Any) -> Segment:
    """All the items as one segment, whose schema could also hold `more`."""
    if len(items) == 1 and isinstance(items[0], Segment) and not more:
        segment: Segment = usable(items[0])
        return segment
    schema = _described(items, more)
    if isinstance(schema, schemas.Poisoned):
        raise schema.reason.refusal()
    return _built(schema)


def _described(items: Sequence[Any], more: Sequence[Any] = ()) -> Schema:
    start = next(clock)
    parts = snapshots.parts_of([*items, *more], start)
    element: Schema = NOTHING
    if len(items) > 1 and all(type(item) is list for item in items) and _is_large(items):
        element = snapshots.by_value(snapshots.describe(items[0], start))
    schema = snapshots.as_dynamic_list(parts, (), "A list", start, element)
    if isinstance(schema, DynamicList) and more:
        schema.parts, schema.count = parts[: len(items)], schema.count and schema.count - len(more)
    return schema


def _built(schema: Schema) -> Segment:
    segment: Segment = schemas.rebuild(schema, iter(flattening.flatten(schema, schema)), "A list")[0]
    return segment


def _members(items: Sequence[Any], depth: int = 4) -> Iterator[Any]:
    """All that is in it, at any depth, and where each list begins."""
    yield _BEGIN
    yield from items
    if depth and not set(map(type, items)) <= _ATOMS:
        for item in items:
            if isinstance(item, (*_NESTED, Choice)):
                yield from _members(item.alternatives if isinstance(item, Choice) else item, depth - 1)


def _is_large(items: Sequence[Any]) -> bool:
    """Whether a branch for each item, and for each of its own, would take too long to compile."""
    if len(items) > MOST_BRANCHES:
        return True
    rows = [item for item in items if type(item) is list]
    return len(rows) > 2 and (sum(map(len, rows)) > MOST_BRANCHES or any(map(has_segment, rows)))


def _is_data(value: object) -> bool:
    """Whether a copy will do. A tensor from outside, such as a parameter, is more than its elements."""
    if isinstance(value, Box):
        return value._is_routable or not current().is_outside(value)
    return type(value) in _ATOMS or isinstance(value, (*_NESTED, Choice, Segment, np.generic))


def is_table(items: Sequence[Any]) -> bool:
    """Whether it is a long list of data."""
    return _is_large(items) and all(map(_is_data, schemas.distinct(list(_members(items)))))


def to_read(items: Sequence[Any]) -> Segment | None:
    """As `segment_of`, but made outside the loops that read it, and once. None if the items are too unlike."""
    if len(items) == 1:
        return segment_of(items)
    trace, members = current(), list(_members(items))
    entry: tuple[Sequence[object], Segment | None] = trace.tables.get(id(items), ((), None))
    seen, earlier = entry
    is_usable = earlier is None or (is_in_scope(earlier.length) and id(earlier) not in trace.aliases.stale)
    if is_usable and same_members(seen, members):
        return earlier
    schema = _described(items)
    segment = trace.hoisted(lambda: _built(schema)) if isinstance(schema, DynamicList) else None
    if all(each._is_scalar if isinstance(each, Box) else _is_data(each) for each in members):
        trace.tables[id(items)] = members, segment
    return segment


def as_table(items: Sequence[Any]) -> Segment | None:
    """`to_read` of a long list of data, unless that has been blamed for a refusal."""
    trace = current()
    segment = to_read(items) if trace.policy.allows(TABULATE) and is_table(items) else None
    return segment if segment is not None and trace.guards.speculates(TABULATE) else None


def is_uniform(items: Sequence[Any]) -> bool:
    """Whether it is one object, again and again."""
    return len(set(map(id, items))) == 1 and not has_segment(items)


def suits_loop(items: object) -> bool:
    """Whether a loop of the program should take its items, rather than have a copy of the body for each."""
    if not isinstance(items, _NESTED):
        return isinstance(items, Row)
    if has_segment(items) or (len(items) > 1 and is_uniform(items)):
        return True
    return as_table(items) is not None
