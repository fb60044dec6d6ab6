"""A converted function's writes to tensors whose elements others can reach."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import numpy as np

from dy2static.ir.errors import ConversionError
from dy2static.ir.types import Array

from ..core.box import eager_value
from ..core.eager.placement import overlap, overlaps_itself
from ..core.eager.sharing import Borrowed, Revision
from ..core.eager.values import EagerValue
from ..core.front import Recipe, Store
from ..runtime.guards import Slot
from ..runtime.trace import current
from .box import Tensor

_SHARES = "shares its elements with another that is used"


class _Checkout:
    """The copy of shared memory that one call works on. Only what the call changes in it is stored."""

    def __init__(self, value: Borrowed) -> None:
        self.value = value.kept()


def write_back(box: Tensor, position: int, store: Store) -> tuple[Recipe, Store]:
    """For a tensor on borrowed memory, whose new value is the output at `position`."""
    trace = current()
    guards, name = trace.guards, trace.guards.pin(box).name
    if (checkout := f"{name}_checkout") not in trace.exposed:
        guards.require(f"type({name}_) is {guards.constant(Borrowed)}")
        guards.lines.append(f"{checkout} = {guards.constant(_Checkout)}({name}_); {name}_ = {checkout}.value")
    index = trace.exposed.setdefault(checkout, len(trace.exposed))

    def check_in(tensor: Tensor, pair: tuple[EagerValue, _Checkout]) -> None:
        value, copy = pair
        store(tensor, Revision(value, copy.value))
        copy.value = value

    return lambda found, objects, _: (found[position], objects[index]), check_in


def guard(written: Sequence[Tensor], used: Sequence[Slot]) -> None:
    """Each tensor from outside is a separate input, so one that is written must share its elements with no other."""
    guards = current().guards
    arrays = [slot for slot in guards.slots.values() if isinstance(slot.value, np.ndarray)]
    found = _sharing(written, [slot.value for slot in used], [slot.value for slot in arrays])
    lists = (f"[{', '.join(slot.name for slot in slots)}]" for slots in (map(guards.pin, written), used, arrays))
    guards.require(f"{guards.constant(_sharing)}({', '.join(lists)}) == {found!r}")
    if isinstance(found, str):
        raise ConversionError(
            f"A tensor from outside is written in place, and {found}.",
            fix="Pass a copy; or pass the base tensor alone, and take the view inside the function.",
        )


def _sharing(written: Sequence[Tensor], tensors: Sequence[Tensor], arrays: Sequence[Array]) -> str | list[int]:
    """Why one of `written` cannot be written back; or else the positions of those that are on borrowed memory."""
    for tensor in tensors:
        if tensor._root is not None or type(tensor._value) is Borrowed:
            break
    else:
        return []
    users = collections.Counter(id(tensor if tensor._root is None else tensor._root) for tensor in tensors)
    if any(users[id(tensor if tensor._root is None else tensor._root)] > 1 for tensor in written):
        return _SHARES
    borrowed = {id(tensor): value for tensor in tensors if type(value := eager_value(tensor)) is Borrowed}
    positions = [position for position, tensor in enumerate(written) if id(tensor) in borrowed]
    for key in (id(written[position]) for position in positions):
        own = borrowed[key]
        if not own.is_writeable:
            return "is read-only"
        others = [value.memory for other, value in borrowed.items() if other != key]
        if overlaps_itself(own.memory) or any(overlap(own.memory, other) for other in (*others, *arrays)):
            return _SHARES
    return positions
