"""Choosing a device, moving tensors, and sharing their memory with other libraries."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.executor import places
from dy2static.executor.cuda import device as cuda
from dy2static.executor.places import CPU, Place
from dy2static.executor.places import CPUPlace as CPUPlace
from dy2static.executor.places import CUDAPlace as CUDAPlace
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.types import DTYPES, Array

from ..core.box import stepped
from ..core.eager.sharing import Borrowed
from ..core.eager.tape import Node
from ..core.eager.values import EagerValue, Unplaced
from ..core.tracer import is_tracing
from .box import Tensor, on_memory, traced, wrap
from .dtypes import as_dtype
from .typing import DeviceLike, DTypeLike

_DLPACK_HOST = (1, 3)  # Plain and pinned memory.


def set_device(device: DeviceLike) -> Place:
    """Make "cpu", "gpu" or "gpu:N" the device on which new tensors are made."""
    place = places.as_place(device)
    if is_tracing():
        _require_traced_place(place, "`set_device`")
    places.set_default(place)
    return place


def get_device() -> str:
    """The device on which new tensors are made: at first a GPU if there is one, else "cpu"."""
    return (_traced_place() if is_tracing() else places.default()).name


def is_compiled_with_cuda() -> bool:
    """Whether a GPU can be used."""
    return cuda.has_gpu()


def device_count() -> int:
    """How many GPUs can be used."""
    return cuda.gpu_count()


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait until the device has done its work, and raise any `IndexError` that it met."""
    place = places.default() if device is None else places.as_place(device)
    if place.gpu is not None:
        cuda.open_gpu(place.gpu).synchronize()


def _traced_place() -> Place:
    return front.fixed_place() if (front := traced()) else places.default()


def _require_traced_place(place: Place, what: str) -> None:
    if place != (own := _traced_place()):
        raise ConversionError(
            f"{what} asks for {place.name} in a function that runs on {own.name}.",
            why="A compiled program runs on one device.",
            fix="Move the tensors before the call, or its results after it.",
        )


class _MoveNode(Node):
    __slots__ = ("source",)

    def __init__(self, value: EagerValue) -> None:
        super().__init__([value.origin])
        self.source = places.place_of(value.elements)

    def backward(self, grads: dict[int, Value], retain: bool) -> Sequence[Value]:
        return [moved(grads[0], self.source)]


def moved(value: Value, place: Place) -> Value:
    """`value` on `place`. Its gradient comes back to where it was."""
    if not isinstance(value, EagerValue) or is_tracing():
        _require_traced_place(place, "This line")
        return value
    if type(value) in (EagerValue, Borrowed) and places.place_of(value.elements) == place:
        return value
    array = places.moved(value.array, place)
    return EagerValue(array, (_MoveNode(value), 0) if value.origin and grad_enabled.get() else None)


def placed(value: Value, place: DeviceLike | None) -> Value:
    """A new value, on `place`. None is the default device, or under tracing the program's."""
    if place is None:
        return value if is_tracing() else moved(value, places.default())
    return moved(value, places.as_place(place))


def beside(value: Value, other: Value) -> Value:
    """A new value, on the device of `other`."""
    if places.state.is_simple or not (isinstance(value, EagerValue) and isinstance(other, EagerValue)):
        return value
    if type(other) is Unplaced:
        return value
    place = places.place_of(other.elements)
    return value if type(value) is EagerValue and places.place_of(value.array) is place else moved(value, place)


def is_gpu_array(data: Any) -> bool:
    """In PyTorch and JAX the class has this attribute, but an array on the CPU does not."""
    name = "__cuda_array_interface__"
    return not isinstance(data, Tensor) and hasattr(type(data), name) and hasattr(data, name)


def _borrowed(array: Array) -> Tensor:
    if is_tracing():
        raise ConversionError(
            "An array of another library cannot become a tensor while a function is traced.",
            fix="Make the tensor outside the converted function.",
        )
    as_dtype(array.dtype)
    places.as_place(places.place_of(array))
    return on_memory(Borrowed(array))


def from_gpu_array(array: Any) -> Tensor:
    gpu = cuda.open_gpu(array.__dlpack_device__()[1] if hasattr(array, "__dlpack_device__") else 0)
    with gpu.active():  # CuPy would copy an array that is not on the current device.
        return _borrowed(gpu.cupy.asarray(array))


def from_dlpack(dlpack: Any) -> Tensor:
    """A tensor on the memory of any array that has `__dlpack__`. Each sees what the other writes."""
    if not hasattr(dlpack, "__dlpack__"):
        raise user_error(TypeError, f"expected an array with a `__dlpack__` method, but got {type(dlpack).__name__}")
    xp = np if dlpack.__dlpack_device__()[0] in _DLPACK_HOST else cuda.open_gpu(0).cupy
    array = xp.from_dlpack(dlpack)
    # An early NumPy makes read-only all that it takes in, even from itself.
    return _borrowed(dlpack.view(np.ndarray) if isinstance(dlpack, np.ndarray) else array)


def _has_memory_to_itself(tensor: Tensor) -> bool:
    """Clones, values saved for backward and constants share arrays freely, since we never write to one."""
    holder, name = tensor, "_value"
    while getattr(holder, name, holder) is not None:
        # Two references are the holder's and this call's. A base that is no array may have users that we cannot count.
        if not hasattr(holder, name) or sys.getrefcount(getattr(holder, name)) > 2:
            return False
        holder, name = getattr(holder, name), "array" if name == "_value" else "base"
    return True


def _copied(array: Array) -> Array:
    return np.array(array, order="C") if cuda.is_on_host(array) else array.copy()


def _borrowed_root(root: Tensor) -> Borrowed:
    """The value that a tensor which is no view has once it is shared."""
    if type(root._value) is Borrowed:
        return root._value
    is_own = _has_memory_to_itself(root)
    value = root._eager("Sharing memory")
    flags = value.array.flags
    is_fit = is_own and flags.c_contiguous and getattr(flags, "writeable", True)
    return Borrowed(value.array if is_fit else _copied(value.array), value.origin)


def _lent(tensor: Tensor, takes_read_only: bool = True) -> Array | None:
    """The tensor's own array, which from now on others may write to. None if they could take only a copy."""
    tensor._eager("Sharing memory")
    root, steps, view = tensor._storage(), [], tensor
    while view is not root:
        steps.append(view._step)
        view = view._parent
    whole = _borrowed_root(root)
    own = Borrowed(whole.memory)
    for step in reversed(steps):
        own = own.through(step)
    if 0 in own.shape:
        return _copied(own.elements)
    # Negative strides abort PyTorch.
    if own.steps or min(own.memory.strides, default=0) < 0 or not (own.is_writeable or takes_read_only):
        return None
    _share(root, whole)
    return own.memory


def _share(root: Tensor, whole: Borrowed) -> None:
    """Its views keep their places on the tape, which hooks and `grad` may refer to."""
    former, root._value = root._value, whole
    family = [root] if former is not whole else []
    for parent in family:
        for view in parent._live_views():
            if view._root_value is former and isinstance(old := view._value, EagerValue):
                new = stepped(view._step, parent._value)
                assert isinstance(new, Borrowed)
                view._value, view._root_value = Borrowed(new.memory, old.origin, new.steps), whole
                family.append(view)


def _converted(value: Value, device: DeviceLike | None, dtype: DTypeLike) -> Value:
    value = value if device is None else moved(value, places.as_place(device))
    return value if dtype is None else ops.cast(value, as_dtype(dtype))


def _names_dtype(given: Any) -> bool:
    return isinstance(given, (np.dtype, type)) or (isinstance(given, str) and given in DTYPES)


class DeviceMembers(Tensor):
    """Never instantiated: its members are copied into `Tensor`."""

    __slots__ = ()

    @property
    def place(self) -> Place:
        """The device that holds this tensor."""
        return _traced_place() if is_tracing() else places.place_of(self._eager("`.place`").elements)

    @property
    def is_cuda(self) -> bool:
        """Whether this tensor is on a GPU."""
        return self.place.is_gpu_place()

    def to(
        self,
        *args: Any,
        device: DeviceLike | None = None,
        dtype: DTypeLike = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
        other: Tensor | None = None,
    ) -> Tensor:
        """This tensor on a device, in a dtype, or like another tensor; itself if nothing changes."""
        for given in (*args, other):
            if isinstance(given, Tensor):
                device, dtype = given.place, given.dtype
            elif _names_dtype(given):
                dtype = given
            elif given is not None and not isinstance(given, bool):  # A bool is `blocking`, which changes no result.
                device = given
        value = self._read()
        converted = _converted(value, device, dtype)
        return self if converted is value else wrap(converted)

    def cuda(self, device_id: int | None = None, blocking: bool = True) -> Tensor:
        """This tensor on a GPU."""
        return self.to(device="gpu" if device_id is None else Place(device_id))

    def cpu(self) -> Tensor:
        """This tensor on the CPU."""
        return self.to(device=CPU)

    def pin_memory(self, blocking: bool = True) -> Tensor:
        """This tensor on the CPU. Every copy to a GPU goes through pinned memory anyway."""
        return self.cpu()

    def _move(self, device: DeviceLike | None = None, dtype: DTypeLike = None) -> None:
        """`to`, in place and with the gradient, so that whoever holds a parameter still does."""
        value = self._eager("Moving a tensor in place")
        converted = _converted(EagerValue(array := value.elements), device, dtype)
        assert isinstance(converted, EagerValue)
        if converted.array is not array:
            self._value, self._root = EagerValue(converted.array, value.origin), None
        if self._grad is not None:
            self._grad._move(device, dtype)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        places.settled(self._eager("Sharing memory").elements)
        if options.get("dl_device") not in (None, self.__dlpack_device__()):
            return self._eager("Sharing memory").elements.__dlpack__(copy=copy, **options)
        array = None if copy else _lent(self, takes_read_only=(options.get("max_version") or (0, 0)) >= (1, 0))
        if array is None and copy is False:
            raise user_error(
                BufferError, "this tensor can be lent only as a copy: it is reversed, scattered or read-only"
            )
        return (_copied(self._eager("Sharing memory").elements) if array is None else array).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        array = self._eager("Sharing memory").elements
        return (np.asarray(array) if cuda.is_on_host(array) else array).__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> Any:
        if is_tracing() or self.place == CPU:
            raise AttributeError("only a tensor on a GPU has `__cuda_array_interface__`")
        places.settled(self._eager("Sharing memory").elements)
        if (array := _lent(self)) is None:
            array = _copied(self._eager("Sharing memory").elements)
            weakref.finalize(self, id, array)  # The other library keeps the tensor alive, and has only an address.
        return array.__cuda_array_interface__
