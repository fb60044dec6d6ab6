"""What locations, containers and arrays hold at one moment, so that it can be put back."""

from __future__ import annotations

import array
import functools
import io
import pickle
import random
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from dy2static.ir.types import Array

from ..core.structures import same_members
from ..runtime.objects.journal import Contents, Location, plain_copy
from ..runtime.objects.kinds import is_constant
from .reach import is_torch_generator
from .records import has_same_bits

if TYPE_CHECKING:
    from .pytorch import Held

_ATOMS = {int, float, str, bool, bytes, type(None)}


class _NotDataError(Exception):
    pass


class Snapshot:
    """An array that is as it was in the `earlier` one is not copied again."""

    def __init__(self, earlier: Snapshot | None = None) -> None:
        self.locations: dict[Location, Any] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._arrays: dict[int, tuple[Array, Array]] = {}
        self._earlier_arrays = earlier._arrays if earlier else {}
        self._tensors: dict[int, Held] = {}  # PyTorch's.
        self._earlier_tensors: dict[int, Held] = earlier._tensors if earlier else {}
        self._setters: list[Callable[[], None]] = []  # Each restores the state of an opaque object.

    def restore(self) -> None:
        for location, value in self.locations.items():
            if location.get() is not value:
                location.set(value)
        for container, contents in self._containers.values():
            if not same_members(container if type(container) in (list, dict) else plain_copy(container), contents):
                Contents(container).set(contents)
        for target, kept in self._arrays.values():
            if target.shape != kept.shape and target.size == kept.size:
                target.shape = kept.shape
            if target.shape == kept.shape and _is_writeable(target) and not has_same_bits(target, kept):
                target[...] = kept
        for held in reversed(self._tensors.values()):  # A gradient first, since it has to fit its tensor.
            held.restore()
        for setter in self._setters:
            setter()

    def hold(self, location: Location) -> Any:
        return self.locations.setdefault(location, location.get())

    def contents(self, container: Any) -> Any:
        """A plain copy of a list, dict, set or deque."""
        if id(container) not in self._containers:
            self._containers[id(container)] = container, plain_copy(container)
        return self._containers[id(container)][1]

    def elements(self, value: Array) -> Array:
        """On the host or a GPU, as `value` is. Only what nothing can write to, such as a mapped file, is not a copy."""
        if is_frozen(value):
            return value
        if id(value) not in self._arrays:
            earlier = self._earlier_arrays.get(id(value))
            is_unchanged = earlier is not None and has_same_bits(*earlier)
            self._arrays[id(value)] = earlier if earlier and is_unchanged else (value, value.copy())
        return self._arrays[id(value)][1]

    def torch_tensor(self, tensor: Any) -> Held:
        from .pytorch import Held

        if id(tensor) not in self._tensors:
            self._tensors[id(tensor)] = Held(tensor, self._earlier_tensors.get(id(tensor)))
        return self._tensors[id(tensor)]

    def hidden_state(self, value: Any) -> bytes | None:
        """That of an opaque object, such as a generator of random numbers."""
        state: Any
        put: Callable[..., None]
        if isinstance(value, np.random.RandomState):
            state, put = value.get_state(legacy=False), value.set_state
        elif isinstance(value, np.random.BitGenerator):
            state, put = value.state, functools.partial(setattr, value, "state")
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            state, put = value.getstate(), value.setstate
        elif is_torch_generator(value):
            self._setters.append(functools.partial(value.set_state, state := value.get_state()))
            return bytes(state.numpy())
        elif isinstance(value, (bytearray, array.array)):
            state, put = value[:], functools.partial(value.__setitem__, slice(None))
        elif isinstance(value, (io.StringIO, io.BytesIO)) and not value.closed:
            self._setters.append(functools.partial(_refill, value, value.getvalue(), value.tell()))
            return b""  # It may hold floats as text, so it is not compared.
        else:
            return None
        self._setters.append(functools.partial(put, state))
        return pickle.dumps(state)

    def keeps_empty(self, cached: functools._lru_cache_wrapper[Any]) -> bool:
        """A `functools.cache` can be put back only if it has nothing yet."""
        if is_empty := not cached.cache_info().currsize:
            self._setters.append(cached.cache_clear)
        return is_empty

    def data(self, value: Any) -> Any:
        """A deep copy of lists, tuples and dicts of constants and arrays. None if there is anything else inside."""
        try:
            return self._data(value)
        except (_NotDataError, RecursionError):
            return None

    def _data(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            contents = self.contents(value)
            is_flat = _are_atoms(contents.values())
            return contents if is_flat else {key: self._data(item) for key, item in contents.items()}
        if kind is list or kind is tuple:
            contents = self.contents(value) if kind is list else value
            return contents if _are_atoms(contents) else kind([self._data(item) for item in contents])
        if is_constant(value):
            return value
        if kind is np.ndarray and not value.dtype.hasobject:
            return self.elements(value)
        raise _NotDataError


def is_array(value: Any) -> bool:
    """NumPy's or CuPy's."""
    return issubclass(type(value), (np.ndarray, getattr(sys.modules.get("cupy"), "ndarray", np.ndarray)))


def is_frozen(value: Array) -> bool:
    """Whether nothing can write to it."""
    return not _is_writeable(value) and not (isinstance(value.base, np.ndarray) and value.base.flags.writeable)


def _refill(stream: Any, contents: str | bytes, position: int) -> None:
    if not stream.closed:
        if stream.getvalue() != contents:
            stream.seek(0)
            stream.truncate()
            stream.write(contents)
        stream.seek(position)


def _are_atoms(items: Iterable[Any]) -> bool:
    return _ATOMS.issuperset(map(type, items))


def _is_writeable(value: Array) -> bool:
    return not isinstance(value, np.ndarray) or value.flags.writeable
