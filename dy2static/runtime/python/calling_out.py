"""Running the user's own Python in mid-program. It sees every earlier write, and the program sees its writes.

The program loads outside arrays again. The numbers and boxes that the function's source shows it to change come back
as results. Any other change to something that the trace relies on is refused: beforehand if it shows, or else when
it happens.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from dy2static.executor.places import to_host
from dy2static.ir import dims, ops, types
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.types import Array, Type

from ...core.box import Box, eager_value
from ...core.eager import cuts
from ...core.eager.sharing import Borrowed
from ...core.number import number_dtype
from ...core.speculation import Retrace
from ...core.structures import members, same_members
from ..control import effects, refreshing, writes
from ..control.recipes import RecipeBuilder
from ..guards import READ_AGAIN, SHARED_WITH_HOST
from ..objects.journal import CONTAINERS, Attribute, Contents, Elements, Location, holds, plain_copy
from ..objects.kinds import is_python_class, same_array
from ..objects.reach import Reach
from ..objects.values import MISSING
from ..trace import Trace, current
from . import kept_arrays

Run: TypeAlias = Callable[[Callable[..., Any], Sequence[Any]], Sequence[Array]]


def call_out(run: Run, function: Callable[..., Any], args: Sequence[Any], results: Sequence[Type]) -> Sequence[Value]:
    """Have the program call `run(function, args)`."""
    trace = effects.require_python()
    at, calls_out = trace.here(), trace.calls_out
    builder = RecipeBuilder.for_host(trace)
    builder.recipe((function, args))
    reach = Reach(function, args)
    boxes = _changed_boxes(trace, reach, args)

    def must_stay(value: object) -> bool:
        return _is_mutable(value) and not _is_among(value, boxes) and not _shows_outside_array(trace, value)

    made = list(filter(must_stay, builder.made()))
    if not trace.loop_depth and any(id(each) in trace.appended for each in reach.mutated):
        trace.flush_again()  # So that a change to an earlier item is noticed.
    if builder.tracked and cuts.is_marking():
        _note_fed(trace, reach, boxes)
    watches, published = trace.let_python_write(), writes.flush(trace)
    reachable = [id(each) for each in published if must_stay(each)]

    seems_to_keep = bool(reach.assigned) or not all(isinstance(each, Box) for each in reach.mutated)
    arrays = kept_arrays.own_among(trace, builder.made())

    def act(given: tuple[Any, ...]) -> Sequence[Array]:
        call, (real, arguments, changing, copies, handed) = effects.running.get(), given
        held = [
            each
            for each in kept_arrays.still_held(call, call.refreshed)
            if not any(each is other for other in changing)
        ]
        kept_arrays.note(call, handed, handovers)
        checks = [watch(call.objects) for watch in watches]
        locations = [kind(call.objects[index], key) for kind, index, key in calls_out.relied_on]
        lent = [each.memory for location in locations if type(each := location.get()) is Borrowed]
        copies = [*copies, *held, *lent, *(call.published[key] for key in reachable if key in call.published)]
        before, states = [each.get() for each in locations], list(map(_state, copies))
        with call.unlocked(takes_signals=True):
            found = run(real, arguments)
        for check in checks:
            check()
        for location, old in zip(locations, before, strict=True):
            if not holds(location, old):
                raise _lost(location.label, "and the converted function relies on that", at)
        for copy, old in zip(copies, states, strict=True):
            if not (same_array(to_host(copy), old) if isinstance(old, np.ndarray) else same_members(_state(copy), old)):
                if any(copy is each for each in lent):
                    raise _lost("The memory of a tensor", "which the converted function uses", at)
                raise _lost(f"A {type(copy).__name__}", "which the converted function has made", at)
        found = [each.copy() for each in found] if handed else found  # The program must not be what keeps one.
        return [*found, *(_elements(each, dtype) for each, dtype in zip(changing, dtypes, strict=True))]

    values = [box._read() for box in boxes]
    dtypes, kinds = (
        [each.dtype for each in values],
        [types.map_symbols(each.type, lambda _: dims.ANY) for each in values],
    )
    builder.recipe(given := (function, args, tuple(boxes), tuple(made), tuple(arrays)))
    handovers = kept_arrays.hand_over(trace, arrays, seems_to_keep)
    found = effects.on_host(act, given, [*results, *kinds], what="`host_call`", builder=builder, published=published)
    handed_before, calls_out.handed = calls_out.handed, {}  # Python's own arrays have these writes already.
    for box, old, new in zip(boxes, values, found[len(results) :], strict=True):
        with setting(grad_enabled, False):
            box._write(ops.reshape(ops.detach(new), old.sizes))
    calls_out.handed = handed_before
    refreshing.read_again(trace, [each for each in reach.assigned if trace.guards.is_noted(READ_AGAIN, each)])
    return found[: len(results)]


def _note_fed(trace: Trace, reach: Reach, changed: Sequence[Box]) -> None:
    """What the call leaves behind may depend on what is being differentiated, and would come back as a constant."""
    problem = "which a gradient might have to pass through"
    if any(types.dtype_kind(box.dtype) in "fc" for box in changed):
        raise _lost("An array or a tensor", problem, None)
    trace.calls_out.fed += [(each, False) for each in reach.objects()]
    trace.calls_out.fed += [(each, True) for each in (*reach.mutated, *reach.written)]
    for each in reach.mutated:
        if trace.guards.is_noted(SHARED_WITH_HOST, trace.guards.real.get(id(each), each)):
            raise _lost(f"A {type(each).__name__}", problem, None)
    for location in reach.assigned:
        is_float = (dtype := number_dtype(location.visible())) is not None and types.dtype_kind(dtype) == "f"
        if is_float and trace.guards.is_noted(READ_AGAIN, location):
            raise _lost(location.label, problem, None)


def _is_among(value: object, others: Sequence[object]) -> bool:
    storage = value._storage() if isinstance(value, Box) else value
    return any(storage is each for each in others)


def _shows_outside_array(trace: Trace, value: object) -> bool:
    return isinstance(value, Box) and trace.fronts[value._front].stores_at_once and trace.is_outside(value._storage())


def _changed_boxes(trace: Trace, reach: Reach, args: Sequence[Any]) -> list[Box]:
    """Notes the rest of what the function changes. A tensor among its arguments arrives as a copy."""
    boxes: dict[int, Box] = {}
    for each in reach.mutated:
        if not isinstance(each, Box):
            if not trace.is_outside(each) and trace.journal.birth(each) > trace.start:
                raise _lost(f"A {type(each).__name__}", "which the converted function has made", None)
            trace.calls_out.mutated[id(each)] = each
        elif trace.fronts[each._front].stores_at_once:
            if not (each._is_scalar or trace.is_outside(each._storage())):
                if each._read().requires_grad:
                    raise _lost("An array", "whose gradient is wanted", None)
                boxes[id(each._storage())] = each._storage()
        elif not any(each is argument for argument in args):
            trace.calls_out.mutated[id(each)] = boxes[id(each._storage())] = each._storage()
    for location in reach.assigned:
        if trace.journal.birth(location.owner) > trace.start:
            raise _lost(location.label, "of an object that the converted function has made", None)
        trace.calls_out.assigned[location] = trace.here()
    return list(boxes.values())


def _is_mutable(value: object) -> bool:
    if isinstance(value, Box):
        is_loaded_again = current().fronts[value._front].stores_at_once and current().is_outside(value._storage())
        return not (value._is_scalar or is_loaded_again)
    return isinstance(value, CONTAINERS) or (is_python_class(type(value)) and type(value).__module__[:9] != "dy2static")


def _state(value: Any) -> Any:
    if isinstance(value, Box):
        return [eager_value(value)]
    if hasattr(value, "strides"):
        return to_host(value).copy()
    return members(plain_copy(value) if isinstance(value, CONTAINERS) else getattr(value, "__dict__", ()))


def _elements(real: Any, dtype: types.DType) -> Array:
    return np.array(to_host(eager_value(real).array if isinstance(real, Box) else real), dtype, order="C")


def _lost(what: str, which: str, at: Span | None) -> ConversionError:
    return ConversionError(
        f"A host call changes {what[0].lower()}{what[1:]}, {which}.",
        why="The program could not follow that change.",
        fix="Return the new values from the host call.",
        at=at,
    )


def conclude(trace: Trace) -> None:
    """Decide what the calls must leave alone, now that it is known what the function goes on to use."""
    calls_out, guards = trace.calls_out, trace.guards
    if not calls_out.has_begun:
        return
    kept_arrays.conclude(trace)
    written = writes.changed_locations(trace)
    used: dict[Location, Any] = calls_out.read_after | written
    changing = [each for each in calls_out.assigned if each in used and not guards.is_noted(READ_AGAIN, each)]
    for location in changing:
        if not refreshing.is_number(location.visible()):
            problem = "which is not a number, and the converted function uses it afterwards"
            raise _lost(location.label, problem, calls_out.assigned[location])
        guards.note(READ_AGAIN, location)
    if changing:
        raise Retrace
    slots = [each for each in guards.slots.values() if isinstance(each.value, CONTAINERS) and each.path != "globals"]
    opened = [each.value for each in slots if id(each.value) not in (*guards.unopened, *guards.stand_ins)]
    if shared := [
        each for each in opened if not calls_out.mutated.keys().isdisjoint((id(each), id(guards.real.get(id(each)))))
    ]:
        if not all(id(each) in guards.real for each in shared):
            raise _lost(f"A {type(shared[0]).__name__}", "which the converted function looks into", None)
        for each in shared:
            guards.note(SHARED_WITH_HOST, guards.real[id(each)])
        raise Retrace
    flagged = {Contents(each.owner) for each in trace.flags}.union(trace.flags)
    for location in (each for each in (*used, *map(Contents, opened)) if each not in flagged):
        is_only_read = location not in written
        if calls_out.only_waits_at and is_only_read and location in used and _is_data(location):
            raise ConversionError(
                f"This loop only waits, and {location.label} is used afterwards.",
                why="A program reads that when the call begins.",
                fix="Do the waiting outside the converted function.",
                at=calls_out.only_waits_at,
            )
        if isinstance(location, Elements):
            if id(location.owner) in calls_out.mutated or trace.fronts[location.owner._front].stores_at_once:
                continue
            location = Attribute(location.owner, "_value")
        elif isinstance(location, Contents) and id(location.owner) in guards.unopened:
            continue
        if not guards.is_noted(READ_AGAIN, location):
            calls_out.relied_on.append(found := (type(location), trace.expose(location.owner), location.key))
            calls_out.awaited += [found] * is_only_read


def _is_data(location: Location) -> bool:
    value = location.get()
    return not (callable(value) or value is MISSING or isinstance(value, (ModuleType, Value, Box)))
