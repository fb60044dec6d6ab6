"""The layout of a value as it is now, and the layout that covers what two paths left in one place."""

from __future__ import annotations

import dataclasses
import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir import ops, types
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError, user_location
from dy2static.ir.types import TensorType

from ..ndarray.box import NDArray
from ..ndarray.dtypes import STORAGE
from ..ndarray.flavors import Flavor
from ..ndarray.routes import Route
from ..tensor.box import Tensor
from ..tensor.number import Number, number_dtype
from ..tensor.size import Size
from .journal import Attribute
from .kinds import attribute_names, is_python_class
from .layouts import (
    NOTHING,
    Array,
    Broken,
    Layout,
    Run,
    Same,
    Scalar,
    Sequenced,
    Struct,
    Union,
    all_origins,
    distinct,
    opened,
    widest_position,
)
from .trace import Trace, current
from .values import Choice, Deferred, Unusable

_MOST_ALTERNATIVES = 8
_DEEPEST = 12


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
        return Scalar(dtype, value, is_tracked) if type(value) is not int or -(2**63) <= value < 2**63 else None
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
        if not any(isinstance(item, Run) for item in value):
            return Struct(type(value), (), each(value), (value,))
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


def _is_record(trace: Trace, value: Any) -> bool:
    """Whether the object is nothing but its attributes, so that a copy can stand for it."""
    kind = type(value)
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind):
        return True
    return trace.journal.birth(value) > trace.start and all(map(is_python_class, kind.__mro__[:-1]))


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
    items = distinct(*((part,) if isinstance(part, Run) else all_origins(part) for part in parts))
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
    if (merged := merge(a, b, label)) is not None:
        return merged
    alternatives: list[Layout] = []
    for side in (a, b):
        for more in inside.alternatives if isinstance(inside := opened(side), Union) else [side]:
            for i, known in enumerate(alternatives):
                if (merged := merge(known, more, label)) is not None:
                    alternatives[i] = merged
                    break
            else:
                alternatives.append(more)
    if len(alternatives) > _MOST_ALTERNATIVES:
        return broken(label, f"takes more than {_MOST_ALTERNATIVES} kinds of value")
    if len(alternatives) == 1:
        return alternatives[0]
    if (position := widest_position(alternatives)) is not None:
        numbers = [each for each in map(opened, alternatives) if isinstance(each, (Scalar, Array))]
        is_tracked = any(each.requires_grad for each in numbers)
        alternatives[position] = dataclasses.replace(numbers[position], requires_grad=is_tracked)
    return Union(alternatives)


def merge(a: Layout, b: Layout, label: str) -> Layout | None:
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
        return Scalar(a.dtype, requires_grad=a.requires_grad or b.requires_grad) if a.dtype == b.dtype else None
    if isinstance(a, Array) and isinstance(b, Array):
        if not types.compatible(a.type, b.type, lambda x, y: True):
            return None
        flavor = a.flavor and b.flavor and a.flavor.joined(b.flavor)
        if flavor is None and (a.flavor or b.flavor):
            return None
        joined, origins = types.innermost(types.join(a.type, b.type)), distinct(a.origins, b.origins)
        return Array(joined, a.requires_grad or b.requires_grad, a.boxed, origins=origins, flavor=flavor)
    if (
        isinstance(a, Struct)
        and isinstance(b, Struct)
        and (a.kind, a.keys, len(a.children)) == (b.kind, b.keys, len(b.children))
    ):
        children = [join(x, y, label) for x, y in zip(a.children, b.children, strict=True)]
        return Struct(a.kind, a.keys, children, distinct(a.origins, b.origins))
    a, b = (
        as_sequenced(x.children, x.origins, label) if isinstance(x, Struct) and x.kind is list else x for x in (a, b)
    )
    if isinstance(a, Sequenced) and isinstance(b, Sequenced):
        element = join(a.element, b.element, label)
        origins = distinct(a.origins, b.origins), distinct(a.item_origins, b.item_origins)
        return element if isinstance(element, Broken) else Sequenced(element, [], *origins)
    return None
