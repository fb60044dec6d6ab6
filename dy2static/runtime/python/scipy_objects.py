"""Guarding the state of SciPy's objects from outside, such as a frozen distribution, when a call on one is folded.

The library reads the real objects. So all their data is constant, and none of it may have been changed by the trace.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...core.structures import entries
from ..control.writes import changed_locations
from ..objects.kinds import attribute_names
from ..objects.opacity import hidden_base
from ..objects.purity import is_scipy_object, untraceable
from ..trace import Trace


def guard_state(trace: Trace, values: Iterable[object]) -> None:
    guards, seen = trace.guards, set[int]()
    for value in values:
        if is_scipy_object(value) and trace.journal.birth(value) < 0:
            slot = guards.pin(value)
            _guard(trace, value, slot.name, slot.path, seen)
    changed = [each.owner for each in (*changed_locations(trace), *trace.calls_out.assigned)] if seen else []
    changed += [
        *trace.calls_out.mutated.values(),
        *(each[0] for each in (*trace.appended.values(), *trace.stored_items)),
    ]
    if any(id(guards.real.get(id(each), each)) in seen for each in changed):
        raise untraceable("Using an object of SciPy's that the converted function changes", "Make a new one instead.")


def _guard(trace: Trace, value: object, expression: str, path: str, seen: set[int]) -> None:
    guards, is_object = trace.guards, is_scipy_object(value)
    if is_object and id(value) in seen:
        return
    parts = getattr(value, "__dict__", None) if is_object else value
    if is_object:
        seen.add(id(value))
        guards.require(f"type({expression}) is {guards.constant(type(value))}")
        for name in (
            each for each in attribute_names(value) if each not in getattr(value, "__dict__", ())
        ):  # Its slots.
            _guard(trace, getattr(value, name), f"{expression}.{name}", f"{path}.{name}", seen)
    if not isinstance(parts, (dict, list, tuple)):
        if not (callable(value) or hidden_base(value)):  # Code does not change, and a generator is not drawn from.
            guards.watch(value, expression, path)
    else:
        seen.add(id(value))
        held = f"{expression}.__dict__" if is_object else expression
        size = (
            f"list({held}) == {guards.constant(list(parts))}"
            if isinstance(parts, dict)
            else f"len({held}) == {len(parts)}"
        )
        guards.require(f"type({expression}) is {guards.constant(type(value))} and {size}")
        for key, part in entries(parts):
            _guard(trace, part, f"{held}[{guards.constant(key)}]", f"{path}.{key}", seen)
