"""Layers that hold other layers, or parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypeAlias

from dy2static.ir.errors import user_error

from .layer import Layer
from .parameter import Parameter

__all__ = ["LayerDict", "LayerList", "ParameterList", "Sequential"]


NamedLayers: TypeAlias = "Mapping[str, Layer] | LayerDict | Iterable[tuple[str, Layer]]"


class _Ordered(Layer):
    """Its sublayers are attributes like any layer's, and `_names` keeps their order."""

    def __init__(self) -> None:
        super().__init__()
        self._names: list[str] = []

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Layer) and name not in self._names:
            self._names.append(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._names:
            self._names.remove(name)

    def add_sublayer(self, name: str, sublayer: Layer) -> Layer:
        if sublayer is not None and not isinstance(sublayer, Layer):
            raise user_error(TypeError, f"{type(self).__name__} holds layers, but got {type(sublayer).__name__}")
        super().add_sublayer(name, sublayer)
        if name not in self._names:  # None keeps its place too.
            self._names.append(name)
        return sublayer

    def _layers(self) -> list[Layer]:
        return [getattr(self, name) for name in self._names]

    def _renumber(self, layers: list[Layer]) -> None:
        for name in list(self._names):
            delattr(self, name)
        self.extend(layers)

    def append(self, sublayer: Layer) -> Self:
        number = len(self._names)
        while str(number) in self._names:
            number += 1
        self.add_sublayer(str(number), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        for sublayer in list(sublayers):
            self.append(sublayer)
        return self

    def insert(self, index: int, sublayer: Layer) -> Self:
        """Put a layer before position `index`. All the layers are then named by their positions."""
        layers = self._layers()
        self.append(sublayer)  # Checks it before anything is removed.
        layers.insert(index, sublayer)
        self._renumber(layers)
        return self

    def __getitem__(self, index: int | str | slice) -> Any:
        if isinstance(index, str):
            return getattr(self, self._name_at(index))
        if isinstance(index, slice):
            return (Sequential() if isinstance(self, Sequential) else LayerList()).extend(self._layers()[index])
        return self._layers()[index]

    def _name_at(self, index: int | str) -> str:
        if isinstance(index, str) and index not in self._names:
            raise KeyError(index)
        return index if isinstance(index, str) else self._names[index]

    def __setitem__(self, index: int | str, sublayer: Layer) -> None:
        self.add_sublayer(index if isinstance(index, str) else self._names[index], sublayer)

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._layers())


class LayerList(_Ordered):
    """A list whose layers count as sublayers, named by their positions."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend([] if sublayers is None else sublayers)

    def __delitem__(self, index: int | slice) -> None:
        layers = self._layers()
        del layers[index]
        self._renumber(layers)

    def pop(self, key: int | slice) -> Any:
        """Remove and return the layer at a position."""
        removed = self[key]
        del self[key]
        return removed


class Sequential(_Ordered):
    """Calls its layers in order. Each is given alone or as a (name, layer) pair, or all in one dict."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        entries = layers[0].items() if len(layers) == 1 and isinstance(layers[0], dict) else layers
        for position, entry in enumerate(entries):
            self.add_sublayer(*(entry if isinstance(entry, (list, tuple)) else (str(position), entry)))

    def __delitem__(self, index: int | str) -> None:
        delattr(self, self._name_at(index))

    def forward(self, input: Any) -> Any:
        for layer in self._layers():
            input = layer(input)
        return input


class LayerDict(Layer):
    """An ordered dict whose layers count as sublayers. Any text can be a key, even `keys` or `train`."""

    def __init__(self, sublayers: NamedLayers | None = None) -> None:
        super().__init__()
        self._entries: dict[str, Layer] = {}
        self.update({} if sublayers is None else sublayers)

    def _own_layers(self) -> list[tuple[str, Layer]]:
        return [(name, layer) for name, layer in self._entries.items() if layer is not None]

    def add_sublayer(self, name: str, sublayer: Layer) -> Layer:
        if not isinstance(name, str) or not (sublayer is None or isinstance(sublayer, Layer)):
            found = f"{type(name).__name__} and {type(sublayer).__name__}"
            raise user_error(TypeError, f"{type(self).__name__} maps text to layers, but got {found}")
        self._entries[name] = sublayer
        return sublayer

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Layer):
            self.add_sublayer(name, value)
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Layer:
        if name == "_entries" or name not in self._entries:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._entries[name]

    def __getitem__(self, key: str) -> Layer:
        return self._entries[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def keys(self) -> Iterable[str]:
        return self._entries.keys()

    def values(self) -> Iterable[Layer]:
        return self._entries.values()

    def items(self) -> Iterable[tuple[str, Layer]]:
        return self._entries.items()

    def pop(self, key: str) -> Layer:
        return self._entries.pop(key)

    def clear(self) -> None:
        self._entries.clear()

    def update(self, sublayers: NamedLayers) -> None:
        """Add the layers of a dict, or of (name, layer) pairs."""
        for name, sublayer in sublayers.items() if isinstance(sublayers, (Mapping, LayerDict)) else sublayers:
            self.add_sublayer(name, sublayer)


class ParameterList(Layer):
    """A list whose parameters count as the layer's own, named by their positions."""

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        self._count = 0
        for parameter in [] if parameters is None else parameters:
            self.append(parameter)

    def append(self, parameter: Parameter) -> Self:
        self.add_parameter(str(self._count), parameter)
        self._count += 1
        return self

    def _items(self) -> list[Parameter]:
        return [getattr(self, str(position)) for position in range(self._count)]

    def __getitem__(self, idx: int | slice) -> Any:
        return self._items()[idx]

    def __setitem__(self, idx: int, param: Parameter) -> None:
        self.add_parameter(str(range(self._count)[idx]), param)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self._items())
