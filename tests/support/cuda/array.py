"""The double's arrays: NumPy's inside, but with only what CuPy's allow, and every launch and wait counted."""

import functools
import inspect
import math
import re
import threading
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from . import memory
from .kernels import real_cupy

counts = SimpleNamespace(launches=0, synchronisations=0, uploads=0)
limits = SimpleNamespace(bytes_per_array=2**62)
current = threading.local()
OWN_STREAM = object()


class OutOfMemoryError(MemoryError):
    pass


def current_device():
    return getattr(current, "id", 0)


class Device:
    def __init__(self, device=None):
        self.id = current_device() if device is None else device

    def __enter__(self):
        self._outer, current.id = current_device(), self.id
        return self

    def __exit__(self, *_):
        current.id = self._outer

    def synchronize(self):
        counts.synchronisations += 1


def bound_to(real):
    """Fails a call that the real function's signature would not take."""
    try:
        signature = inspect.signature(real)
    except (TypeError, ValueError):  # Cython states it in the docstring's first line.
        parameters = re.sub(
            r"\b(?:str|bool|tuple|size_t|intptr_t|int|bint) (?=\w)|: \w+", "", real.__doc__.split("\n")[0]
        )
        signature = inspect.signature(
            eval(f"lambda {parameters[parameters.index('(') + 1 : parameters.rindex(')')]}: 0")
        )

    def decorate(function):
        @functools.wraps(function)
        def checked(*args, **kwargs):
            signature.bind(*args, **kwargs)
            return function(*args, **kwargs)

        return checked

    return decorate


def _like_real(function):
    return bound_to(getattr(real_cupy.ndarray, function.__name__))(function) if real_cupy else function


def inside(operand):
    """What a kernel would see of an operand: device memory, or a number."""
    if isinstance(operand, ndarray):
        assert operand.device.id == current_device(), "an array is used while another device is current"
        return operand._array
    if not isinstance(operand, (int, float, np.generic)):
        raise TypeError(f"Unsupported type {type(operand)}")
    return operand


def allocated(array):
    if np.asarray(array).nbytes > limits.bytes_per_array:
        raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
    return memory.noted(ndarray(np.asarray(array), current_device()))


class Pointer(NamedTuple):
    ptr: int
    device_id: int
    owner: object = None

    def __add__(self, offset):
        return self._replace(ptr=self.ptr + offset)


def alloc(size):
    """Its bytes make NaN, or -1."""
    if size > limits.bytes_per_array:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
    return allocated(np.full(size, 0xFF, np.uint8)).data


def launched(function, *args, **kwargs):
    """The result of one kernel, which raises nothing for any value and flushes float32 subnormals."""
    with np.errstate(all="ignore"):
        result = np.array(function(*args, **kwargs), order="K")
        if result.dtype == np.float32:
            result[np.abs(result) < np.finfo(np.float32).tiny] *= 0
    counts.launches += result.size > 0
    return allocated(result)


def _saturated(array, dtype):
    if array.dtype.kind != "f" or dtype.kind not in "iu":
        return array.astype(dtype)
    info, wide = np.iinfo(dtype), np.nan_to_num(array.astype(np.float64), nan=0)
    return np.where(wide >= info.max, info.max, np.where(wide <= info.min, info.min, wide.astype(dtype)))


def _negative_powers_allowed(x, y):
    return np.power(x, np.maximum(y, 0) if np.result_type(x, y).kind == "i" else y)


def _floor_divide(x, y):
    return np.floor(np.divide(x, y)) if np.result_type(x, y).kind == "f" else np.floor_divide(x, y)


_UNLIKE_NUMPY = {
    "power": _negative_powers_allowed,
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: x - y * _floor_divide(x, y),
}


@functools.cache
def ufunc(name):
    function, real = _UNLIKE_NUMPY.get(name) or getattr(np, name), real_cupy and getattr(real_cupy, name)

    def call(*operands):
        arrays = [inside(operand) for operand in operands]
        assert any(isinstance(each, ndarray) for each in operands), f"{name} of host numbers would be a wasted launch"
        if real:
            dtype = np.result_type(*arrays)
            plain = [each[: real.nin] for each in real.types if "E" not in each]  # "E" is bfloat16.
            loops = [codes for codes in plain if all(np.can_cast(dtype, code) for code in codes)]
            assert len(arrays) == real.nin and loops, f"CuPy's {name} does not take {dtype}"
        return launched(function, *arrays)

    return call


def _operator(name, reflected=False):
    return lambda self, other: ufunc(name)(*((other, self) if reflected else (self, other)))


def _reduction(name):
    def method(self, axis=None, **options):
        return launched(getattr(inside(self), name), axis=axis, **options)

    method.__name__ = name
    return _like_real(method)


def _on_the_device(function, args, kwargs):
    def given(each):
        assert not (isinstance(each, np.ndarray) and each.ndim), "CuPy takes no array of NumPy's beside its own"
        return type(each)(map(given, each)) if type(each) in (list, tuple) else getattr(each, "_array", each)

    found = function(*given(args), **{name: given(each) for name, each in kwargs.items()})
    return (
        tuple(launched(np.asarray, each) for each in found) if isinstance(found, tuple) else launched(np.asarray, found)
    )


class ndarray:
    def __init__(self, array, device_id, base=None, strides=None):
        self._memory = None
        if isinstance(array, tuple):  # CuPy's own signature: a shape, a dtype, a pointer and strides.
            pointer = self._memory = base or alloc(math.prod(array) * np.dtype(device_id).itemsize)
            array, device_id, base = memory.array_at(pointer.ptr, array, device_id, strides), pointer.device_id, None
        self._array, self.device, self.base = array, Device(device_id), base
        self.shape, self.dtype, self.ndim, self.size = array.shape, array.dtype, array.ndim, array.size
        self.strides, self.flags, self.itemsize = array.strides, array.flags, array.itemsize
        self.data = Pointer(array.ctypes.data, device_id, (array, self._memory))

    def _view(self, array):
        return ndarray(array, self.device.id, self if self.base is None else self.base)

    def __array_function__(self, function, types, args, kwargs):
        """As CuPy's: its function of the same name, if it has one."""
        if function is np.asarray:  # With `like`.
            return allocated(np.array(*args, **kwargs))
        home = functools.reduce(
            lambda owner, name: getattr(owner, name, None), function.__module__.split(".")[1:], real_cupy
        )
        if real_cupy and not hasattr(home, function.__name__):
            return NotImplemented
        if real_cupy:
            bound_to(getattr(home, function.__name__))(lambda *_, **__: None)(*args, **kwargs)
        return _on_the_device(function, args, kwargs)

    def __array_ufunc__(self, function, method, *args, **kwargs):
        is_known = not real_cupy or hasattr(real_cupy, function.__name__)
        return _on_the_device(function, args, kwargs) if method == "__call__" and is_known else NotImplemented

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    @_like_real
    def get(self):
        counts.synchronisations += 1
        return self._array.copy()

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    @_like_real
    def copy(self):
        with self.device:
            counts.launches += self.size > 0
            return allocated(self._array.copy())

    @_like_real
    def astype(self, dtype, order="K", copy=True):
        if self.dtype == dtype and not copy:
            return self
        return launched(_saturated, np.asarray(inside(self), order=order), np.dtype(dtype))

    @_like_real
    def reshape(self, *shape):
        reshaped = self._array.reshape(*shape)
        if not reshaped.size or np.may_share_memory(reshaped, self._array):
            return self._view(reshaped)
        return self.copy().reshape(*shape)

    @_like_real
    def transpose(self, *axes):
        return self._view(self._array.transpose(*axes))

    def view(self, dtype):
        return self._view(self._array.view(dtype))

    def diagonal(self, offset, axis1, axis2):
        view = self._array.diagonal(offset, axis1, axis2)
        view.flags.writeable = True
        return self._view(view)

    def _window(self, index):
        """CuPy would wrap an array index that is out of range, and pick any winner among duplicate writes."""
        index = index if isinstance(index, tuple) else (index,)
        is_basic = all(each is None or each is ... or isinstance(each, (slice, int)) for each in index)
        assert is_basic, "only basic indexing gives NumPy's results on CuPy"
        return self._array[index if ... in index else (*index, ...)]

    def __getitem__(self, index):
        return self._view(self._window(index))

    def __setitem__(self, index, value):
        counts.launches += 1
        assert self.device.id == current_device()
        self._window(index)[...] = inside(value)

    sum, max, min = map(_reduction, ("sum", "max", "min"))  # No `argmax`: among NaNs, CuPy's chooses any.
    __add__, __radd__, __rsub__ = _operator("add"), _operator("add", True), _operator("subtract", True)
    __eq__ = __ne__ = __hash__ = None

    # What the code around a library's routines uses.
    __mul__, __rmul__, __sub__ = _operator("multiply"), _operator("multiply", True), _operator("subtract")
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    real, imag = (property(lambda self, name=name: self._view(getattr(self._array, name))) for name in ("real", "imag"))

    def conj(self):
        return np.conj(self)

    def swapaxes(self, axis1, axis2):
        return self._view(self._array.swapaxes(axis1, axis2))

    def __matmul__(self, other):
        return launched(np.matmul, inside(self), inside(other))

    @property
    def __cuda_array_interface__(self):
        interface = self._array.__array_interface__
        return {**{key: interface[key] for key in ("shape", "typestr", "strides", "data")}, "version": 3, "stream": 1}

    def __dlpack__(self, **options):
        """Only the double's own request carries the array. Anyone else, such as mpi4py, reads a real capsule."""
        if options.get("stream") is OWN_STREAM:
            return SimpleNamespace(array=self)
        return self._array.__dlpack__(max_version=options.get("max_version"))

    def __dlpack_device__(self):
        return 2, self.device.id
