"""The bases of layers that have no state, and only pass their settings on to a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ...tensor.box import Tensor
from ..layer import Layer


class Stateless(Layer):
    """A subclass names the function that its `forward` calls: `class ReLU(..., function=functional.relu)`."""

    _function: ClassVar[Callable[..., Tensor]]  # Read from the class, so that it is guarded once for all its layers.

    def __init_subclass__(cls, function: Callable[..., Tensor] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if function is not None:
            cls._function = function


class Applying(Stateless):
    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = settings

    def extra_repr(self) -> str:
        shown = {name: value for name, value in self._settings.items() if value is not None}
        return ", ".join(f"{name}={'...' if isinstance(value, Tensor) else value}" for name, value in shown.items())


class Unary(Applying):
    def forward(self, x: Tensor) -> Tensor:
        return type(self)._function(x, **self._settings)
