"""Getting a segment of numbers, or of tuples or lists, out of a program a column at a time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from dy2static.executor.places import to_host
from dy2static.ir import ops, prim
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.types import ListType

from ...core.front import Outputs, Recipe
from ...core.structures import new_tuple
from ..merging import tables
from ..merging.schemas import DynamicList, Invariant, NumberLeaf, Schema, Segment, Struct, Union, leaf_types, stored
from ..objects.kinds import is_constant


def recipe(builder: Outputs, segment: Segment, general: Callable[[Segment], Recipe]) -> Recipe | None:
    """The recipe of its items, or None to leave them to `general`, which also gets any column that is not plain."""
    schema = segment.element
    if segment.has_repeats or not (_is_plain(schema) or _holds_list(schema)):
        return None
    if isinstance(schema, Invariant):
        count = builder.output(segment.length)
        return lambda outputs, *_: [schema.value] * to_host(outputs[count].array).item()
    if isinstance(schema, DynamicList):
        return _nested(builder, segment, schema, general)
    if isinstance(schema, Struct):
        children, kind = _columns(segment, schema.children, segment.lists, general), schema.kind
        make = kind if kind in (list, tuple) else functools.partial(new_tuple, kind)
        return lambda *given: list(map(make, zip(*[child(*given) for child in children], strict=True)))
    first, position = _vector(builder, segment.lists[0], segment.length)
    if isinstance(schema, Union):
        options = _columns(segment, schema.alternatives, segment.lists[1:], general)

        def choose(*given: Any) -> list[Any]:
            found = [option(*given) for option in options]
            return [found[tag][i] for i, tag in enumerate(first(*given).tolist())]

        return choose
    if isinstance(schema, NumberLeaf):
        return builder.leaving_items(lambda *given: first(*given).tolist(), position)
    return builder.leaving_items(lambda *given: list(first(*given)), position)


def _is_plain(schema: Schema) -> bool:
    if isinstance(schema, Union):
        return all(_is_plain(each) and not isinstance(each, Struct) for each in schema.alternatives)
    if isinstance(schema, Struct):
        return _is_sequence(schema) and all(map(_is_plain, schema.children))
    return is_constant(schema.value) if isinstance(schema, Invariant) else tables.scalar_class(schema) is not None


def _is_sequence(schema: Struct) -> bool:
    return bool(schema.children) and (schema.kind is list or issubclass(schema.kind, tuple))


def _holds_list(schema: Schema) -> bool:
    if isinstance(schema, Struct):
        return _is_sequence(schema) and any(map(_holds_list, schema.children))
    return isinstance(schema, DynamicList) and schema.kind is list


def _columns(
    segment: Segment, parts: Sequence[Schema], lists: Sequence[Value], general: Callable[[Segment], Recipe]
) -> list[Recipe]:
    remaining = iter(lists)
    own = [Segment(part, [next(remaining) for _ in leaf_types(part)], segment.length) for part in parts]
    return [general(each.born_from([segment])) for each in own]


def _vector(builder: Outputs, items: Value, count: Value) -> tuple[Recipe, int]:
    with setting(grad_enabled, items.requires_grad):
        vector = prim.concat_list(items, count, 0, True)
    position = builder.output(builder.detached(vector))
    return lambda outputs, *_: to_host(outputs[position].array), position


def _nested(builder: Outputs, segment: Segment, schema: DynamicList, general: Callable[[Segment], Recipe]) -> Recipe:
    """The inner lists go end to end, and are cut apart again."""

    def add_row(i: Value, state: Sequence[Value]) -> list[Value]:
        (total, *joined), (length, *lists) = state, segment.leaves(i)
        row = Segment(schema.element, lists[schema.is_shifted :], length, lists[0] if schema.is_shifted else None)
        return [total + length, *for_loop(length, joined, lambda j, so_far: stored(so_far, total + j, row.leaves(j)))]

    inner = [each.type.element for each in segment.lists[1 + schema.is_shifted :] if isinstance(each.type, ListType)]
    empty = [ops.list_new(element=each.element) for each in inner if isinstance(each, ListType)]
    with setting(grad_enabled, any(each.requires_grad for each in segment.lists)):
        total, *joined = for_loop(segment.length, [ops.as_index(0), *empty], add_row)
    items = general(Segment(schema.element, joined, total, has_repeats=schema.has_repeats).born_from([segment]))
    lengths, _ = _vector(builder, segment.lists[0], segment.length)

    def make(*given: Any) -> list[list[Any]]:
        flat, bounds = items(*given), [0, *lengths(*given).cumsum().tolist()]
        return [flat[first:end] for first, end in itertools.pairwise(bounds)]

    return make
