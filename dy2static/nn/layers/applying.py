"""The base of layers that have no state, and only pass their settings on to a function."""

from __future__ import annotations

from typing import Any

from ...tensor.box import Tensor
from ..layer import Layer


class Applying(Layer):
    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = settings

    def extra_repr(self) -> str:
        shown = {name: value for name, value in self._settings.items() if value is not None}
        return ", ".join(f"{name}={'...' if isinstance(value, Tensor) else value}" for name, value in shown.items())
