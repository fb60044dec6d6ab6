"""The schema of a value as it is now, and the schema that covers what two paths left in one location."""

from __future__ import annotations

import dataclasses
import functools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from dy2static.ir import types
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError, user_location

from ...core.box import Box
from ...core.number import Number, number_dtype
from ...core.speculation import CONTAINERS_BY_VALUE
from ...core.structures import Size, is_plain_tuple
from ..objects.journal import Attribute, Contents, Location, plain_copy
from ..objects.kinds import attribute_names, is_python_class
from ..objects.values import Choice, Deferred, OptionalEntry, Poison, Row
from ..trace import Trace, current
from . import entries, lineage
from .routes import Route
from .schemas import (
    NOTHING,
    DynamicList,
    Invariant,
    Leaf,
    NumberLeaf,
    Origins,
    Poisoned,
    Schema,
    Segment,
    Struct,
    TensorLeaf,
    Union,
    all_origins,
    distinct,
    is_immutable,
    is_row,
    keeps_identity,
    opened,
    widest_position,
)

_MOST_ALTERNATIVES = 8
_DEEPEST = 12
_WIDEST_RECORD = 8  # A longer list of numbers, inside another, is stored as a list rather than item by item.


def describe(value: Any, start: int, depth: int = 0) -> Schema:
    """A snapshot of `value`. Objects older than `start` exist on every path."""
    trace = current()
    if isinstance(value, Poison):
        return Poisoned(value)
    if id(value) in trace.aliases.stale and trace.journal.birth(value) > start:
        return Poisoned(trace.aliases.stale[id(value)][1])
    inside = _open(trace, value, start, depth) if depth < _DEEPEST else None
    if isinstance(value, (Number, Value, Choice)):
        leaf: Any = value if isinstance(value, Value) else value.value if isinstance(value, Number) else value.tag
        is_old = leaf.scope is None or trace.block_starts.get(leaf.scope, trace.start) < start
    else:
        is_old = trace.journal.birth(value) < start and not isinstance(value, (tuple, slice, Deferred, OptionalEntry))
    return Invariant(value, inside) if is_old or inside is None else inside


def describe_all(values: Iterable[Any], start: int, depth: int = 0) -> list[Schema]:
    """An object that comes again, as in `[0] * n`, is looked at once."""
    held = list(values)
    found = {id(each): describe(each, start, depth) for each in distinct(held)}
    return [found[id(each)] for each in held]


def parts_of(items: Sequence[Any], start: int, depth: int = 0) -> list[Schema | Segment]:
    singles = iter(describe_all((item for item in items if not isinstance(item, Segment)), start, depth))
    return [item if isinstance(item, Segment) else next(singles) for item in items]


def of_location(location: Location, start: int) -> Schema:
    value = location.visible()
    if isinstance(location, Contents):
        if isinstance(value, set):
            return Invariant(frozenset(value))
        current().journal.note_birth(value)
    return describe(value, start)


def _open(trace: Trace, value: Any, start: int, depth: int) -> Schema | None:
    def each(items: Any) -> list[Schema]:
        return describe_all(items, start, depth + 1)

    if (dtype := number_dtype(value)) is not None:
        is_tracked = isinstance(value, Number) and value.value.requires_grad
        return NumberLeaf(dtype, value, is_tracked) if type(value) is not int or -(2**63) <= value < 2**63 else None
    for front in trace.fronts.values():
        value = front.lift(value)
    if keeps_identity(value) and value._root is not None and value._root._born < start:
        route, numbers = Route.to(value)
        return Struct(Route, (route,), each(numbers))
    if isinstance(value, (Box, Value)):
        try:
            leaf = value._read() if isinstance(value, Box) else value
        except ConversionError as error:
            return Poisoned(Poison(error))
        box_type = value._box_type() if isinstance(value, Box) else None
        origins = (value._storage(),) if isinstance(value, Box) and not value._is_scalar else ()
        is_view = any(each is not value for each in origins)
        found = TensorLeaf(
            leaf.tensor_type.with_shape(leaf.shape), leaf.requires_grad, box_type, leaf, origins, is_view
        )
        if isinstance(value, Box):
            found.lineage, found.box = lineage.type_of(value), value
        return found
    if id(value) in trace.aliases.stale:
        return Poisoned(trace.aliases.stale[id(value)][1])
    if isinstance(value, Choice):
        return Union(each(value.alternatives), value.tag, value.is_widened)
    if isinstance(value, Deferred):
        return Struct(Deferred, (value.function, value.kind), each(value.arguments))
    if is_plain_tuple(type(value)):
        return Struct(type(value), (), each(value))
    if type(value) is slice:
        return Struct(slice, (), each([value.start, value.stop, value.step]))
    if isinstance(value, OptionalEntry):
        return Struct(OptionalEntry, (), each([value.is_present, value.rank, value.value]))
    if id(value) in trace.guards.unopened:
        return None
    if type(value) is dict:
        return Struct(dict, tuple(value), each(value.values()), (value,))
    if type(value) in (list, Size, deque):
        whole = Struct(type(value), (value.maxlen,) if type(value) is deque else (), [], (value,))
        if Segment not in map(type, value):
            return dataclasses.replace(whole, children=each(value))
        return _like(whole, as_dynamic_list(parts_of(value, start, depth + 1), (value,), "A list", start))
    if isinstance(value, Row):
        if trace.journal.birth(_root(value)) > start:
            return poisoned("A list", "is one of the items of a new list", "Copy it with `list`.")
        return Struct(Row, (), each([value.parent, value.position]), (value,))
    if _is_record(trace, value):
        locations = [Attribute(value, name) for name in attribute_names(value)]
        for location in locations:
            trace.observe(location)
        keys, children = [location.key for location in locations], [location.get() for location in locations]
        if isinstance(value, dict):  # Its items are then one more attribute.
            trace.journal.note_birth(items := plain_copy(value))
            keys, children = [*keys, Contents], [*children, items]
        return Struct(type(value), tuple(keys), each(children), (value,))
    return None


def _root(row: Row) -> Sequence[Any]:
    return _root(row.parent) if isinstance(row.parent, Row) else row.parent


def _like(whole: Struct, schema: Schema) -> Schema:
    if whole.kind is deque and isinstance(schema, DynamicList):
        schema.kind, schema.keys = whole.kind, whole.keys
    return schema


def _is_record(trace: Trace, value: Any) -> bool:
    """Whether the object is nothing but its attributes, so that a copy can stand for it."""
    kind = type(value)
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind):
        return True
    return trace.journal.birth(value) > trace.start and all(map(is_python_class, kind.__mro__[:-1]))


def _seen_from(schema: Schema, start: int) -> Schema:
    """What all the items of a segment have in common may be younger than `start`, and must then be carried too."""
    if isinstance(schema, Invariant):
        return describe(schema.value, start)
    if isinstance(schema, Struct):
        return dataclasses.replace(schema, children=[_seen_from(child, start) for child in schema.children])
    if isinstance(schema, DynamicList):
        return dataclasses.replace(schema, element=_seen_from(schema.element, start))
    if isinstance(schema, Union):
        return functools.reduce(
            lambda a, b: join(a, b, "An item of a list"), (_seen_from(each, start) for each in schema.alternatives)
        )
    return schema


def as_dynamic_list(
    parts: Sequence[Schema | Segment], origins: Origins, label: str, start: int = 0, element: Schema = NOTHING
) -> Schema:
    """A snapshot of the list with those parts. The schema of its items also covers `element`."""
    unique = distinct(parts)
    if element == NOTHING and (row := _first_of_many_rows(unique)) is not None:
        element = row if current().is_detached else by_value(row)
    for part in unique:
        if id(part) in (stale := current().aliases.stale):
            return Poisoned(stale[id(part)][1])
        element = join(element, _seen_from(part.element, start) if isinstance(part, Segment) else part, label)
        if isinstance(element, Struct) and len(element.children) > _WIDEST_RECORD and not current().is_detached:
            element = by_value(element)
    if isinstance(element, Poisoned):
        return element
    items = distinct(*((part,) if isinstance(part, Segment) else all_origins(part) for part in unique))
    counts = [part.count if isinstance(part, Segment) else 1 for part in parts]
    return DynamicList(
        element,
        parts,
        origins,
        items,
        count=None if None in counts else sum(count or 0 for count in counts),
        is_shifted=bool(parts) and isinstance(parts[0], Segment) and parts[0].start is not None,
        has_repeats=not is_immutable(element) and has_repeats(parts),
    )


def _first_of_many_rows(parts: Sequence[Schema | Segment]) -> Schema | None:
    """If the lists among them cannot all keep their identities, as alternatives."""
    rows = [part for part in parts if not isinstance(part, Segment) and is_row(opened(part))]
    keeps_all = len(rows) <= _MOST_ALTERNATIVES and all(isinstance(row, Invariant) for row in rows)
    return None if keeps_all or len(rows) == 1 else opened(rows[0])


def by_value(row: Schema) -> Schema:
    """What makes the rows of a table join by value, where lists that outlive a merge would each be an alternative."""
    if not (isinstance(row := opened(row), Struct) and row.kind is list and row.children):
        return row
    parts = [opened(child) for child in distinct(row.children)]
    if all(map(is_row, parts)):
        return as_dynamic_list(row.children, row.origins, "A list", element=by_value(parts[0]))
    is_vector = len(row.children) > 3 and all(isinstance(each, (Leaf, Union)) and is_immutable(each) for each in parts)
    return as_dynamic_list(row.children, row.origins, "A list") if is_vector else row


def has_repeats(parts: Iterable[Schema | Segment]) -> bool:
    """Whether one list may be in them twice."""
    seen: set[int] = set()
    for group in (group for part in parts for group in _lists_in(part)):
        if group is None or not seen.isdisjoint(group):
            return True
        seen |= group
    return False


def _lists_in(part: Schema | Segment) -> Iterator[set[int] | None]:
    """For each place in it, the identities of the lists that may be there. None stands for a repeat."""

    def lists_among(origins: Sequence[Any]) -> set[int]:
        found = (current().aliases.origins(each) for each in origins)
        return {key for group in found for key, each in group.items() if isinstance(each, (list, deque))}

    if isinstance(part, Segment):
        yield None if part.has_repeats else lists_among([part])
    elif isinstance(part := opened(part), Union):
        yield lists_among(all_origins(part))
    elif isinstance(part, DynamicList):
        yield None if part.has_repeats else lists_among([*part.origins, *part.item_origins])
    elif isinstance(part, Struct):
        yield lists_among(part.origins)
        for child in part.children if not all(map(is_immutable, distinct(part.children))) else ():
            yield from _lists_in(child)


def poisoned(label: str, problem: str, fix: str = "Give it the same kind of value on every path.") -> Poisoned:
    at = user_location()
    error = ConversionError(f"{label} {problem}, depending on the tensor condition at line {at and at.line}.", fix=fix)
    return Poisoned(Poison(error))


def join(a: Schema, b: Schema, label: str) -> Schema:
    if a == NOTHING or isinstance(b, Poisoned):
        return b
    if b == NOTHING or isinstance(a, Poisoned):
        return a
    if (merged := merge(a, b, label)) is not None:
        return merged
    alternatives: list[Schema] = []
    for side in (a, b):
        for more in inside.alternatives if isinstance(inside := opened(side), Union) else [side]:
            for i, known in enumerate(alternatives):
                if (merged := merge(known, more, label)) is not None:
                    alternatives[i] = merged
                    break
            else:
                alternatives.append(more)
    # There are only so many objects outside, so a loop that chooses among them settles.
    if sum(not _is_outside_object(each) for each in alternatives) > _MOST_ALTERNATIVES:
        return poisoned(label, f"takes more than {_MOST_ALTERNATIVES} kinds of value")
    if len(alternatives) == 1:
        return alternatives[0]
    if (position := widest_position(alternatives)) is not None:
        numbers = [each for each in map(opened, alternatives) if isinstance(each, Leaf)]
        is_tracked = any(each.requires_grad for each in numbers)
        alternatives[position] = dataclasses.replace(numbers[position], requires_grad=is_tracked)
    return Union(alternatives)


def _is_outside_object(schema: Schema) -> bool:
    return isinstance(schema, Invariant) and callable(schema.value) and current().is_outside(schema.value)


def _is_lasting_container(schema: Schema) -> bool:
    inside = schema.opened if isinstance(schema, Invariant) else None
    return isinstance(inside, (Struct, DynamicList)) and bool(inside.origins)


def merge(a: Schema, b: Schema, label: str) -> Schema | None:
    """The one schema that covers both, or None if they must stay alternatives."""
    if isinstance(a, Invariant) and isinstance(b, Invariant):
        if a == b:
            return Invariant(a.value, a.opened and b.opened and join(a.opened, b.opened, label))
        if isinstance(a.opened, (Struct, DynamicList)) and not keeps_identity(a.value):
            return None  # Two objects that both outlive the branch keep their identities.
    if any(
        isinstance(side, Invariant) and isinstance(side.opened, TensorLeaf) and keeps_identity(side.value)
        for side in (a, b)
    ):
        return None
    if any(map(_is_lasting_container, (a, b))) and not current().guards.speculates(CONTAINERS_BY_VALUE):
        return None
    a, b = opened(a), opened(b)
    if isinstance(a, Poisoned) or isinstance(b, Poisoned):
        return a if isinstance(a, Poisoned) else b
    if isinstance(a, NumberLeaf) and isinstance(b, NumberLeaf):
        return NumberLeaf(a.dtype, requires_grad=a.requires_grad or b.requires_grad) if a.dtype == b.dtype else None
    if isinstance(a, TensorLeaf) and isinstance(b, TensorLeaf):
        if not types.compatible(a.type, b.type, lambda x, y: True):
            return None
        box_type = a.box_type and b.box_type and a.box_type.joined(b.box_type)
        if box_type is None and (a.box_type or b.box_type):
            return None
        joined, origins = types.innermost(types.join(a.type, b.type)), distinct(a.origins, b.origins)
        is_tracked, is_view = a.requires_grad or b.requires_grad, a.is_view or b.is_view
        either = a.lineage and b.lineage and types.innermost(types.join(a.lineage, b.lineage))
        return TensorLeaf(joined, is_tracked, box_type, origins=origins, is_view=is_view, lineage=either)
    if isinstance(a, Struct) and isinstance(b, Struct) and (entries.is_optional(a) or entries.is_optional(b)):
        a, b = entries.aligned(a, b)
    if (
        isinstance(a, Struct)
        and isinstance(b, Struct)
        and (a.kind, a.keys, len(a.children)) == (b.kind, b.keys, len(b.children))
    ):
        pairs = {(id(x), id(y)): (x, y) for x, y in zip(a.children, b.children, strict=True)}
        joins = {key: join(x, y, label) for key, (x, y) in pairs.items()}
        children = [joins[id(x), id(y)] for x, y in zip(a.children, b.children, strict=True)]
        return Struct(a.kind, a.keys, children, distinct(a.origins, b.origins))
    if not (isinstance(a, (Struct, DynamicList)) and isinstance(b, (Struct, DynamicList))):
        return None
    if a.kind not in (list, deque) or (a.kind, a.keys) != (b.kind, b.keys):
        return None
    dynamic = _as_dynamic(b, a, label)
    a, b = _as_dynamic(a, dynamic, label), dynamic
    if not (isinstance(a, DynamicList) and isinstance(b, DynamicList)):
        return None
    if isinstance(element := join(a.element, b.element, label), Poisoned):
        return element
    return DynamicList(
        element,
        [],
        distinct(a.origins, b.origins),
        distinct(a.item_origins, b.item_origins),
        a.kind,
        a.keys,
        a.count if a.count == b.count else None,
        a.is_shifted or b.is_shifted,
        a.has_repeats or b.has_repeats,
    )


def _as_dynamic(schema: Struct | DynamicList, other: Schema, label: str) -> Schema:
    """If the other holds lists by value, so must this one."""
    if isinstance(schema, DynamicList):
        return schema
    element = other.element if isinstance(other, DynamicList) else NOTHING
    return _like(schema, as_dynamic_list(schema.children, schema.origins, label, element=element))
