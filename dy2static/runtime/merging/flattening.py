"""From a snapshot to the IR values that hold it in a wider schema."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

from dy2static.ir import ops
from dy2static.ir.builder import cond, for_loop
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.types import INDEX, ListType, Type

from ...core.box import clock
from ...core.number import number_value
from ..objects.kinds import is_constant
from ..objects.values import MISSING
from ..trace import current
from . import entries, lineage, tables
from .routes import Route
from .schemas import (
    NOTHING,
    DynamicList,
    Invariant,
    Leaf,
    NumberLeaf,
    Poisoned,
    Schema,
    Segment,
    Struct,
    TensorLeaf,
    Union,
    leaf_types,
    opened,
    stored,
)
from .snapshots import describe, merge

_MOST_APPENDS = 8  # More constants than this are read from an array, in a loop.


def _placeholders(schema: Schema) -> list[Value]:
    return [ops.placeholder(type_) for type_, _ in leaf_types(schema)]


def flatten(snapshot: Schema, schema: Schema) -> list[Value]:
    """The IR values that hold `snapshot` in `schema`, which covers it."""
    if isinstance(schema, (Invariant, Poisoned)):
        return []
    if snapshot == NOTHING:
        return _placeholders(schema)
    source = opened(snapshot)
    if isinstance(source, Union):
        if isinstance(schema, Union) and (leaves := _flatten_number(snapshot, schema)) is not None:
            return leaves
        return _flatten_choice(source.tag, list(enumerate(source.alternatives)), schema)
    snapshot = _untracked(snapshot) if isinstance(schema, Union) or isinstance(source, Leaf) else snapshot
    options = schema.alternatives if isinstance(schema, Union) else [schema]
    is_box = isinstance(source, TensorLeaf) or (isinstance(source, Struct) and source.kind is Route)
    if is_box and not any(merge(each, snapshot, "") == each for each in options):
        snapshot = source = _by_value(source)
    if isinstance(schema, Union):
        if (leaves := _flatten_number(snapshot, schema)) is not None:
            return leaves
        chosen = next(i for i, each in enumerate(schema.alternatives) if merge(each, snapshot, "") == each)
        parts = [
            flatten(snapshot, each) if i == chosen else _placeholders(each)
            for i, each in enumerate(schema.alternatives)
        ]
        return [ops.as_index(chosen), *(leaf for part in parts for leaf in part)]
    if isinstance(source, NumberLeaf):
        return [number_value(source.value, source.dtype)]
    if isinstance(source, TensorLeaf):
        return [_unshared_var(source), *([lineage.of(source.box)] if source.lineage else [])]
    if isinstance(schema, Struct) and isinstance(source, Struct):
        source = entries.with_keys(source, schema.keys) if entries.is_optional(schema) else source
        return [
            leaf
            for child, wanted in zip(source.children, schema.children, strict=True)
            for leaf in flatten(child, wanted)
        ]
    assert isinstance(schema, DynamicList) and isinstance(source, (Struct, DynamicList))
    return _flatten_list(source.children if isinstance(source, Struct) else source.parts, schema)


def picked(tag: Value, values: Sequence[Value]) -> Value:
    """`values[tag]`."""
    found = values[-1]
    for position, value in enumerate(values[:-1]):
        found = ops.select(tag.equals(position), value, found)
    return found


def converted(tag: Value, numbers: Sequence[Schema], wide: Schema) -> Value:
    """The number that `tag` picks, in the dtype of `wide`."""
    assert isinstance(wide, Leaf)
    dtype = wide.dtype if isinstance(wide, NumberLeaf) else wide.type.dtype
    with setting(grad_enabled, True):
        return picked(tag, [ops.cast(flatten(each, each)[0], dtype) for each in map(opened, numbers)])


def _flatten_number(snapshot: Schema, schema: Union) -> list[Value] | None:
    """Into a union of numbers. It takes no branch, so that a tag that nothing else reads is dead."""
    if (widest := schema.widest) is None:
        return None
    source = opened(snapshot)
    source = source if isinstance(source, Union) else Union([snapshot], ops.as_index(0))
    given = source.alternatives
    targets = [
        next((i for i, each in enumerate(schema.alternatives) if merge(each, _untracked(part), "") == each), -1)
        for part in given
    ]
    if -1 in targets or len(set(targets)) < len(targets):
        return None
    in_order = len(targets) > 1 and targets == list(range(len(targets)))
    leaves = [source.tag if in_order else picked(source.tag, list(map(ops.as_index, targets)))]
    for position, each in enumerate(schema.alternatives):
        if position == widest and not (source.is_widened and widest in targets):
            leaves.append(converted(source.tag, given, each))
        else:
            leaves += flatten(given[targets.index(position)], each) if position in targets else _placeholders(each)
    return leaves


def _untracked(snapshot: Schema) -> Schema:
    """An item that has been copied between lists claims a gradient, and repeats, that it may lack."""
    if isinstance(snapshot, Invariant) and isinstance(snapshot.opened, Leaf):
        return Invariant(snapshot.value, _untracked(snapshot.opened))
    if isinstance(snapshot, Struct) and snapshot.kind is not Route:
        return dataclasses.replace(snapshot, children=list(map(_untracked, snapshot.children)))
    if isinstance(snapshot, DynamicList):
        return dataclasses.replace(snapshot, element=_untracked(snapshot.element), has_repeats=False)
    return dataclasses.replace(snapshot, requires_grad=False) if isinstance(snapshot, Leaf) else snapshot


def _unshared_var(source: TensorLeaf) -> Value:
    """A copy may share its variable with an argument, and `provenance` must tell the two apart."""
    trace, var = current(), source.value
    is_shared = var in trace.maybe_outside or var in trace.guards.box_values.values()
    if not is_shared or any(map(trace.may_be_outside, source.origins)):
        return var
    with setting(grad_enabled, True):
        return ops.identity(var)


def _by_value(array: Schema) -> Schema:
    """An array that is older than an inner block may be new to the outer one, which then carries its elements."""
    if not isinstance(array, Struct):
        return array
    view = array.keys[0].followed([child.value for child in array.children])  # type: ignore[attr-defined]
    return describe(view, -2)


def _flatten_choice(tag: Value, alternatives: list[tuple[int, Schema]], schema: Schema) -> list[Value]:
    (number, first), *rest = alternatives
    if not rest:
        return flatten(first, schema)
    return list(cond(tag.equals(number), lambda: flatten(first, schema), lambda: _flatten_choice(tag, rest, schema)))


def _flatten_list(parts: Sequence[Schema | Segment], schema: DynamicList) -> list[Value]:
    element, now = schema.element, next(clock)
    wanted: list[Type] = [ListType(type_) for type_, _ in leaf_types(element)]
    first = parts[0] if parts else None
    if isinstance(first, Segment) and has_same_form(first.element, element):
        parts = parts[1:]
    elif (first := _table(parts, element)) is not None:
        parts = []
    else:
        first = Segment(element, [ops.list_new(element=type_) for type_, _ in leaf_types(element)], ops.as_index(0))

    def appended(state: Sequence[Value], item: Schema) -> list[Value]:
        length, *lists = state
        return [length + 1, *stored(lists, first.slot(length), flatten(item, element))]

    def extended(state: Sequence[Value], segment: Segment) -> Sequence[Value]:
        def step(i: Value, so_far: Sequence[Value]) -> list[Value]:
            return appended(so_far, describe(segment.item(i), now))

        return for_loop(segment.length, state, step, [INDEX, *wanted])

    state: Sequence[Value] = [first.length, *first.lists]
    with setting(grad_enabled, True):
        for is_plain, group in itertools.groupby(parts, lambda part: _constant(part) is not MISSING):
            run = list(group)
            for part in [table] if is_plain and (table := _table(run, element)) is not None else run:
                state = extended(state, part) if isinstance(part, Segment) else appended(state, part)
    start = [ops.as_index(0) if first.start is None else first.start] if schema.is_shifted else []
    return [state[0], *start, *state[1:]]


def _constant(part: Schema | Segment) -> object:
    """The number, or the lists and tuples of them, that a snapshot is of. Otherwise `MISSING`."""
    if isinstance(part, Segment):
        return MISSING
    if isinstance(part, Invariant) and is_constant(part.value):
        return part.value
    if isinstance(part := opened(part), Struct) and part.kind in (list, tuple):
        items = list(map(_constant, part.children))
        return MISSING if any(item is MISSING for item in items) else part.kind(items)
    return MISSING


def _table(parts: Sequence[Schema | Segment], element: Schema) -> Segment | None:
    """The parts as one segment, if they are many constants."""
    if len(parts) <= _MOST_APPENDS:
        return None
    values = list(itertools.takewhile(lambda value: value is not MISSING, map(_constant, parts)))
    try:
        arrays = tables.columns(values, element) if len(values) == len(parts) else None
    except tables.Misfit:
        return None
    if arrays is None:
        return None
    lists = tables.lists_from(element, [ops.constant(array=each) for each in arrays], len(parts))
    return Segment(element, lists, ops.as_index(len(parts)))


def has_same_form(a: Schema, b: Schema) -> bool:
    """Whether values of `a`, which `b` covers, are stored just as those of `b` are."""
    if isinstance(a, Leaf) and type(a) is type(b):
        return True
    if isinstance(a, Struct) and isinstance(b, Struct):
        is_alike = a.keys == b.keys and entries.is_optional(a) == entries.is_optional(b)
        return is_alike and all(map(has_same_form, a.children, b.children))
    if isinstance(a, DynamicList) and isinstance(b, DynamicList):
        return a.is_shifted == b.is_shifted and has_same_form(a.element, b.element)
    if isinstance(a, Union) and isinstance(b, Union) and len(a.alternatives) == len(b.alternatives):
        return all(_is_same_option(x, y) for x, y in zip(a.alternatives, b.alternatives, strict=True))
    return a == b


def _is_same_option(a: Schema, b: Schema) -> bool:
    return merge(b, _untracked(a), "") == b and has_same_form(a, b)
