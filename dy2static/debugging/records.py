"""The forms in which the debugging tools keep a value, to compare it later."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static.executor.places import to_host
from dy2static.ir.types import Array

from ..core.eager.values import EagerValue


class Outline(NamedTuple):
    """What there is to compare of an object whose parts have names of their own."""

    text: str
    detail: list[str] | str | bytes | None = None  # Its attributes' names, its keys, or its hidden state.
    data: Any = None  # A deep copy, if its parts have no names after all.


class TorchValue(EagerValue):
    """A copy of the elements of one of PyTorch's tensors. `text` has all else that must agree."""

    __slots__ = ("text",)

    def __init__(self, array: Array, traits: Sequence[str]) -> None:
        self.array, self.origin, self.text = array, None, ", ".join(traits)


def has_same_bits(first: Array, second: Array) -> bool:
    a, b = (np.asarray(to_host(each)) for each in (first, second))
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.size < 4096 or a.dtype.hasobject or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    return bool(np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}")))
