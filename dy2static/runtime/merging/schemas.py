"""Carrying Python values across the edge of a branch or a loop, which passes only IR values.

A *schema* says which IR values hold a Python value. `snapshots.describe` gives that of one value, and
`snapshots.join` one that covers two. `flattening.flatten` turns a snapshot into the IR values of such a schema, and
`rebuild` makes a Python value from those again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from dy2static.ir import ops
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import INDEX, DType, ListType, TensorType, Type, dtype_kind

from ...core.box import Box, BoxType
from ...core.number import Number, widest
from ...core.speculation import MERGE_BY_VALUE
from ...core.stand_ins import Opaque
from ...core.structures import Size, new_tuple
from ..objects.journal import Attribute, Contents
from ..objects.kinds import is_constant, is_python_class, same_constant
from ..objects.values import DEAD, Choice, Deferred, OptionalEntry, Poison, Row
from ..trace import current
from .routes import Route

_UNSET: Any = None
Origins: TypeAlias = tuple[Any, ...]  # The objects that a merged one may be, on some path.


class Schema:
    """Fields that take no part in comparison belong to a snapshot, or only list what may be aliased."""


@dataclass(eq=False)
class Invariant(Schema):
    """A constant, or an object that exists on every path. `opened` is what to carry if another path differs."""

    value: Any
    opened: Schema | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Invariant) and same_constant(self.value, other.value)


@dataclass
class Poisoned(Schema):
    reason: Poison = field(default=_UNSET, compare=False)


@dataclass
class NumberLeaf(Schema):
    dtype: DType
    value: float | Number = field(default=_UNSET, compare=False)
    requires_grad: bool = False  # As `float(array[i])` may.

    @property
    def scalar_dtype(self) -> DType:
        return self.dtype


@dataclass
class TensorLeaf(Schema):
    type: TensorType
    requires_grad: bool
    box_type: BoxType | None  # None for the bare value that a box holds.
    value: Value = field(default=_UNSET, compare=False)
    origins: Origins = field(default=(), compare=False)
    is_view: bool = field(default=False, compare=False)  # Of its origin, on some path.
    lineage: TensorType | None = None  # That of its second leaf: see lineage.py.
    box: Box = field(default=_UNSET, compare=False)

    @property
    def scalar_dtype(self) -> DType | None:
        """None unless it is a library's immutable scalar."""
        return self.box_type.dtype if self.box_type and self.box_type.kind._is_scalar else None


Leaf = NumberLeaf | TensorLeaf


@dataclass
class Struct(Schema):
    """A tuple, list or dict, or the attributes of an object.

    For a `Deferred`, `keys` is its function and kind, and for a deque its `maxlen`.
    """

    kind: type
    keys: tuple[Any, ...]
    children: list[Schema]
    origins: Origins = field(default=(), compare=False)


@dataclass
class DynamicList(Schema):
    """A list whose length only the program knows. A snapshot's `parts` are segments, and schemas of single items."""

    element: Schema
    parts: Sequence[Schema | Segment] = field(default=_UNSET, compare=False)
    origins: Origins = field(default=(), compare=False)
    item_origins: Origins = field(default=(), compare=False)
    kind: type = list
    keys: tuple[Any, ...] = ()
    count: int | None = None  # This and the rest are as in `Segment`.
    is_shifted: bool = False
    has_repeats: bool = False


@dataclass
class Union(Schema):
    alternatives: list[Schema]
    tag: Value = field(default=_UNSET, compare=False)
    is_widened: bool = field(default=False, compare=False)

    @property
    def widest(self) -> int | None:
        """Of a union of numbers: the alternative whose leaf holds the number, converted, whatever the tag."""
        position = widest_position(self.alternatives)
        return None if position is None or isinstance(self.alternatives[position], Invariant) else position


class Segment(Opaque):
    """Stands, inside a Python list or deque, for any number of items: one IR list per leaf of their schema."""

    def __init__(
        self,
        element: Schema,
        lists: Sequence[Value],
        length: Value,
        start: Value | None = None,
        count: int | None = None,
        has_repeats: bool = False,
    ) -> None:
        self.element, self.lists, self.length = element, lists, length
        self.start = start  # The slot of its first item, if it is shifted, as a queue is.
        self.count = count  # Its length, if that is known.
        self.has_repeats = has_repeats  # Whether one list may be among its items, or inside them, twice.

    def changed(self, **fields: Any) -> Segment:
        return Segment(**vars(self) | fields).born_from([self])

    @property
    def size(self) -> int | Value:
        return self.length if self.count is None else self.count

    def born_from(self, origins: Sequence[Any]) -> Segment:
        """Tell the trace of it, and of what its items may be."""
        trace = current()
        trace.journal.note_birth(self)
        trace.link_merged(self, () if is_immutable(self.element) else origins)
        return self

    def refusal(self) -> ConversionError:
        return ConversionError(
            "The length of this list depends on a tensor, and this use of it needs to know it.",
            fix="Index it, loop over it, or join it with ds.stack or ds.concat first.",
        )

    def slot(self, position: Value) -> Value:
        return position if self.start is None else self.start + position

    def leaves(self, position: Value) -> list[Value]:
        slot = self.slot(position)
        with setting(grad_enabled, True):  # Taking a tensor from a list is not an op on it.
            return [ops.list_get(each, slot) for each in self.lists]

    def item(self, position: Value) -> Any:
        current().aliases.check(self)
        return rebuild(self.element, iter(self.leaves(position)), "An item of a list", (self,))

    def gathered(self, count: int | Value, source: Callable[[Value], Value]) -> Sequence[Value]:
        """New IR lists, with the items at `source(0)`, `source(1)` and so on."""
        empty = [ops.list_new(element=each.type.element) for each in self.lists if isinstance(each.type, ListType)]
        with setting(grad_enabled, any(each.requires_grad for each in self.lists)):
            return for_loop(count, empty, lambda i, lists: stored(lists, i, self.leaves(source(i)))) if empty else []

    def aligned(self) -> Segment:
        """The same items, from the first slot on."""
        if self.start is None:
            return self
        return self.changed(lists=self.gathered(self.size, lambda i: i), start=None)


def stored(lists: Sequence[Value], slot: Value, leaves: Sequence[Value]) -> list[Value]:
    with setting(grad_enabled, True):
        return [ops.list_set(each, slot, leaf) for each, leaf in zip(lists, leaves, strict=True)]


NOTHING = Invariant(DEAD)


def opened(schema: Schema) -> Schema:
    return schema.opened if isinstance(schema, Invariant) and schema.opened is not None else schema


def holds(dtype: DType, number: DType) -> bool:
    """Whether `dtype` is of no lower kind than a Python number's."""
    return "buifc".index(dtype_kind(number)) <= "buifc".index(dtype_kind(dtype))


def widest_position(alternatives: Sequence[Schema]) -> int | None:
    """Among Python numbers and at most one tensor without dimensions, the one that the others convert to."""
    parts = list(map(opened, alternatives))
    numbers = {i: part.dtype for i, part in enumerate(parts) if isinstance(part, NumberLeaf)}
    others = [i for i in range(len(parts)) if i not in numbers]
    if not others:
        return next(i for i, dtype in numbers.items() if dtype == widest(*numbers.values()))
    tensor = parts[others[0]]
    if len(others) > 1 or not isinstance(tensor, TensorLeaf) or not tensor.box_type or tensor.type.shape:
        return None
    if tensor.lineage or any(map(keeps_identity, tensor.origins)):
        return None
    return others[0] if all(holds(tensor.type.dtype, dtype) for dtype in numbers.values()) else None


def keeps_identity(value: object) -> bool:
    """Merging by value is faster, but a write to the result could not reach the box that it came from."""
    return isinstance(value, Box) and value._is_routable and not current().guards.speculates(MERGE_BY_VALUE)


def distinct(*groups: Sequence[Any]) -> Origins:
    return tuple({id(each): each for group in groups for each in group}.values())


def all_origins(schema: Schema) -> Origins:
    schema = opened(schema)
    nested = schema.children if isinstance(schema, Struct) else schema.alternatives if isinstance(schema, Union) else ()
    return distinct(getattr(schema, "origins", ()), getattr(schema, "item_origins", ()), *map(all_origins, nested))


def is_row(schema: Schema) -> bool:
    """Whether it is a list that is held by value."""
    return isinstance(schema, (Struct, DynamicList)) and schema.kind is list


def is_immutable(schema: Schema) -> bool:
    if isinstance(schema, Struct):
        return issubclass(schema.kind, tuple) and all(map(is_immutable, schema.children))
    if isinstance(schema, Union):
        return all(map(is_immutable, schema.alternatives))
    if isinstance(schema, Invariant):
        return is_constant(schema.value) or (schema.opened is not None and is_immutable(schema.opened))
    return isinstance(schema, Leaf) and schema.scalar_dtype is not None


def leaf_types(schema: Schema) -> list[tuple[Type, bool]]:
    """The type of each IR value that the schema needs, and whether a gradient may pass through it."""
    if isinstance(schema, NumberLeaf):
        return [(TensorType((), schema.dtype), schema.requires_grad)]
    if isinstance(schema, TensorLeaf):
        return [(schema.type, schema.requires_grad), *([(schema.lineage, False)] if schema.lineage else [])]
    if isinstance(schema, Struct):
        return [leaf for child in schema.children for leaf in leaf_types(child)]
    if isinstance(schema, DynamicList):
        return [
            *[(INDEX, False)] * (1 + schema.is_shifted),
            *((ListType(type_), tracked) for type_, tracked in leaf_types(schema.element)),
        ]
    if isinstance(schema, Union):
        return [(INDEX, False), *(leaf for each in schema.alternatives for leaf in leaf_types(each))]
    return []


def rebuild(schema: Schema, leaves: Iterator[Value], label: str, origins: Origins | None = None) -> Any:
    """A Python value from IR values. What is new in it may alias `origins`: by default, what the schema has seen."""
    if isinstance(schema, (Invariant, Poisoned)):
        return schema.value if isinstance(schema, Invariant) else schema.reason
    if isinstance(schema, NumberLeaf):
        return Number(next(leaves))
    if isinstance(schema, Union):
        tag, alternatives = next(leaves), [rebuild(each, leaves, label, origins) for each in schema.alternatives]
        return Choice(tag, alternatives, label, schema.widest is not None)
    trace = current()
    made: Any
    if isinstance(schema, TensorLeaf):
        if schema.box_type is None:
            return next(leaves)
        made = schema.box_type.box(next(leaves))
        if schema.scalar_dtype is not None:
            return made
        if schema.lineage:
            trace.lineages.merged[id(made)] = made, next(leaves)
        if schema.is_view:
            trace.aliases.were_views.add(id(made))
    elif isinstance(schema, DynamicList):
        length, start = next(leaves), next(leaves) if schema.is_shifted else None
        lists = [next(leaves) for _ in leaf_types(schema.element)]
        segment = Segment(schema.element, lists, length, start, schema.count, schema.has_repeats)
        made = schema.kind([segment.born_from(origins or schema.item_origins)], *schema.keys)
    else:
        assert isinstance(schema, Struct)
        made = _assembled(schema, [rebuild(child, leaves, label, origins) for child in schema.children])
    if (
        not isinstance(made, (tuple, slice, Deferred, Row, OptionalEntry))
        and getattr(schema, "kind", None) is not Route
    ):
        trace.journal.note_birth(made)
        trace.link_merged(made, origins or schema.origins)
    return made


def new_row(parent: Sequence[Any] | Row, position: Number) -> Row:
    """It goes stale once the items of its parent are moved or replaced."""
    trace, row = current(), Row(parent, position)
    trace.journal.note_birth(row)
    trace.aliases.link(row, [parent])
    return row


def _assembled(schema: Struct, children: list[Any]) -> Any:
    kind: Any = schema.kind
    if kind is Deferred:
        return Deferred(schema.keys[0], children, schema.keys[1])
    if kind is Route:
        return schema.keys[0].followed(children)
    if kind in (slice, OptionalEntry):
        return kind(*children)
    if issubclass(kind, tuple):
        return new_tuple(kind, children)
    if kind in (list, Size, deque):
        return kind(children, *schema.keys)
    if kind is Row:
        return new_row(*children)
    if kind is dict:
        return dict(zip(schema.keys, children, strict=True))
    made = next(base for base in kind.__mro__ if not is_python_class(base)).__new__(kind)
    for name, child in zip(schema.keys, children, strict=True):
        (Contents(made) if name is Contents else Attribute(made, name)).set(child)
    return made
