"""Carrying Python values across the edge of an `if` or `while`, which passes only IR values.

`describe` takes a snapshot of a value. `join` gives a layout that covers two, `flatten` turns a
snapshot into the IR values of such a layout, and `rebuild` makes a Python value from those again.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir import ops, types
from dy2static.ir.builder import cond, for_loop
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError, user_location
from dy2static.ir.types import INDEX, DType, ListType, TensorType, Type

from ..ndarray.box import NDArray
from ..ndarray.dtypes import STORAGE
from ..ndarray.flavors import Flavor
from ..ndarray.routes import Route
from ..tensor.box import Tensor, clock
from ..tensor.number import Number, number_dtype, number_value, widest
from .guards import is_python_class, same_constant
from .journal import Attribute
from .trace import Trace, current
from .values import DEAD, Choice, Deferred, Opaque, Unusable

_MOST_ALTERNATIVES = 8
_DEEPEST = 12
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


def describe(value: Any, start: int, depth: int = 0) -> Layout:
    """A snapshot of `value`. Objects older than `start` exist on every path."""
    trace = current()
    if isinstance(value, Unusable):
        return Broken(value)
    if id(value) in trace.aliases.stale and trace.journal.birth(value) > start:
        return Broken(trace.aliases.stale[id(value)][1])
    inside = _open(trace, value, start, depth) if depth < _DEEPEST else None
    if isinstance(value, (Number, Value, Choice)):
        leaf: Any = value if isinstance(value, Value) else value.value if isinstance(value, Number) else value.tag
        is_old = leaf.scope is None or trace.block_starts.get(leaf.scope, trace.start) < start
    else:
        is_old = trace.journal.birth(value) < start and not isinstance(value, (tuple, slice, Deferred))
    return Same(value, inside) if is_old or inside is None else inside


def _open(trace: Trace, value: Any, start: int, depth: int) -> Layout | None:
    def each(items: Any) -> list[Layout]:
        return [describe(item, start, depth + 1) for item in items]

    if (dtype := number_dtype(value)) is not None:
        is_tracked = isinstance(value, Number) and value.value.requires_grad
        return Scalar(dtype, value, is_tracked) if type(value) is not int or abs(value) < 2**63 else None
    if isinstance(value, np.generic) and trace.arrays.is_traced and value.dtype in STORAGE:
        stored = np.asarray(value).astype(STORAGE[value.dtype])
        leaf = ops.scalar(stored.item(), stored.dtype)
        return Array(TensorType((), leaf.dtype), False, True, leaf, flavor=Flavor.of_scalars(value.dtype))
    if _keeps_identity(value) and value._root is not None and value._root._born < start:
        route, numbers = Route.to(value)
        return Struct(Route, (route,), each(numbers))
    if isinstance(value, (Tensor, Value)):
        try:
            leaf = value._read() if isinstance(value, Tensor) else value
        except ConversionError as error:
            return Broken(Unusable(error))
        boxed, flavor = isinstance(value, Tensor), Flavor.of(value)
        origins = (value._storage(),) if isinstance(value, Tensor) and not (flavor and flavor.is_scalar) else ()
        return Array(leaf.tensor_type.with_shape(leaf.shape), leaf.requires_grad, boxed, leaf, origins, flavor)
    if id(value) in trace.aliases.stale:
        return Broken(trace.aliases.stale[id(value)][1])
    if isinstance(value, Choice):
        return Union(each(value.alternatives), value.tag)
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
    if type(value) is list:
        if not any(isinstance(item, Run) for item in value):
            return Struct(list, (), each(value), (value,))
        parts = [item if isinstance(item, Run) else each([item])[0] for item in value]
        return as_sequenced(parts, (value,), "A list", start)
    if _is_record(trace, value):
        places = [Attribute(value, name) for name in attribute_names(value)]
        for place in places:
            trace.observe(place)
        return Struct(
            type(value), tuple(place.key for place in places), each(place.get() for place in places), (value,)
        )
    return None


def _keeps_identity(value: Any) -> bool:
    """Merging arrays by value is faster, but a write to the result could not reach the array that it came from."""
    return type(value) is NDArray and not current().guards.habits.merges_arrays


def attribute_names(value: Any) -> list[str]:
    slots = [
        name
        for base in type(value).__mro__
        for name, member in vars(base).items()
        if type(member).__name__ == "member_descriptor"
    ]
    return [
        name for name in (*getattr(value, "__dict__", ()), *slots) if not name.startswith("__") and hasattr(value, name)
    ]


def _is_record(trace: Trace, value: Any) -> bool:
    """Whether the object is nothing but its attributes, so that a copy can stand for it."""
    kind = type(value)
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind):
        return True
    return trace.journal.birth(value) > trace.start and all(map(is_python_class, kind.__mro__[:-1]))


def opened(layout: Layout) -> Layout:
    return layout.opened if isinstance(layout, Same) and layout.opened is not None else layout


def _distinct(*groups: Sequence[Any]) -> tuple[Any, ...]:
    return tuple({id(each): each for group in groups for each in group}.values())


def all_origins(layout: Layout) -> tuple[Any, ...]:
    layout = opened(layout)
    nested = layout.children if isinstance(layout, Struct) else layout.alternatives if isinstance(layout, Union) else ()
    return _distinct(getattr(layout, "origins", ()), getattr(layout, "item_origins", ()), *map(all_origins, nested))


def _seen_from(layout: Layout, start: int) -> Layout:
    """What all the items of a run have in common may be younger than `start`, and must then be carried too."""
    if isinstance(layout, Same):
        return describe(layout.value, start)
    if isinstance(layout, Struct):
        return dataclasses.replace(layout, children=[_seen_from(child, start) for child in layout.children])
    if isinstance(layout, Sequenced):
        return dataclasses.replace(layout, element=_seen_from(layout.element, start))
    if isinstance(layout, Union):
        return functools.reduce(
            lambda a, b: join(a, b, "An item of a list"), (_seen_from(each, start) for each in layout.alternatives)
        )
    return layout


def as_sequenced(parts: list[Any], origins: tuple[Any, ...], label: str, start: int = 0) -> Layout:
    element: Layout = NOTHING
    for part in parts:
        if id(part) in (stale := current().aliases.stale):
            return Broken(stale[id(part)][1])
        element = join(element, _seen_from(part.element, start) if isinstance(part, Run) else part, label)
    items = _distinct(*((part,) if isinstance(part, Run) else all_origins(part) for part in parts))
    return element if isinstance(element, Broken) else Sequenced(element, parts, origins, items)


def broken(label: str, problem: str, fix: str = "Give it the same kind of value on every path.") -> Broken:
    at = user_location()
    error = ConversionError(f"{label} {problem}, depending on the tensor condition at line {at and at.line}.", fix=fix)
    return Broken(Unusable(error))


def join(a: Layout, b: Layout, label: str) -> Layout:
    if a == NOTHING or isinstance(b, Broken):
        return b
    if b == NOTHING or isinstance(a, Broken):
        return a
    if (merged := _merge(a, b, label)) is not None:
        return merged
    alternatives: list[Layout] = []
    for side in (a, b):
        for more in inside.alternatives if isinstance(inside := opened(side), Union) else [side]:
            for i, known in enumerate(alternatives):
                if (merged := _merge(known, more, label)) is not None:
                    alternatives[i] = merged
                    break
            else:
                alternatives.append(more)
    if len(alternatives) > _MOST_ALTERNATIVES:
        return broken(label, f"takes more than {_MOST_ALTERNATIVES} kinds of value")
    return alternatives[0] if len(alternatives) == 1 else Union(alternatives)


def _merge(a: Layout, b: Layout, label: str) -> Layout | None:
    """The one layout that covers both, or None if they must stay alternatives."""
    if isinstance(a, Same) and isinstance(b, Same):
        if a == b:
            return Same(a.value, a.opened and b.opened and join(a.opened, b.opened, label))
        if isinstance(a.opened, (Struct, Sequenced)) and not _keeps_identity(a.value):
            return None  # Two objects that both outlive the branch keep their identities.
    if any(
        isinstance(side, Same) and isinstance(side.opened, Array) and _keeps_identity(side.value) for side in (a, b)
    ):
        return None
    a, b = opened(a), opened(b)
    if isinstance(a, Broken) or isinstance(b, Broken):
        return a if isinstance(a, Broken) else b
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        current().widenings += a.dtype != b.dtype
        return Scalar(widest(a.dtype, b.dtype), requires_grad=a.requires_grad or b.requires_grad)
    for tensor, number in ((a, b), (b, a)):
        if isinstance(tensor, Array) and isinstance(number, Scalar):
            holds_it = "buif".index(number.dtype.kind) <= "buif".index(tensor.type.dtype.kind)
            if not holds_it or tensor.type.shape:  # Giving the number a shape would change what a later sum adds up.
                return None
            if tensor.flavor and not tensor.flavor.can_stand_for(number.dtype):
                return None
            current().widenings += 1
            return dataclasses.replace(tensor, requires_grad=tensor.requires_grad or number.requires_grad)
    if isinstance(a, Array) and isinstance(b, Array):
        if not types.compatible(a.type, b.type, lambda x, y: True):
            return None
        flavor = a.flavor and b.flavor and a.flavor.joined(b.flavor)
        if flavor is None and (a.flavor or b.flavor):
            return None
        joined, origins = types.innermost(types.join(a.type, b.type)), _distinct(a.origins, b.origins)
        return Array(joined, a.requires_grad or b.requires_grad, a.boxed, origins=origins, flavor=flavor)
    if (
        isinstance(a, Struct)
        and isinstance(b, Struct)
        and (a.kind, a.keys, len(a.children)) == (b.kind, b.keys, len(b.children))
    ):
        children = [join(x, y, label) for x, y in zip(a.children, b.children, strict=True)]
        return Struct(a.kind, a.keys, children, _distinct(a.origins, b.origins))
    a, b = (
        as_sequenced(x.children, x.origins, label) if isinstance(x, Struct) and x.kind is list else x for x in (a, b)
    )
    if isinstance(a, Sequenced) and isinstance(b, Sequenced):
        element = join(a.element, b.element, label)
        origins = _distinct(a.origins, b.origins), _distinct(a.item_origins, b.item_origins)
        return element if isinstance(element, Broken) else Sequenced(element, [], *origins)
    return None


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


def _placeholders(layout: Layout) -> list[Value]:
    return [ops.placeholder(type_) for type_, _ in leaf_types(layout)]


def flatten(snapshot: Layout, layout: Layout) -> list[Value]:
    """The IR values that hold `snapshot` in `layout`, which covers it."""
    if isinstance(layout, (Same, Broken)):
        return []
    if snapshot == NOTHING:
        return _placeholders(layout)
    source = opened(snapshot)
    if isinstance(source, Union):
        return _flatten_choice(source.tag, list(enumerate(source.alternatives)), layout)
    options = layout.alternatives if isinstance(layout, Union) else [layout]
    if _is_array(source) and not any(_merge(each, snapshot, "") == each for each in options):
        snapshot = source = _by_value(source)
    if isinstance(layout, Union):
        chosen = next(i for i, each in enumerate(layout.alternatives) if _merge(each, snapshot, "") == each)
        parts = [
            flatten(snapshot, each) if i == chosen else _placeholders(each)
            for i, each in enumerate(layout.alternatives)
        ]
        return [ops.as_index(chosen), *(leaf for part in parts for leaf in part)]
    if isinstance(source, Scalar):
        assert isinstance(layout, (Scalar, Array))
        return [number_value(source.value, layout.dtype if isinstance(layout, Scalar) else layout.type.dtype)]
    if isinstance(source, Array):
        return [source.value]
    if isinstance(layout, Struct) and isinstance(source, Struct):
        return [
            leaf
            for child, wanted in zip(source.children, layout.children, strict=True)
            for leaf in flatten(child, wanted)
        ]
    assert isinstance(layout, Sequenced) and isinstance(source, (Struct, Sequenced))
    return _flatten_list(source.children if isinstance(source, Struct) else source.parts, layout.element)


def _is_array(layout: Layout) -> bool:
    """One of NumPy's, or the route to one."""
    return getattr(layout, "flavor", None) is not None or getattr(layout, "kind", None) is Route


def _by_value(array: Layout) -> Layout:
    """An array that is older than an inner block may be new to the outer one, which then carries its elements."""
    if not isinstance(array, Struct):
        return array
    view = array.keys[0].followed([child.value for child in array.children])  # type: ignore[attr-defined]
    return describe(view, -2)


def _flatten_choice(tag: Value, alternatives: list[tuple[int, Layout]], layout: Layout) -> list[Value]:
    (number, first), *rest = alternatives
    if not rest:
        return flatten(first, layout)
    return list(cond(tag.equals(number), lambda: flatten(first, layout), lambda: _flatten_choice(tag, rest, layout)))


def _flatten_list(parts: Sequence[Any], element: Layout) -> list[Value]:
    wanted = [type_ for type_, _ in leaf_types(element)]

    def appended(state: Sequence[Value], item: Layout) -> list[Value]:
        length, *lists = state
        leaves = flatten(item, element)
        return [length + 1, *(ops.list_set(each, length, leaf) for each, leaf in zip(lists, leaves, strict=True))]

    def extended(state: Sequence[Value], run: Run) -> Sequence[Value]:
        state_types: list[Type] = [INDEX, *map(ListType, wanted)]
        now = next(clock)
        return for_loop(run.length, state, lambda i, so_far: appended(so_far, describe(run.item(i), now)), state_types)

    state: Sequence[Value]
    if parts and isinstance(parts[0], Run) and _same_form(parts[0].element, element):
        state, parts = [parts[0].length, *parts[0].lists], parts[1:]
    else:
        state = [ops.as_index(0), *(ops.list_new(element=type_) for type_ in wanted)]
    with setting(grad_enabled, True):
        for part in parts:
            state = extended(state, part) if isinstance(part, Run) else appended(state, part)
    return list(state)


def _same_form(a: Layout, b: Layout) -> bool:
    """Whether values of `a`, which `b` covers, are stored just as those of `b` are."""
    if isinstance(a, Array) and isinstance(b, Array):
        return True
    if isinstance(a, Struct) and isinstance(b, Struct):
        return all(map(_same_form, a.children, b.children))
    return a == b


def rebuild(layout: Layout, leaves: Iterator[Value], label: str, origins: tuple[Any, ...] | None = None) -> Any:
    """A Python value from IR values. What is new in it may alias `origins`: by default, what the layout has seen."""
    if isinstance(layout, (Same, Broken)):
        return layout.value if isinstance(layout, Same) else layout.reason
    if isinstance(layout, Scalar):
        return Number(next(leaves))
    if isinstance(layout, Union):
        return Choice(next(leaves), [rebuild(each, leaves, label, origins) for each in layout.alternatives], label)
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
        trace.aliases.link(run, origins or layout.item_origins)
        made = [run]
    else:
        assert isinstance(layout, Struct)
        made = _assembled(layout, [rebuild(child, leaves, label, origins) for child in layout.children])
    if not isinstance(made, (tuple, slice, Deferred)) and getattr(layout, "kind", None) is not Route:
        trace.journal.note_birth(made)
        trace.aliases.link(made, origins or layout.origins)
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
    if kind in (list, dict):
        return children if kind is list else dict(zip(layout.keys, children, strict=True))
    made = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
    for name, child in zip(layout.keys, children, strict=True):
        Attribute(made, name).set(child)
    return made
