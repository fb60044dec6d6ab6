"""Arrays from outside a traced function: each is an input of the program, and a box stands in for it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dy2static.executor import places
from dy2static.ir import dims
from dy2static.ir.dispatch import handler
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import Array, DType, TensorType

from ..autograd.values import EagerValue
from ..ndarray import dtypes, memory
from ..ndarray.box import NDArray, Scalar
from ..ndarray.operands import unsupported
from . import shared_memory
from .values import Retrace, Unusable

if TYPE_CHECKING:
    from .guards import Guards, Slot


def library_of(value: Any) -> str | None:
    """ "numpy" or "cupy", if `value` is an array."""
    if isinstance(value, np.ndarray):
        return "numpy"
    cupy = sys.modules.get("cupy")
    return "cupy" if cupy is not None and isinstance(value, getattr(cupy, "ndarray", ())) else None


def _entering(array: Array, storage: DType) -> EagerValue:
    return EagerValue(array.astype(storage, order="C"))


def same_array(now: Any, then: Any) -> bool:
    return bool(now.shape == then.shape and now.dtype == then.dtype and now.tobytes() == then.tobytes())


def watch_array(guards: Guards, array: Any, expression: str, path: str, is_input: bool) -> Any:
    """What the trace should use. An array that is not an input is a constant, and its elements are guarded."""
    slot = guards.slot_for(array, expression, path)
    if is_input:
        return (
            guards.stand_ins[id(array)] if id(array) in guards.stand_ins else _record(guards, slot, _box(guards, slot))
        )
    if id(array) not in guards.constant_arrays:
        guards.constant_arrays.add(id(array))
        if isinstance(array, np.ndarray):
            guards.require(f"type({slot.name}) is {guards.constant(type(array))}")
            guards.require(f"{guards.constant(same_array)}({slot.name}, {guards.constant(array.copy())})")
        else:
            guards.require_identity(array)
    return array


def needs_twin(guards: Guards, value: Any) -> bool:
    """Whether it is a tuple with inputs in it. Nothing can be put in a tuple, so another stands in for it."""
    if not guards.arrays.is_traced or not (type(value) is tuple or hasattr(type(value), "_fields")):
        return False
    return id(value) not in guards.slots and any(
        library_of(item) or needs_twin(guards, item) or (guards.arrays.is_used and isinstance(item, float))
        for item in value
    )


def watch_tuple(guards: Guards, items: Any, expression: str, path: str, promotable: bool) -> Any:
    slot = guards.slot_for(items, expression, path)
    if promotable and id(items) in guards.stand_ins:
        return guards.stand_ins[id(items)]
    guards.require(f"type({slot.name}) is {guards.constant(type(items))} and len({slot.name}) == {len(items)}")
    used = [
        guards.watch(item, f"{slot.name}[{i}]", f"{path}[{i}]", promotable=promotable) for i, item in enumerate(items)
    ]
    return _record(guards, slot, tuple.__new__(type(items), used)) if promotable else items


def _record(guards: Guards, slot: Slot, used: Any) -> Any:
    guards.stand_ins[id(slot.value)], guards.slots[id(used)] = used, slot._replace(value=used)
    return used


def _box(guards: Guards, slot: Slot) -> NDArray | Unusable:
    name, path, array = slot
    library = library_of(array)
    assert library is not None
    guards.arrays.is_used = True
    guards.require(f"type({name}) is {guards.constant(type(array))} and {name}.dtype == {guards.constant(array.dtype)}")
    if type(array) not in (sys.modules[library].ndarray, np.memmap):
        return Unusable(unsupported(f"An array of the class `{type(array).__name__}`"))
    try:
        storage = dtypes.STORAGE[dtypes.as_dtype(array.dtype)]
    except ConversionError as error:
        return Unusable(error)
    guards.arrays.use(library)
    if library == "numpy" and guards.habits.follows_views and shared_memory.can_follow(array):
        return _view_of_its_base(guards, slot)
    guards.lines.append(f"x = {name}")
    shape = array.shape if guards.habits.follows_views else tuple(guards.dimensions(slot, array.shape, name))
    if dims.is_static(shape):
        guards.require(f"x.shape == {shape}")
    flags = array.flags
    layout = "c_contiguous" if flags.c_contiguous else "f_contiguous" if flags.f_contiguous else None
    is_plain = layout == "c_contiguous" and storage == array.dtype and getattr(flags, "aligned", True)
    strides = memory.dense(shape, None if flags.c_contiguous else range(len(shape))[::-1]) if layout else None
    if layout:
        guards.require(f"(flags := x.flags).{layout}")
    elif dims.is_static(shape) and not any(stride % array.itemsize for stride in array.strides):
        guards.require(f"x.strides == {array.strides}")
        strides = tuple(stride // array.itemsize for stride in array.strides)
    else:  # Strides that are not known are never relied on, so this program would suit any array; but it copies.
        guards.require("not (x.flags.c_contiguous or x.flags.f_contiguous)")
    if library == "cupy":
        guards.arrays.place = places.as_place(array.device.id)
        guards.require(f"x.device.id == {array.device.id}")
    elif is_plain:
        guards.require("flags.aligned")
    entering = (
        f"{guards.constant(EagerValue)}(x)"
        if is_plain
        else f"{guards.constant(_entering)}(x, {guards.constant(storage)})"
    )
    guards.inputs.append(entering.replace("(x", f"({name}"))
    is_tracked = guards.habits.tracks_arrays and storage.kind == "f" and id(array) in guards.open_sizes
    box = NDArray._of(param := guards.root.add_param(TensorType(shape, storage), is_tracked, path), array.dtype)
    box._born, box._strides, guards.box_values[id(box)] = -1, strides, param
    return box


def _view_of_its_base(guards: Guards, slot: Slot) -> NDArray:
    name, path, view = slot
    base = watch_array(guards, view.base, f"{name}.base", f"{path}.base", True)
    offset = f"{guards.constant(shared_memory.offset_in)}({name}.base, {name})"
    facts = view.shape, view.strides, view.flags.writeable, shared_memory.offset_in(view.base, view)
    guards.require(f"({name}.shape, {name}.strides, {name}.flags.writeable, {offset}) == {facts}")
    guards.followed_views.add(name)
    box = shared_memory.followed(base, view)
    box._born = handler.get().start  # Older than any branch; but not from outside, or it would be its own storage.
    return box


def promoted_scalar(guards: Guards, scalar: np.generic, expression: str) -> Scalar:
    name, storage = f"n{len(guards.inputs)}", dtypes.STORAGE[scalar.dtype]
    guards.require(f"type({name} := {expression}) is {guards.constant(type(scalar))}")
    guards.inputs.append(f"{guards.constant(_entering)}({name}, {guards.constant(storage)})")
    return Scalar._of(guards.root.add_param(TensorType((), storage)), scalar.dtype)


def _overlaps_itself(array: Array) -> bool:
    reach = array.itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in zip(array.strides, array.shape, strict=True)):
        if size > 1 and stride < reach:
            return bool(array.size)
        reach += stride * (size - 1)
    return False


def _overlap(a: Array, b: Array) -> bool:
    if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray):
        return type(a) is type(b) and bool(sys.modules["cupy"].may_share_memory(a, b))
    try:
        return np.may_share_memory(a, b) and np.shares_memory(a, b, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def obstacle(written: Sequence[Array], others: Sequence[Array]) -> str | None:
    for place, array in enumerate(written):
        flags = array.flags
        if not getattr(flags, "writeable", True):
            return "is read-only"
        if not flags.c_contiguous and _overlaps_itself(array):
            return "has elements that overlap"
        for other in (*written[:place], *others):
            if _overlap(array, other):
                return "shares memory with another that is used"
    return None


def guard_writes(guards: Guards, written: Sequence[NDArray]) -> None:
    """Each array is a separate input, so one that is written must share its memory with no other."""
    targets = {guards.slots[id(box)].name for box in written}
    arrays = {
        slot.name: slot.value
        for slot in guards.slots.values()
        if library_of(slot.value) and slot.name not in guards.followed_views
    }
    changed = [name for name in arrays if name in targets]
    others = [name for name in arrays if name not in targets or id(arrays[name]) in guards.constant_arrays]
    found = obstacle([arrays[name] for name in changed], [arrays[name] for name in others])
    guards.require(f"{guards.constant(obstacle)}([{', '.join(changed)}], [{', '.join(others)}]) == {found!r}")
    if found and not guards.habits.follows_views and found.startswith("shares"):
        guards.habits.follows_views = True
        raise Retrace
    if found:
        raise ConversionError(
            f"An array from outside is written in place, and {found}.",
            fix="Pass a copy; or pass the base array alone, and take any view of it inside the function.",
        )


def raises_on_float_errors() -> bool:
    return not {"ignore", "warn", "print"}.issuperset(np.geterr().values())


def guard_error_state(guards: Guards) -> None:
    """A program computes infinities and NaNs in silence."""
    guards.require(f"{guards.constant(raises_on_float_errors)}() is {raises_on_float_errors()}")
    if raises_on_float_errors():
        raise unsupported("Running under an `np.errstate` that raises or calls")
