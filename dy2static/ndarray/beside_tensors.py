"""A write to an outside array on whose memory a tensor lies."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir.errors import ConversionError
from dy2static.ir.types import Array

from ..core.box import Box, eager_value
from ..core.eager.placement import overlap
from ..core.eager.sharing import Borrowed
from ..runtime.guards import Guards
from .box import NDArray


def guard_against_tensors(guards: Guards, written: Sequence[NDArray]) -> None:
    """The tensor is a separate input, which would not see the write."""
    tensors = [
        each for each in guards.slots.values() if isinstance(each.value, Box) and not isinstance(each.value, NDArray)
    ]
    if not tensors:
        return
    names = {guards.slots[id(box)].name for box in written}
    arrays = [each for each in guards.slots.values() if each.name in names and not isinstance(each.value, Box)]
    found = _are_shared([each.value for each in arrays], [each.value for each in tensors])
    lists = (f"[{', '.join(slot.name for slot in slots)}]" for slots in (arrays, tensors))
    guards.require(f"{guards.constant(_are_shared)}({', '.join(lists)}) is {found}")
    if found:
        raise ConversionError(
            "An array from outside is written in place, and shares memory with a tensor that is used.",
            fix="Write through the tensor alone, or pass a copy.",
        )


def _are_shared(arrays: Sequence[Array], tensors: Sequence[Box]) -> bool:
    values = (value for value in map(eager_value, tensors) if type(value) is Borrowed)
    return any(overlap(array, value.memory) for value in values for array in arrays)
