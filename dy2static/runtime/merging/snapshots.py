"""The schema of a value as it is now, and the schema that covers what two paths left in one location."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from dy2static.ir import types
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError, user_location

from ...core.box import Box
from ...core.number import Number, number_dtype
from ...core.structures import Size
from ..objects.journal import Attribute, Contents, Location
from ..objects.kinds import attribute_names, is_python_class
from ..objects.values import Choice, Deferred, Poison
from ..trace import Trace, current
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
    keeps_identity,
    opened,
    widest_position,
)

_MOST_ALTERNATIVES = 8
_DEEPEST = 12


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
        is_old = trace.journal.birth(value) < start and not isinstance(value, (tuple, slice, Deferred))
    return Invariant(value, inside) if is_old or inside is None else inside


def of_location(location: Location, start: int) -> Schema:
    value = location.visible()
    if isinstance(location, Contents):
        if isinstance(value, set):
            return Invariant(frozenset(value))
        current().journal.note_birth(value)
    return describe(value, start)


def _open(trace: Trace, value: Any, start: int, depth: int) -> Schema | None:
    def each(items: Any) -> list[Schema]:
        return [describe(item, start, depth + 1) for item in items]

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
        return TensorLeaf(leaf.tensor_type.with_shape(leaf.shape), leaf.requires_grad, box_type, leaf, origins, is_view)
    if id(value) in trace.aliases.stale:
        return Poisoned(trace.aliases.stale[id(value)][1])
    if isinstance(value, Choice):
        return Union(each(value.alternatives), value.tag, value.is_widened)
    if isinstance(value, Deferred):
        return Struct(Deferred, (value.function, value.kind), each(value.arguments))
    if isinstance(value, tuple) and (type(value) is tuple or hasattr(value, "_fields")):
        return Struct(type(value), (), each(value))
    if type(value) is slice:
        return Struct(slice, (), each([value.start, value.stop, value.step]))
    if id(value) in trace.guards.unopened:
        return None
    if type(value) is dict:
        return Struct(dict, tuple(value), each(value.values()), (value,))
    if type(value) in (list, Size):
        if not any(isinstance(item, Segment) for item in value):
            return Struct(type(value), (), each(value), (value,))
        parts = [item if isinstance(item, Segment) else each([item])[0] for item in value]
        return as_dynamic_list(parts, (value,), "A list", start)
    if _is_record(trace, value):
        locations = [Attribute(value, name) for name in attribute_names(value)]
        for location in locations:
            trace.observe(location)
        return Struct(
            type(value),
            tuple(location.key for location in locations),
            each(location.get() for location in locations),
            (value,),
        )
    return None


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


def as_dynamic_list(parts: Sequence[Schema | Segment], origins: Origins, label: str, start: int = 0) -> Schema:
    element: Schema = NOTHING
    for part in parts:
        if id(part) in (stale := current().aliases.stale):
            return Poisoned(stale[id(part)][1])
        element = join(element, _seen_from(part.element, start) if isinstance(part, Segment) else part, label)
    items = distinct(*((part,) if isinstance(part, Segment) else all_origins(part) for part in parts))
    return element if isinstance(element, Poisoned) else DynamicList(element, parts, origins, items)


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
    if len(alternatives) > _MOST_ALTERNATIVES:
        return poisoned(label, f"takes more than {_MOST_ALTERNATIVES} kinds of value")
    if len(alternatives) == 1:
        return alternatives[0]
    if (position := widest_position(alternatives)) is not None:
        numbers = [each for each in map(opened, alternatives) if isinstance(each, Leaf)]
        is_tracked = any(each.requires_grad for each in numbers)
        alternatives[position] = dataclasses.replace(numbers[position], requires_grad=is_tracked)
    return Union(alternatives)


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
        return TensorLeaf(
            joined, a.requires_grad or b.requires_grad, box_type, origins=origins, is_view=a.is_view or b.is_view
        )
    if (
        isinstance(a, Struct)
        and isinstance(b, Struct)
        and (a.kind, a.keys, len(a.children)) == (b.kind, b.keys, len(b.children))
    ):
        children = [join(x, y, label) for x, y in zip(a.children, b.children, strict=True)]
        return Struct(a.kind, a.keys, children, distinct(a.origins, b.origins))
    a, b = (
        as_dynamic_list(x.children, x.origins, label) if isinstance(x, Struct) and x.kind is list else x for x in (a, b)
    )
    if isinstance(a, DynamicList) and isinstance(b, DynamicList):
        element = join(a.element, b.element, label)
        origins = distinct(a.origins, b.origins), distinct(a.item_origins, b.item_origins)
        return element if isinstance(element, Poisoned) else DynamicList(element, [], *origins)
    return None
