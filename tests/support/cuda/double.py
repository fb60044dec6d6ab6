"""A strict stand-in for CuPy, with two devices. It has only what the executor needs, so any new use is noticed.

Where CuPy is installed, each call must also fit the real function's signature, and each kernel must compile
with the real NVRTC when DY2STATIC_TEST_NVRTC is set.
"""

import contextlib
import ctypes
import functools
import importlib.machinery
import operator
import os
import types
from types import SimpleNamespace

import numpy as np

from . import blas, memory
from .array import (
    OWN_STREAM,
    Device,
    OutOfMemoryError,
    Pointer,
    alloc,
    allocated,
    bound_to,
    counts,
    current,
    current_device,
    inside,
    launched,
    ndarray,
    ufunc,
)
from .kernels import CompileException, ShimKernel, cubins, real_cupy

module = types.ModuleType("cupy")
module.__spec__ = importlib.machinery.ModuleSpec("cupy", None)
machine = SimpleNamespace(device_count=2, rejects=lambda text: False, on_launch=lambda name, blocks: None)
compiled_texts = []

UFUNCS = """add subtract multiply divide floor_divide remainder power maximum minimum negative abs sign floor rint sqrt
exp expm1 log log1p log2 log10 tanh sin cos arctan2 equal not_equal less less_equal bitwise_and bitwise_or bitwise_xor
invert copysign"""


class CUDARuntimeError(RuntimeError):
    pass


def like_real(path, function):
    return bound_to(operator.attrgetter(path)(real_cupy))(function) if real_cupy else function


def offered(function):
    setattr(module, function.__name__, like_real(function.__name__, function))
    return function


@offered
def empty(shape, dtype):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xFF  # NaN, or -1.
    return allocated(array)


@offered
def full(shape, fill_value, dtype):
    return launched(np.full, shape, inside(fill_value), dtype)


@offered
def zeros(shape, dtype):
    return full(shape, 0, dtype)


@offered
def arange(stop, dtype):
    return launched(np.arange, stop, dtype=dtype)


@offered
def asarray(a, order=None):
    if isinstance(a, ndarray):  # One that is elsewhere is copied to the current device.
        return a if a.device.id == Device().id else allocated(a._array.copy())
    if hasattr(a, "__cuda_array_interface__"):
        return allocated(np.asarray(SimpleNamespace(owner=a, __array_interface__=a.__cuda_array_interface__)))
    counts.uploads += 1
    return allocated(np.array(a, order=order or "K"))


@offered
def from_dlpack(array):
    return array.__dlpack__(stream=OWN_STREAM).array


@offered
def copyto(dst, src, where):
    counts.launches += 1
    np.copyto(inside(dst), inside(src), where=inside(where))


@offered
def broadcast_to(array, shape):
    return array._view(np.broadcast_to(array._array, shape))


@offered
def flip(a, axis):
    return a._view(np.flip(a._array, axis))


@offered
def where(condition, x, y):
    assert isinstance(condition, ndarray), "the condition must be on the device"
    return launched(np.where, inside(condition), inside(x), inside(y))


@offered
def argsort(a, axis=-1, kind=None):
    assert kind in (None, "stable") and a.ndim
    assert a.ndim > 1 or not np.any(np.isnan(a._array) & np.signbit(a._array)), "CuPy would put this NaN first"
    return launched(np.argsort, inside(a), axis, kind="stable")


@offered
def cumsum(a, axis, dtype):
    return launched(np.cumsum, inside(a), axis, dtype)


@offered
def flatnonzero(a):
    counts.synchronisations += 1
    return launched(np.flatnonzero, inside(a))


@offered
def get_default_memory_pool():
    def free_all_blocks():
        counts.synchronisations += 1

    return SimpleNamespace(free_all_blocks=free_all_blocks)


@functools.cache
def _build(code, name, options):
    if os.environ.get("DY2STATIC_TEST_NVRTC"):
        cubins(code, options)
    return ShimKernel(code, name)


class RawKernel:
    def __init__(self, code, name, options=()):
        self.arguments = code, name, options

    @property
    def kernel(self):
        compiled_texts.append(self.arguments[0])
        if machine.rejects(self.arguments[0]):
            raise CompileException("kernel.cu(1): error: rejected for a test")
        return functools.partial(self._launch, _build(*self.arguments))

    def _launch(self, built, grid, block, args):
        assert all(type(each) is tuple for each in (grid, block, args)) and len(grid) == len(block) == 1
        assert 0 < grid[0] < 2**31 and 0 < block[0] <= 1024, "CuPy would raise an empty grid to one block"
        assert all(isinstance(each, (ndarray, np.generic, int)) for each in args), "a float has no fixed width"
        counts.launches += 1
        machine.on_launch(self.arguments[1], grid[0])
        built(
            grid[0], block[0], [inside(each) for each in args], functools.partial(memory.buffer_at, device=Device().id)
        )


def _pinned(size):
    memory = type("PinnedMemoryPointer", (ctypes.c_char * size,), {})(*[b"\xff"] * size)
    memory.ptr = ctypes.addressof(memory)
    return memory


def _device_count():
    if not machine.device_count:
        raise CUDARuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")
    return machine.device_count


module.ndarray, module.RawKernel = ndarray, like_real("RawKernel", RawKernel)
vars(module).update({name: ufunc(name) for name in UFUNCS.split()})
module.cuda = SimpleNamespace(
    Device=like_real("cuda.Device", Device),
    alloc_pinned_memory=like_real("cuda.alloc_pinned_memory", _pinned),
    compiler=SimpleNamespace(CompileException=CompileException),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDeviceCount=_device_count,
        getDevice=current_device,
        setDevice=lambda device: setattr(current, "id", device),
        **blas.TYPES,
    ),
    cublas=blas,
    get_current_stream=lambda: SimpleNamespace(ptr=0),
    device=SimpleNamespace(get_cublas_handle=blas.handle),
    UnownedMemory=like_real("cuda.UnownedMemory", lambda ptr, size, owner, device_id: (ptr, device_id)),
    MemoryPointer=lambda memory, offset: Pointer(*memory) + offset,
    alloc=like_real("cuda.alloc", alloc),
)
extras = types.ModuleType("cupyx")
extras.errstate = lambda *, linalg: contextlib.nullcontext()
