"""Arrays from outside a traced function: each is an input of the program, and a box stands in for it."""

from __future__ import annotations

import itertools
import mmap
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dy2static.executor import places
from dy2static.ir import dims
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import Array, DType, TensorType

from ..core import memory
from ..core.eager.placement import may_overlap, overlap, overlaps_itself
from ..core.eager.sharing import Borrowed
from ..core.eager.values import EagerValue, Unplaced
from ..core.speculation import Retrace, Speculation
from ..runtime.guards import Guards, Slot
from ..runtime.objects.kinds import same_array
from ..runtime.objects.values import Poison
from ..runtime.trace import current
from . import dtypes, shared_memory, stores
from .box import NDArray, Scalar
from .operands import unsupported
from .state import arrays

# Once this fails, the views of one base are followed. Once the next does, each store may change every array.
SEPARATE_ARRAYS = Speculation("an array that is written shares its memory with no other")
DISJOINT_ARRAYS = Speculation("arrays that overlap are views of one base")
_MANY = 16
_SHARES = "shares memory with another that is used"


def library_of(value: Any) -> str | None:
    """ "numpy" or "cupy", if `value` is an array."""
    if isinstance(value, np.ndarray):
        return "numpy"
    cupy = sys.modules.get("cupy")
    return "cupy" if cupy is not None and isinstance(value, getattr(cupy, "ndarray", ())) else None


def _entering(array: Array, storage: DType) -> EagerValue:
    return Unplaced(array.astype(storage, order="C"))


def _beside_tensors(array: Array) -> EagerValue:
    """No tensor or backward pass may keep the caller's memory, and the tensors decide the device."""
    return Borrowed(array) if places.state.is_simple else Unplaced(array.copy())


def watch_array(guards: Guards, array: Any, expression: str, path: str, is_input: bool) -> Any:
    """What the trace should use. An array that is not an input is a constant, and its elements are guarded."""
    slot = guards.slot_for(array, expression, path)
    if is_input:
        return (
            guards.stand_ins[id(array)] if id(array) in guards.stand_ins else guards.replace(slot, _box(guards, slot))
        )
    if id(array) not in arrays().constant_arrays:
        arrays().constant_arrays.add(id(array))
        guards.take_as_constant(slot.name, array)
        if isinstance(array, np.ndarray):
            guards.require(f"type({slot.name}) is {guards.constant(type(array))}")
            guards.require(f"{guards.constant(same_array)}({slot.name}, {guards.constant(array.copy())})")
        else:
            guards.require_identity(array)
    return array


def _box(guards: Guards, slot: Slot) -> NDArray | Poison:
    name, path, array = slot
    library = library_of(array)
    assert library is not None
    arrays().use()
    flags, follows_views = array.flags, not guards.policy.allows(SEPARATE_ARRAYS)
    is_dense = flags.c_contiguous and getattr(flags, "aligned", True)
    is_plain = is_dense and array.dtype in dtypes.STORAGE and dtypes.STORAGE[array.dtype] == array.dtype
    is_direct = is_plain and type(array) is np.ndarray and not follows_views
    with guards.checked_directly(is_direct):
        kind, dtype = guards.constant(type(array)), guards.constant(array.dtype)
        guards.require(f"type({name}) is {kind} and {name}.dtype == {dtype}")
    if type(array) not in (sys.modules[library].ndarray, np.memmap):
        return Poison(unsupported(f"An array of the class `{type(array).__name__}`"))
    try:
        storage = dtypes.STORAGE[dtypes.as_dtype(array.dtype)]
    except ConversionError as error:
        return Poison(error)
    arrays().use_library(library)
    if library == "numpy" and follows_views and shared_memory.can_follow(array):
        return _view_of_its_base(guards, slot)
    with guards.checked_directly(is_direct):
        guards.lines.append(f"x = {name}")
        shape = array.shape if follows_views else tuple(guards.dimensions(slot, array.shape, name))
        strides = _guarded_layout(guards, array, shape, is_plain)
    if is_direct:
        guards.operands[len(guards.inputs)] = name, np.ndarray
    is_alone = library == "cupy" or (arrays().is_traced and not arrays().is_mixed)
    entering = (
        f"{guards.constant(EagerValue if is_alone else _beside_tensors)}({name})"
        if is_plain
        else f"{guards.constant(_entering)}({name}, {guards.constant(storage)})"
    )
    param = guards.add_input(entering, TensorType(shape, storage), guards.wants_gradient(name, array), path)
    box = NDArray._of(param, array.dtype)
    box._born, box._strides, guards.box_values[id(box)] = -1, strides, param
    if not current().is_detached:
        is_apart = not (is_alone or places.state.is_simple)
        stored = stores.stored_dtype(array, is_plain and not is_apart)
        arrays().memories[id(box)] = stores.Memory(slot, param, stored, is_apart)
    return box


def _guarded_layout(guards: Guards, array: Array, shape: dims.Shape, is_plain: bool) -> memory.Strides:
    if dims.is_static(shape):
        guards.require(f"x.shape == {shape}")
    flags = array.flags
    layout = "c_contiguous" if flags.c_contiguous else "f_contiguous" if flags.f_contiguous else None
    strides = memory.dense(shape, None if flags.c_contiguous else range(len(shape))[::-1]) if layout else None
    if layout:
        guards.require(f"(flags := x.flags).{layout}")
    elif dims.is_static(shape) and not any(stride % array.itemsize for stride in array.strides):
        guards.require(f"x.strides == {array.strides}")
        strides = tuple(stride // array.itemsize for stride in array.strides)
    else:  # Strides that are not known are never relied on, so this program would suit any array; but it copies.
        guards.require("not (x.flags.c_contiguous or x.flags.f_contiguous)")
    if library_of(array) == "cupy":
        arrays().device = places.as_place(array.device.id)
        guards.require(f"x.device.id == {array.device.id}")
    elif is_plain:
        guards.require("flags.aligned")
    return strides


def _view_of_its_base(guards: Guards, slot: Slot) -> NDArray:
    name, path, view = slot
    base = watch_array(guards, view.base, f"{name}.base", f"{path}.base", True)
    offset = f"{guards.constant(shared_memory.offset_in)}({name}.base, {name})"
    facts = view.shape, view.strides, view.flags.writeable, shared_memory.offset_in(view.base, view)
    guards.require(f"({name}.shape, {name}.strides, {name}.flags.writeable, {offset}) == {facts}")
    arrays().followed_views.add(name)
    box = shared_memory.followed(base, view)
    box._born = current().start  # Older than any branch; but not from outside, or it would be its own storage.
    return box


def promoted_scalar(guards: Guards, scalar: np.generic, expression: str) -> Scalar:
    storage = dtypes.STORAGE[scalar.dtype]
    entering = f"{guards.constant(_entering)}({{}}, {guards.constant(storage)})"
    param = guards.number_input(scalar, expression, entering, TensorType((), storage))
    return Scalar._of(param, scalar.dtype)


def _is_mapped(array: Array) -> bool:
    """Whether its memory may also lie at another address, as that of a file does."""
    while (base := array.obj if isinstance(array, memoryview) else getattr(array, "base", None)) is not None:
        array = base
    return isinstance(array, mmap.mmap)


def _overlap(a: Array, b: Array) -> bool:
    if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray):
        return type(a) is type(b) and may_overlap(a, b)
    if a.base is None or b.base is None:
        return (a.base is not None or b.base is not None or a is b) and overlap(a, b)
    return overlap(a, b) or (_is_mapped(a) and _is_mapped(b))


def obstacle(written: Sequence[Array], others: Sequence[Array]) -> str | None:
    """Why one of `written` cannot be written as if it were alone, if there is a reason."""
    if not all(getattr(array.flags, "writeable", True) for array in written):
        return "is read-only"
    if any(not array.flags.c_contiguous and overlaps_itself(array) for array in written):
        return _SHARES
    every = [*written, *others]
    pairs = (pair for pair in _near_pairs(every) if min(pair) < len(written))
    return _SHARES if any(_overlap(every[i], every[j]) for i, j in pairs) else None


def _near_pairs(every: Sequence[Array]) -> Iterator[tuple[int, int]]:
    """The positions of the arrays that may overlap. Among many, a sweep along their addresses finds them."""
    if len(every) < _MANY or not all(isinstance(array, np.ndarray) for array in every):
        yield from itertools.combinations(range(len(every)), 2)
        return
    yield from itertools.combinations([i for i, array in enumerate(every) if _is_mapped(array)], 2)
    reaching: list[tuple[int, int]] = []
    for (begin, end), i in sorted((np.lib.array_utils.byte_bounds(array), i) for i, array in enumerate(every)):
        reaching = [each for each in reaching if each[0] > begin]
        yield from ((j, i) for _, j in reaching)
        reaching.append((end, i))


def guard_writes(guards: Guards, written: Sequence[NDArray]) -> None:
    targets = {guards.slots[id(box)].name for box in written}
    real = {
        slot.name: slot.value
        for slot in guards.slots.values()
        if library_of(slot.value) and slot.name not in arrays().followed_views
    }
    changed = [name for name in real if name in targets]
    constants = [name for name in real if id(real[name]) in arrays().constant_arrays]
    is_followed = not (guards.policy.allows(DISJOINT_ARRAYS) or current().is_detached)
    others = constants if is_followed else [name for name in real if name not in targets or name in constants]
    check = _constant_obstacle if is_followed else obstacle
    found = check([real[name] for name in changed], [real[name] for name in others])
    direct = {name for name, _ in guards.operands.values()}
    with guards.checked_directly(not (found or is_followed) and direct.issuperset([*changed, *others])):
        guards.require(f"{guards.constant(check)}([{', '.join(changed)}], [{', '.join(others)}]) == {found!r}")
    guards.written_operands.update(changed)
    for speculation in (SEPARATE_ARRAYS, DISJOINT_ARRAYS) if found is _SHARES else ():
        if guards.policy.allows(speculation):
            raise Retrace(speculation)
    if found:
        raise ConversionError(
            f"An array from outside is written in place, and {found}.",
            fix="Pass a copy; or pass the base array alone, and take any view of it inside the function.",
        )


def _constant_obstacle(written: Sequence[Array], constants: Sequence[Array]) -> str | None:
    """The program follows any overlap but that with an array that it holds as a constant."""
    if not all(getattr(array.flags, "writeable", True) for array in written):
        return "is read-only"
    return _SHARES if any(_overlap(array, other) for array in written for other in constants) else None


def raises_on_float_errors() -> bool:
    return not {"ignore", "warn", "print"}.issuperset(np.geterr().values())


def guard_error_state(guards: Guards) -> None:
    """A program computes infinities and NaNs in silence."""
    state = np._core._ufunc_config._extobj_contextvar.get  # type: ignore[attr-defined]
    is_same = f"{guards.constant(state)}() is {guards.constant(state())}"  # Far quicker than `geterr`.
    guards.require(f"{is_same} or {guards.constant(raises_on_float_errors)}() is {raises_on_float_errors()}")
    if raises_on_float_errors():
        raise unsupported("Running under an `np.errstate` that raises or calls")
