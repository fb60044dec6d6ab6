"""What a trace wrote to the attributes, variables, containers and tensors of the outside world.

The program carries these values itself. They are stored when it ends, and before any Python that might look at them.
Each is stored only if it has changed, so a path that leaves it alone also leaves another thread's write alone.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import apply, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import Array

from ...core.box import Box
from ...core.eager.values import EagerValue
from ...core.front import Recipe
from ...core.number import Number
from ...core.structures import members
from ..evaluation import usable
from ..objects.aliases import Staleness
from ..objects.changes import store_changes
from ..objects.journal import (
    CONTAINERS,
    Attribute,
    Contents,
    Elements,
    Entry,
    Item,
    Location,
    Transaction,
    Variable,
    holds,
)
from ..objects.kinds import attribute_names, is_constant, same_constant
from ..objects.values import Choice
from ..trace import Trace
from . import effects, identities, list_inputs, lists
from .recipes import RecipeBuilder

UNKNOWN = object()


@dataclass
class Write:
    """`store(owner, new, old)` is given what the location was last known to hold: at first `old`, if that was read.

    It may return what is to be known next, if that is not `new`.
    """

    index: int  # Of the owner, among the call's objects.
    key: object
    value: Recipe
    store: Callable[[Any, Any, Any], object]
    old: Recipe | None = None


def commit(
    writes: Sequence[Write],
    outputs: Sequence[EagerValue],
    objects: Sequence[Any],
    memo: dict[int, Any],
    stored: dict[object, Any] | None,
) -> None:
    """`stored` is the call's, if it may commit more than once."""
    # Every value is made before any is stored, since making a view reads its base.
    for write, new in [(write, write.value(outputs, objects, memo)) for write in writes]:
        old = UNKNOWN if stored is None else stored.get((write.index, write.key), UNKNOWN)
        if old is UNKNOWN and write.old:
            old = write.old(outputs, objects, memo)
        known = write.store(objects[write.index], new, old)
        if stored is not None:
            stored[write.index, write.key] = new if known is None else known


def changed_locations(trace: Trace) -> dict[Location, Any]:
    """Those of the outside world that may have been written by this point, with what they held before the call."""
    before: dict[Location, Any] = {}
    for transaction in trace.journal.transactions:
        before |= {each: old for each, old in transaction.before.items() if each not in before}
    return {
        location: old
        for location, old in before.items()
        if trace.is_outside(location.owner)
        and not isinstance(location, (Staleness, Item))
        and not (is_unchanged(trace, location, old) and location not in trace.flushed)
    }


def _pending_writes(builder: RecipeBuilder, is_final: bool) -> list[Write]:
    trace = builder.trace
    changed = changed_locations(trace)
    writes = [_write(trace, location, old, builder) for location, old in changed.items()]
    writes += [_append(builder, key, is_final) for key in trace.appended]
    for number, (target, key, value) in enumerate(trace.stored_items):
        writes.append(Write(trace.expose(target), number, builder.recipe((key, value)), _store_item))
    if any(isinstance(each, Item) and Contents(each.owner) in changed for each in trace.flags):
        raise ConversionError(
            "A loop looks at a flag in a container that the function also changes.",
            fix="Keep the flag in an attribute, or in a `threading.Event`.",
        )
    return [write for write in writes if write is not None]


def _append(builder: RecipeBuilder, key: int, is_final: bool) -> Write:
    """A flush stores only the items from `start` on, which no earlier one has."""
    trace, start = builder.trace, 0
    target, gained = trace.appended[key]
    usable(gained)  # The paths may have added items that cannot be merged.
    if not is_final:
        trace.flushed_items.setdefault(key, 0)
        trace.journal.log(count := Entry(trace.flushed_items, key))
        start = count.get()
        gained, total = lists.getitem(gained, slice(start, None)), lists.length(gained)
        count.set(total)
    first, items = builder.recipe(start), builder.contents(gained)
    return Write(trace.expose(target), list, lambda *given: (first(*given), items(*given)), _extend)


def result_and_writes(builder: RecipeBuilder, returned: object, transaction: Transaction) -> tuple[Recipe, list[Write]]:
    """How a call is finished. Whatever this refuses, an export must refuse too."""
    trace = builder.trace
    builder.finds_by_lineage = trace.lineages.are_carried
    result = builder.recipe(returned)
    outside = [each for each in transaction.before if trace.is_outside(each.owner)]
    for location in outside:
        if isinstance(location, Staleness):
            usable(location.owner)
    list_inputs.check(trace, outside)
    writes = _pending_writes(builder, is_final=True)
    identities.refuse_shared_containers(trace, builder.made(), builder.segments)
    identities.require_lineages(trace, builder.made(), builder.segments)
    written = [each.owner for each in outside if isinstance(each, Elements)]
    for front in trace.fronts.values():
        if front.is_used:
            front.conclude([box for box in written if box._front == front.name], builder)
    return result, writes


def flush(trace: Trace, is_wanted: Callable[[effects.Call], object] | None = None) -> list[Any]:
    """Have the program store what has been written so far: always, or if its call `is_wanted` to.

    Returns the objects of the function's own making that the outside world can then reach.
    """
    if trace.is_detached or trace.is_unchecked or not trace.has_deferred_writes:
        return []
    if any(type(each) is np.ndarray for each in trace.flushed_objects.values()):  # NumPy writes to it unseen.
        trace.flush_again()
    with setting(grad_enabled, True), trace.unchecked():
        (builder := RecipeBuilder(trace)).finds_by_lineage = trace.lineages.are_carried
        writes = _pending_writes(builder, is_final=False)
    if not writes:
        return []
    trace.flushed.update(changed_locations(trace))
    trace.flushed_objects |= _own_objects(trace, trace.appended_items)

    tracked = [var.requires_grad for var in builder.outputs]
    sites = trace.lineages.sites if builder.finds_by_lineage else None

    def callback(*arrays: Array) -> None:
        call = effects.running.get()
        if call.earlier is None and (is_wanted is None or is_wanted(call)):
            call.has_acted, call.published = True, {}
            given = call.midway(arrays, tracked), call.objects
            with effects.found_by_lineage(
                call, sites, lambda memo: [w.value(*given, memo) for w in writes], call.published
            ):
                commit(writes, *given, call.published, call.stored)
            call.published.pop(identities.OBJECTS, None)

    callback.takes_any_arrays = True  # type: ignore[attr-defined]
    effects.require_python()
    apply(ops.host, *builder.outputs, callback=callback, results=())
    return builder.made()


def _own_objects(trace: Trace, values: Sequence[Any]) -> dict[int, Any]:
    """Those that the function has made, among the values and inside them."""
    found: dict[int, Any] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        value = value._storage() if isinstance(value, Box) else value
        if id(value) in found or is_constant(value) or isinstance(value, Number) or trace.is_outside(value):
            continue
        found[id(value)] = value
        if isinstance(value, Choice):
            pending += value.alternatives
        elif isinstance(value, (tuple, *CONTAINERS)):
            pending += members(value)
        elif trace.journal.birth(value) > trace.start and not isinstance(value, Box):
            pending += [Attribute(value, name).get() for name in attribute_names(value)]
    return found


def is_unchanged(trace: Trace, location: Location, old: Any) -> bool:
    """Whether the location was read, and holds again what it held then."""
    return (isinstance(location, (Elements, Contents)) or location in trace.guarded) and holds(location, old)


def _write(trace: Trace, location: Location, old: Any, builder: RecipeBuilder) -> Write | None:
    owner, key = location.owner, location.key
    if isinstance(location, Contents):
        if list_inputs.is_table(trace, owner):
            before = builder.contents([copy.copy(old[0])])  # The segment itself has gone stale.
            return Write(trace.expose(owner), Contents, builder.contents(owner), list_inputs.store_rows, before)
        builder.refuse_lost_row(owner)
        return Write(trace.expose(owner), Contents, builder.contents(owner), store_changes, builder.contents(old))
    if isinstance(location, Elements):
        if (found := trace.fronts[owner._front].write_back(owner, builder)) is None:
            return None
        recipe, store = found
        return Write(trace.expose(owner), Elements, recipe, lambda box, new, _: store(box, new))
    assert isinstance(location, (Attribute, Entry, Variable))
    kind = type(location)

    def assign(target: Any, new: Any, known: Any) -> None:
        if not same_constant(new, known):
            kind(target, key).set(new)

    known = builder.recipe(old) if location in trace.guarded else None
    return Write(trace.expose(owner), key, builder.recipe(location.get()), assign, known)


def _store_item(target: Any, item: tuple[Any, Any], earlier: object) -> object:
    """Once stored, it only gives way to its later self: something else may have been stored there, or it removed."""
    if isinstance(earlier, tuple):
        try:
            if target[item[0]] is not earlier[1] or same_constant(earlier[1], item[1]):
                return earlier
        except LookupError:
            return earlier
    operator.setitem(target, *item)
    return item


def _extend(target: list[Any], new: tuple[int, list[Any]], earlier: list[Any] | object) -> list[Any]:
    """What a flush has added gives way to its later self, which may have been changed since, or be on the tape."""
    (start, items), flushed = new, earlier if isinstance(earlier, list) else []
    again = flushed[start:]
    if later := {id(old): new for old, new in zip(again, items, strict=False) if not same_constant(old, new)}:
        for position, item in enumerate(target):
            if id(item) in later:
                target[position] = later[id(item)]
    target.extend(items[len(again) :])
    flushed[start:] = [new if id(old) in later else old for old, new in zip(again, items, strict=False)]
    flushed += items[len(again) :]
    return flushed
