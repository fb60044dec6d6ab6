"""Where arrays live, which place is the default, and moving arrays between places."""

from __future__ import annotations

import functools
import operator
import os
import re
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir.errors import user_error
from dy2static.ir.types import Array

from .cuda import device


class Place:
    """The CPU, or one GPU. There is one object for each."""

    __slots__ = ("gpu",)
    gpu: int | None

    def __new__(cls, gpu: int | None) -> Place:
        return _place(gpu)

    def __reduce__(self) -> tuple[type[Place], tuple[int | None]]:
        return Place, (self.gpu,)

    def __repr__(self) -> str:
        return f"Place({self.name})"

    @property
    def name(self) -> str:
        return "cpu" if self.gpu is None else f"gpu:{self.gpu}"

    def is_cpu_place(self) -> bool:
        return self.gpu is None

    def is_gpu_place(self) -> bool:
        return self.gpu is not None

    def gpu_device_id(self) -> int:
        return self.gpu or 0


class CPUPlace(Place):
    """The CPU, as a place."""

    __slots__ = ()

    def __new__(cls) -> Any:
        return _place(None)


class CUDAPlace(Place):
    """One GPU, as a place."""

    __slots__ = ()

    def __new__(cls, device_id: int) -> Any:
        return as_place(operator.index(device_id))


@functools.cache
def _place(gpu: int | None) -> Place:
    place: Place = object.__new__(CPUPlace if gpu is None else CUDAPlace)
    place.gpu = gpu
    return place


CPU = Place(None)

# `is_simple` spares every op the question of where it runs: it holds while all arrays are on the CPU.
state = SimpleNamespace(default=None, is_simple=False, was_complicated=False)


def complicate() -> None:
    state.is_simple, state.was_complicated = False, True


def as_place(given: Place | int | str) -> Place:
    """A `Place`, the number of a GPU, or a name such as "cpu" or "gpu:1". Raises if there is no such device."""
    match = re.fullmatch(r"cpu|(gpu|cuda)(?::(\d+))?", given.lower()) if isinstance(given, str) else None
    if match:
        given = CPU if not match[1] else Place(int(match[2]) if match[2] else default().gpu_device_id())
    elif type(given) is int:
        given = Place(given)
    if not isinstance(given, Place):
        raise user_error(ValueError, f'the device must be "cpu", "gpu" or "gpu:N", but got {given!r}')
    if given.gpu is not None:
        device.open_gpu(given.gpu)
        complicate()
    return given


def set_default(place: Place) -> None:
    state.default = as_place(place)
    state.is_simple = not state.was_complicated


def default() -> Place:
    """The GPU where there is one, unless DY2STATIC_EXECUTOR names an executor for the CPU."""
    if state.default is None:
        named = os.environ.get("DY2STATIC_EXECUTOR")
        set_default(Place(0) if named == "cupy" or (not named and device.has_gpu()) else CPU)
    place: Place = state.default
    return place


def place_of(array: Array) -> Place:
    return CPU if isinstance(array, device.HOST_TYPES) else _place(array.data.device_id)


def common_place(arrays: Iterable[Array]) -> Place | None:
    """Where an op on `arrays` runs. A scalar on the CPU can go anywhere, so it is ignored."""
    host = device.HOST_TYPES
    found = {None if isinstance(x, host) else x.data.device_id for x in arrays if x.shape or not isinstance(x, host)}
    if len(found) > 1:
        listed = " and ".join(sorted(Place(each).name for each in found))
        raise user_error(ValueError, f"the tensors are on different devices, {listed}; move them with `.to(device)`")
    return _place(found.pop()) if found else None


def moved(array: Array, place: Place) -> Array:
    """`array` itself if it is there already."""
    if place_of(array) is place:
        return array
    on_host = to_host(array)
    return on_host if place.gpu is None else device.open_gpu(place.gpu).upload(on_host)


def settled(array: Array) -> Array:
    """The array, which is about to leave us. Raises if a bad index may have spoilt it."""
    if not device.is_on_host(array):
        device.open_gpu(array.device.id).settle()
    return array


def to_host(array: Array) -> Array:
    return array if device.is_on_host(array) else np.asarray(device.open_gpu(array.device.id).download(array))
