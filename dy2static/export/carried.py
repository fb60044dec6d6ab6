"""What one call of a model leaves for the next: turning the trace's writes into updates of its inputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from dy2static.ir import types
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Var

from ..runtime import branches
from ..runtime.aliases import Staleness
from ..runtime.journal import Contents, Elements, Entry, Place, Region, plain_copy
from ..runtime.kinds import same_constant
from ..runtime.values import Retrace
from ..tensor.box import Tensor
from ..tensor.number import Number, number_dtype, number_value

if TYPE_CHECKING:
    from .tracing import ExportTrace


class Carried(NamedTuple):
    param: Var
    value: Var
    in_place: bool


def carried_values(trace: ExportTrace, region: Region) -> list[Carried]:
    """A write that no later call would read is dropped. One that changes how a call is traced is refused."""
    found: dict[Var, Carried] = {}
    written = [(place, old) for place, old in region.before.items() if trace.is_outside(place.owner)]
    for place, old in written:
        if isinstance(place, Staleness):
            branches.usable(place.owner)
        elif isinstance(place, Elements) and place.get() is not old:
            param = trace.param_of(place.owner)
            found[param] = Carried(param, trace.as_var(trace.read_box(place.owner)), True)
    for place, old in written:
        if isinstance(place, Contents) or place in trace.read_places:
            path = trace.guards.pin(place.owner).path
            if not isinstance(place, Contents):
                path = place.key if isinstance(place, Entry) else f"{path}.{place.key}"
            found.update((each.param, each) for each in _rebound(trace, place, path, old, place.get()))
    return list(found.values())


def _rebound(trace: ExportTrace, place: Place, path: str, old: Any, new: Any) -> Iterator[Carried]:
    habits, new = trace.guards.habits, branches.usable(new)
    if same_constant(old, new):
        return
    if isinstance(old, Tensor) and isinstance(new, Tensor) and _holders(trace, old) == 1:
        param, value = trace.param_of(old), trace.as_var(new._read())
        if types.compatible(param.type, value.type, lambda _a, _b: True):
            if not types.covers(param.type, value.type):
                pairs = zip(param.shape, value.shape, strict=True)
                trace.guards.open_sizes[id(old)] = tuple(a if isinstance(a, int) and a == b else -1 for a, b in pairs)
                raise Retrace
            yield Carried(param, value, False)
            return
    elif isinstance(old, Number) and number_dtype(new) == old.value.dtype:
        yield Carried(trace.as_var(old.value), trace.as_var(number_value(new, old.value.dtype)), False)
        trace.as_var(old.value).name = path
        return
    elif type(old) in (int, float) and len(habits.numbers.get(path, ())) < 3:
        habits.numbers[path] = {0, 1, 2}  # A number that has been seen to keep changing becomes an input.
        raise Retrace
    elif type(old) is type(new) and isinstance(old, (tuple, list, dict)) and _keys(old) == _keys(new):
        for key in _keys(old):
            yield from _rebound(trace, place, f"{path}[{key!r}]", old[key], new[key])
        return
    raise ConversionError(
        f"{place.label} is read and then replaced by another kind of value, which an exported model cannot keep.",
        why="From one call to the next, it keeps only tensors of one dtype and rank, and numbers of one type.",
        fix="Make it a tensor from the start, held in one place; or pass it in, and return the new value.",
        at=trace.written_at.get(place),
    )


def _keys(container: Any) -> list[Any]:
    return list(container if isinstance(container, dict) else range(len(container)))


def _holders(trace: ExportTrace, tensor: Tensor) -> int:
    """How many of the places that the trace read held this tensor. Only one of them would see a new one."""
    before = trace.journal.regions[0].before
    held = [before[place] if place in before else place.get() for place in trace.guarded]
    for slot in trace.guards.slots.values():
        is_read = id(slot.value) not in trace.guards.unopened and slot.path != "globals"
        if is_read and isinstance(slot.value, (tuple, list, dict)):
            contents = before.get(Contents(slot.value)) or plain_copy(slot.value)
            held += contents.values() if isinstance(contents, dict) else contents
    return sum(each is tensor for each in held)
