"""Layers that hold other layers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Self

from .layer import Layer


class LayerList(Layer):
    """A list whose layers count as sublayers, named by their positions."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self._names: list[str] = []
        self.extend(sublayers or [])

    def add_sublayer(self, name: str, sublayer: Layer) -> Layer:
        if not isinstance(sublayer, Layer):
            raise TypeError(f"{type(self).__name__} holds layers, but got {type(sublayer).__name__}")
        if name not in self._names:
            self._names.append(name)
        return super().add_sublayer(name, sublayer)

    def append(self, sublayer: Layer) -> Self:
        self.add_sublayer(str(len(self._names)), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        for sublayer in sublayers:
            self.append(sublayer)
        return self

    def _layers(self) -> list[Layer]:
        return [getattr(self, name) for name in self._names]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return getattr(self, index)
        return type(self)._of(self._layers()[index]) if isinstance(index, slice) else self._layers()[index]

    @classmethod
    def _of(cls, layers: list[Layer]) -> Self:
        return cls().extend(layers)

    def __setitem__(self, index: int, sublayer: Layer) -> None:
        self.add_sublayer(self._names[index], sublayer)

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._layers())


class Sequential(LayerList):
    """Calls its layers in order. Each is given alone or as a (name, layer) pair."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for position, entry in enumerate(layers):
            self.add_sublayer(*(entry if isinstance(entry, (list, tuple)) else (str(position), entry)))

    def forward(self, input: Any) -> Any:
        for layer in self._layers():
            input = layer(input)
        return input
