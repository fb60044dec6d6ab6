"""Running an eager op where its operands are, once a GPU is in use."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from dy2static.executor import places
from dy2static.executor.cuda import device, planners, primitives
from dy2static.ir import ops
from dy2static.ir.dispatch import Attributes, Op, as_tuple
from dy2static.ir.errors import is_library_module, user_location
from dy2static.ir.types import Array

from .values import EagerValue, Lent, Unplaced, quietly

_MOST_WORK: Any = 10_000  # NumPy's stubs allow only 0 and -1.
_MAKERS = ("dy2static.tensor.creation", "dy2static.tensor.random")


def kind_of_new_value() -> type[EagerValue]:
    """What the user asks for stays on the default device; what we make for our own use follows its operands."""
    places.default()
    if places.state.is_simple:
        return EagerValue
    frame: FrameType | None = sys._getframe(1)
    outermost = None
    while frame is not None and is_library_module(frame.f_globals.get("__name__")):
        outermost, frame = frame.f_globals["__name__"], frame.f_back
    return EagerValue if outermost in _MAKERS else Unplaced


def meeting_place(values: Sequence[EagerValue]) -> places.Place | None:
    """The place of those values that have a say, if any has."""
    return places.common_place([value.elements for value in values if not isinstance(value, Unplaced)])


def program_place(inputs: Sequence[EagerValue]) -> places.Place:
    return meeting_place(inputs) or places.default()


def arrays_at(place: places.Place, values: Sequence[EagerValue]) -> list[Array]:
    if places.state.is_simple:
        return [value.array for value in values]
    return [
        places.moved(value.array, place)
        if (value.shape or place.gpu is None) and type(value) is not Lent
        else value.array
        for value in values
    ]


def run(op: Op, inputs: Sequence[EagerValue], attributes: Attributes) -> tuple[tuple[Array, ...], type[EagerValue]]:
    """The results of a primitive, and the kind of value that they are."""
    assert op.infer is not None
    place, kind, default = meeting_place(inputs), EagerValue, places.default()
    if place is None:
        results = as_tuple(op.infer(*[value.type for value in inputs], **attributes))
        is_large = any(type(value) is Unplaced for value in inputs) or any(each.shape for each in results)
        place, kind = (default, kind_of_new_value()) if is_large else (places.CPU, kind)
    arrays = arrays_at(place, inputs)
    if place.gpu is None:
        assert op.kernel is not None
        results = as_tuple(quietly(op.kernel, np, *arrays, **attributes))
    else:
        gpu = device.open_gpu(place.gpu)
        with gpu.active():
            results = primitives.run(gpu, op, arrays, attributes, user_location() if op is ops.check_index else None)
    return results, kind


def runs_whole(op: Op, inputs: Sequence[EagerValue]) -> bool:
    """Whether a composite has a plan of its own where its operands are."""
    if places.state.is_simple or op not in planners.PLANNERS or inputs[0].dtype.kind == "c":
        return False
    return (meeting_place(inputs) or places.default()).is_gpu_place()


def apart_from(results: Sequence[Array], inputs: Sequence[EagerValue]) -> Sequence[Array]:
    """`results`, with a copy of each that may be a view of one of the inputs."""
    for value in inputs:
        results = [array.copy() if may_overlap(array, value.elements) else array for array in results]
    return results


def may_overlap(a: Array, b: Array) -> bool:
    if (place := places.place_of(a)) != places.place_of(b):
        return False
    if place.gpu is None:
        return bool(np.may_share_memory(a, b))
    # CuPy's own test takes two arrays that it has imported separately to be apart.
    first, second = _addresses(a), _addresses(b)
    return bool(a.size and b.size) and first.start < second.stop and second.start < first.stop


def _addresses(array: Array) -> range:
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(min(each, 0) for each in reaches)
    return range(start, start + sum(map(abs, reaches)) + array.dtype.itemsize)


def owner_of_memory(array: Array) -> int:
    """The same for an array and for the views that a program makes of it."""
    while hasattr(base := getattr(array, "base", None), "strides"):
        array = base
    return id(array)


def overlap(a: Array, b: Array) -> bool:
    """Exact on the CPU, unless that would take long."""
    try:
        return may_overlap(a, b) and (not device.is_on_host(a) or np.shares_memory(a, b, _MOST_WORK))
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: Array) -> bool:
    reach = array.dtype.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return bool(array.size)
        reach += stride * (size - 1)
    return False
