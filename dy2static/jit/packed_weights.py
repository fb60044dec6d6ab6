"""The panels of weights, each kept for as long as the value that it was made from.

An update replaces a tensor's value, so panels cannot go stale. Shared memory comes as a new value on each call.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from dy2static.executor.cpu.weights import PackedWeight, panels_of
from dy2static.ir.types import Array

from ..core.eager.values import EagerValue

_kept = (weakref.WeakKeyDictionary[EagerValue, Array](), weakref.WeakKeyDictionary[EagerValue, Array]())


def panels_for(weights: Sequence[PackedWeight], inputs: Sequence[EagerValue]) -> list[Array]:
    found = []
    for position, is_transposed in weights:
        value, kept = inputs[position], _kept[is_transposed]
        if (panels := kept.get(value)) is None:
            panels = panels_of(value.array, is_transposed)
            if type(value) is EagerValue:  # Others may be on memory that is not ours.
                kept[value] = panels
        found.append(panels)
    return found
