"""Carrying Python values across the edge of an `if` or `while`, which passes only IR values.

A layout says which IR values hold a Python value. `snapshots.describe` gives that of one value, and `snapshots.join`
one that covers two. `flattening.flatten` turns a snapshot into the IR values of such a layout, and `rebuild` makes a
Python value from those again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import INDEX, DType, ListType, TensorType, Type

from ..ndarray.flavors import Flavor
from ..ndarray.routes import Route
from ..tensor.box import Tensor
from ..tensor.number import Number, widest
from ..tensor.size import Size
from .journal import Attribute
from .kinds import same_constant
from .trace import current
from .values import DEAD, Choice, Deferred, Opaque, Unusable

_UNSET: Any = None


class Layout:
    """Fields that take no part in comparison belong to a snapshot, or only list what may be aliased."""


@dataclass(eq=False)
class Same(Layout):
    """A constant, or an object that exists on every path. `opened` is what to carry if another path differs."""

    value: Any
    opened: Layout | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and same_constant(self.value, other.value)


@dataclass
class Broken(Layout):
    reason: Unusable = field(default=_UNSET, compare=False)


@dataclass
class Scalar(Layout):
    dtype: DType
    value: Any = field(default=_UNSET, compare=False)
    requires_grad: bool = False  # As `float(array[i])` may.


@dataclass
class Array(Layout):
    type: TensorType
    requires_grad: bool
    boxed: bool
    value: Value = field(default=_UNSET, compare=False)
    origins: tuple[Any, ...] = field(default=(), compare=False)
    flavor: Flavor | None = None  # For one of NumPy's.


@dataclass
class Struct(Layout):
    """A tuple, list or dict, or the attributes of an object. For a `Deferred`, `keys` is its function and kind."""

    kind: type
    keys: tuple[Any, ...]
    children: list[Layout]
    origins: tuple[Any, ...] = field(default=(), compare=False)


@dataclass
class Sequenced(Layout):
    """A list whose length only the program knows. A snapshot's `parts` are runs, and layouts of single items."""

    element: Layout
    parts: list[Any] = field(default=_UNSET, compare=False)
    origins: tuple[Any, ...] = field(default=(), compare=False)
    item_origins: tuple[Any, ...] = field(default=(), compare=False)


@dataclass
class Union(Layout):
    alternatives: list[Layout]
    tag: Value = field(default=_UNSET, compare=False)
    is_widened: bool = field(default=False, compare=False)

    @property
    def widest(self) -> int | None:
        """Of a union of numbers: the alternative whose leaf holds the number, converted, whatever the tag."""
        position = widest_position(self.alternatives)
        return None if position is None or isinstance(self.alternatives[position], Same) else position


class Run(Opaque):
    """Stands, inside a Python list, for any number of items: one IR list per leaf of their layout."""

    def __init__(self, element: Layout, lists: Sequence[Value], length: Value) -> None:
        self.element, self.lists, self.length = element, lists, length

    def refusal(self) -> ConversionError:
        return ConversionError(
            "The length of this list depends on a tensor, and this use of it needs to know it.",
            fix="Index it, loop over it, or join it with ds.stack or ds.concat first.",
        )

    def item(self, position: Value) -> Any:
        current().aliases.check(self)
        with setting(grad_enabled, True):  # Taking a tensor from a list is not an op on it.
            leaves = iter([ops.list_get(each, position) for each in self.lists])
        return rebuild(self.element, leaves, "An item of a list", (self,))

    def joined(self, parts: Sequence[Any], axis: Any, stacked: bool) -> Value:
        from .lists import joined

        return joined(parts, axis, stacked)

    def joined_arrays(self, parts: Sequence[Any], axis: Any, stacked: bool, prepare: Any = None) -> Any:
        from .lists import joined_arrays

        return joined_arrays(parts, axis, stacked, prepare)


NOTHING = Same(DEAD)


def opened(layout: Layout) -> Layout:
    return layout.opened if isinstance(layout, Same) and layout.opened is not None else layout


def holds(dtype: DType, number: DType) -> bool:
    """Whether `dtype` is of no lower kind than a Python number's."""
    return "buif".index(number.kind) <= "buif".index(dtype.kind)


def widest_position(alternatives: Sequence[Layout]) -> int | None:
    """Among Python numbers and at most one tensor without dimensions, the one that the others convert to."""
    parts = list(map(opened, alternatives))
    numbers = {i: part.dtype for i, part in enumerate(parts) if isinstance(part, Scalar)}
    others = [i for i in range(len(parts)) if i not in numbers]
    if not others:
        return next(i for i, dtype in numbers.items() if dtype == widest(*numbers.values()))
    tensor = parts[others[0]]
    if len(others) > 1 or not isinstance(tensor, Array) or not tensor.boxed or tensor.type.shape:
        return None
    if tensor.flavor and not tensor.flavor.is_scalar and not current().guards.habits.merges_arrays:
        return None
    return others[0] if all(holds(tensor.type.dtype, dtype) for dtype in numbers.values()) else None


def distinct(*groups: Sequence[Any]) -> tuple[Any, ...]:
    return tuple({id(each): each for group in groups for each in group}.values())


def all_origins(layout: Layout) -> tuple[Any, ...]:
    layout = opened(layout)
    nested = layout.children if isinstance(layout, Struct) else layout.alternatives if isinstance(layout, Union) else ()
    return distinct(getattr(layout, "origins", ()), getattr(layout, "item_origins", ()), *map(all_origins, nested))


def leaf_types(layout: Layout) -> list[tuple[Type, bool]]:
    """The type of each IR value that the layout needs, and whether a gradient may pass through it."""
    if isinstance(layout, Scalar):
        return [(TensorType((), layout.dtype), layout.requires_grad)]
    if isinstance(layout, Array):
        return [(layout.type, layout.requires_grad)]
    if isinstance(layout, Struct):
        return [leaf for child in layout.children for leaf in leaf_types(child)]
    if isinstance(layout, Sequenced):
        return [(INDEX, False), *((ListType(type_), tracked) for type_, tracked in leaf_types(layout.element))]
    if isinstance(layout, Union):
        return [(INDEX, False), *(leaf for each in layout.alternatives for leaf in leaf_types(each))]
    return []


def rebuild(layout: Layout, leaves: Iterator[Value], label: str, origins: tuple[Any, ...] | None = None) -> Any:
    """A Python value from IR values. What is new in it may alias `origins`: by default, what the layout has seen."""
    if isinstance(layout, (Same, Broken)):
        return layout.value if isinstance(layout, Same) else layout.reason
    if isinstance(layout, Scalar):
        return Number(next(leaves))
    if isinstance(layout, Union):
        tag, alternatives = next(leaves), [rebuild(each, leaves, label, origins) for each in layout.alternatives]
        return Choice(tag, alternatives, label, layout.widest is not None)
    trace = current()
    made: Any
    if isinstance(layout, Array):
        if not layout.boxed:
            return next(leaves)
        made = (layout.flavor.box if layout.flavor else Tensor._of)(next(leaves))
        if layout.flavor and layout.flavor.is_scalar:
            return made
    elif isinstance(layout, Sequenced):
        length = next(leaves)
        run = Run(layout.element, [next(leaves) for _ in leaf_types(layout.element)], length)
        trace.journal.note_birth(run)
        trace.link_merged(run, origins or layout.item_origins)
        made = [run]
    else:
        assert isinstance(layout, Struct)
        made = _assembled(layout, [rebuild(child, leaves, label, origins) for child in layout.children])
    if not isinstance(made, (tuple, slice, Deferred)) and getattr(layout, "kind", None) is not Route:
        trace.journal.note_birth(made)
        trace.link_merged(made, origins or layout.origins)
    return made


def _assembled(layout: Struct, children: list[Any]) -> Any:
    kind: Any = layout.kind
    if kind is Deferred:
        return Deferred(layout.keys[0], children, layout.keys[1])
    if kind is Route:
        return layout.keys[0].followed(children)
    if kind is slice:
        return slice(*children)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, children)
    if kind in (list, Size):
        return kind(children)
    if kind is dict:
        return dict(zip(layout.keys, children, strict=True))
    made = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
    for name, child in zip(layout.keys, children, strict=True):
        Attribute(made, name).set(child)
    return made
