"""Running an eager op where its operands are, once there is more to it than our own arrays on the CPU."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType

import numpy as np

from dy2static.executor import places
from dy2static.executor.cuda import device, primitives
from dy2static.ir import ops
from dy2static.ir.dispatch import Attributes, Op, as_tuple
from dy2static.ir.errors import is_library_module, user_location
from dy2static.ir.types import Array

from .values import Borrowed, EagerValue, Unplaced, quietly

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
    return places.common_place(value.array for value in values if type(value) is not Unplaced)


def program_place(inputs: Sequence[EagerValue]) -> places.Place:
    return meeting_place(inputs) or places.default()


def arrays_at(place: places.Place, values: Sequence[EagerValue]) -> list[Array]:
    if places.state.is_simple:
        return [value.array for value in values]
    return [places.moved(value.array, place) if value.shape or place.gpu is None else value.array for value in values]


def run(op: Op, inputs: Sequence[EagerValue], attributes: Attributes) -> tuple[tuple[Array, ...], type[EagerValue]]:
    """The results of a primitive, and the kind of value that they are."""
    assert op.infer is not None and op.kernel is not None
    place, kind, default = meeting_place(inputs), EagerValue, places.default()
    if place is None:
        results = as_tuple(op.infer(*[value.type for value in inputs], **attributes))
        is_large = any(type(value) is Unplaced for value in inputs) or any(each.shape for each in results)
        place, kind = (default, kind_of_new_value()) if is_large else (places.CPU, kind)
    arrays = arrays_at(place, inputs)
    if place.gpu is None:
        results = as_tuple(quietly(op.kernel, np, *arrays, **attributes))
    else:
        gpu = device.open_gpu(place.gpu)
        with gpu.active():
            results = primitives.run(gpu, op, arrays, attributes, user_location() if op is ops.check_index else None)
    return tuple(unshared(results, inputs)), kind


def kept(values: Sequence[EagerValue]) -> list[EagerValue]:
    """Backward must see the elements of forward time, so what others can write to is copied."""
    return [EagerValue(value.array.copy(), value.origin) if type(value) is Borrowed else value for value in values]


def unshared(results: Sequence[Array], inputs: Sequence[EagerValue]) -> Sequence[Array]:
    """`results`, none of which changes when another library writes to the memory that it has lent."""
    return apart_from(results, [value for value in inputs if type(value) is Borrowed])


def apart_from(results: Sequence[Array], inputs: Sequence[EagerValue]) -> Sequence[Array]:
    """`results`, with a copy of each that may be a view of one of the inputs."""
    for value in inputs:
        results = [array.copy() if may_overlap(array, value.array) else array for array in results]
    return results


def may_overlap(a: Array, b: Array) -> bool:
    place = places.place_of(a)
    xp = np if place.gpu is None else device.open_gpu(place.gpu).cupy
    return place == places.place_of(b) and bool(xp.may_share_memory(a, b))
