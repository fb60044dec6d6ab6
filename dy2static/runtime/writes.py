"""What a trace wrote to outside objects. The program gives the values, and each call stores them afterwards."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError

from ..autograd.values import EagerValue
from ..ndarray.box import NDArray
from ..tensor.box import Tensor, overwritten
from . import array_results, branches, stand_ins
from .aliases import Staleness
from .guards import eager_value
from .journal import Attribute, Contents, Elements, Entry, Place, Region, Variable
from .recipes import Exporter, Recipe
from .trace import Trace


@dataclass
class Write:
    """A write to an outside object, made again after every run."""

    owner: Recipe
    value: Recipe
    store: Callable[[Any, Any], None]


def to_repeat(trace: Trace, region: Region, exporter: Exporter) -> list[Write]:
    writes = []
    for place, old in list(region.before.items()):
        if not trace.is_outside(place.owner):
            continue
        if isinstance(place, Staleness):
            branches.usable(place.owner)
        elif not is_unchanged(trace, place, old):
            writes.append(_write(trace, place, exporter))
    for target, gained in trace.appended.values():
        writes.append(Write(exporter.recipe(target), exporter.recipe(gained), list.extend))
    written: list[Any] = [
        place.owner for place in region.before if isinstance(place, Elements) and trace.is_outside(place.owner)
    ]
    if written and trace.arrays.is_used:
        with trace.guards.failing_because(
            "writes to an array that differs in being read-only or in overlapping another"
        ):
            stand_ins.guard_writes(trace.guards, written)
    else:
        _guard_shared_storage(trace, written)
    return writes


def is_unchanged(trace: Trace, place: Place, old: Any) -> bool:
    """Whether the place was read, and holds again what it held then."""
    new = place.get()
    if not isinstance(place, Contents):
        return new is old and (isinstance(place, Elements) or place in trace.guarded)
    if isinstance(new, set):
        return bool(new == old)
    pairs = ([*each, *each.values()] if isinstance(each, dict) else each for each in (new, old))
    return len(new) == len(old) and all(map(operator.is_, *pairs))


def _write(trace: Trace, place: Place, exporter: Exporter) -> Write:
    index, key = trace.expose(place.owner), place.key

    def owner(outputs: Sequence[Any], objects: Sequence[Any], memo: Any) -> Any:
        return objects[index]

    if isinstance(place, Contents):
        return Write(owner, exporter.contents(place.owner), lambda target, value: Contents(target).set(value))
    if isinstance(place, Elements) and isinstance(place.owner, NDArray):
        return Write(owner, array_results.changes(exporter, place.owner), array_results.store)
    if isinstance(place, Elements):
        value: Value = trace.read_box(place.owner)
        is_leaf = trace.is_tracked_leaf(place.owner)
        position = exporter.output(ops.detach(value) if is_leaf else value)
        return Write(owner, lambda outputs, *_: outputs[position], _store_data if is_leaf else _store_value)
    assert isinstance(place, (Attribute, Entry, Variable))
    kind = type(place)
    return Write(owner, exporter.recipe(place.get()), lambda target, value: kind(target, key).set(value))


def _store_data(tensor: Tensor, value: Any) -> None:
    if tensor._root is None and overwritten.get() is None:  # What `_write` comes to, for each parameter of each step.
        tensor._value = EagerValue(value.array, eager_value(tensor).origin)
        return
    with setting(grad_enabled, False):
        tensor._write(value)


def _store_value(tensor: Tensor, value: Any) -> None:
    if value.origin is None and eager_value(tensor).origin is None:
        return _store_data(tensor, value)
    with setting(
        grad_enabled, value.requires_grad or (grad_enabled.get() and not tensor._storage()._is_tracked_leaf())
    ):
        tensor._write(value)


def _guard_shared_storage(trace: Trace, written: list[Tensor]) -> None:
    """Each tensor from outside is a separate input, so one that is written must share its elements with no other."""
    if not written:
        return
    tensors = [slot for slot in trace.guards.slots.values() if isinstance(slot.value, Tensor)]
    check = trace.guards.constant(_is_shared)
    everything, changed = (
        ", ".join(slot.name for slot in tensors),
        ", ".join(trace.guards.pin(box).name for box in written),
    )
    shared = _is_shared(written, [slot.value for slot in tensors])
    trace.guards.require(f"{check}([{changed}], [{everything}]) is {shared}")
    if shared:
        raise ConversionError(
            "A tensor from outside is written in place, and shares its elements with another that is used.",
            fix="Pass the base tensor alone, and take the view inside the function.",
        )


def _is_shared(written: list[Tensor], tensors: list[Tensor]) -> bool:
    if all(tensor._root is None for tensor in tensors):
        return False
    users = collections.Counter(id(tensor if tensor._root is None else tensor._root) for tensor in tensors)
    return any(users[id(tensor if tensor._root is None else tensor._root)] > 1 for tensor in written)
