"""Finding a GPU, and everything that waits for one. CuPy is imported only when a GPU may be there."""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.util
import os
import sys

import numpy as np

from dy2static.ir.errors import Span, locate
from dy2static.ir.ops.indexing import index_error
from dy2static.ir.types import INT64, Array, ArrayModule, DType

from ..base import ExecutorError

HOST_TYPES = (np.ndarray, np.generic)


def is_on_host(array: Array) -> bool:
    return isinstance(array, HOST_TYPES)


def has_gpu() -> bool:
    if "cupy" not in sys.modules and not (importlib.util.find_spec("cupy") and _has_driver()):
        return False
    try:
        open_gpu(0)
    except ExecutorError:
        return False
    return True


def _has_driver() -> bool:
    """Much quicker to ask than importing CuPy."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def gpu_count() -> int:
    return int(open_gpu(0).cupy.cuda.runtime.getDeviceCount()) if has_gpu() else 0


@functools.cache
def open_gpu(index: int) -> Gpu:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise ExecutorError(f"a GPU needs CuPy: install the cuda12 or cuda13 extra ({error})") from None
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise ExecutorError(f"no GPU can be used: CUDA finds no device or no NVIDIA driver ({error})") from None
    if not 0 <= index < count:
        raise ExecutorError(f"there is no gpu:{index}: CUDA finds {count} device{'s' * (count != 1)}")
    return Gpu(cupy, index)


class _Activation:
    """Makes a device the current one. Every run and every eager op enters one, so it is no generator."""

    __slots__ = ("_gpu", "_outer", "_runtime")

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._runtime = gpu, gpu.cupy.cuda.runtime

    def __enter__(self) -> None:
        self._outer = self._runtime.getDevice()
        if self._outer != self._gpu.index:
            self._runtime.setDevice(self._gpu.index)

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if self._outer != self._gpu.index:
            self._runtime.setDevice(self._outer)
        if error is not None and isinstance(error, self._gpu.cupy.cuda.memory.OutOfMemoryError):
            raise MemoryError(f"gpu:{self._gpu.index} has run out of memory. {error}") from None


class Gpu:
    """One device. All work goes to CuPy's current stream, so it runs in the order given."""

    def __init__(self, cupy: ArrayModule, index: int) -> None:
        self.cupy, self.index, self._process = cupy, index, os.getpid()
        # A kernel that meets a bad index writes (site, index, size) here. This is pinned host memory,
        # which a kernel can reach, so looking at it after a wait costs no second one.
        with self.active():
            self._fault_memory = cupy.cuda.alloc_pinned_memory(3 * INT64.itemsize)
        self._fault = np.frombuffer(self._fault_memory, INT64, 3)
        self._fault[:] = 0
        self.fault_address = int(self._fault_memory.ptr)
        self.may_have_fault = False  # Whether a kernel has checked indices since the whole device was waited for.
        self._sites: dict[Span | None, int] = {}

    def active(self) -> _Activation:
        if os.getpid() != self._process:
            raise ExecutorError(
                f"gpu:{self.index} cannot be used in a forked process, such as a DataLoader's worker: "
                'keep the data on the CPU, or start the process with "spawn"'
            )
        return _Activation(self)

    def array_at(self, address: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        """An array on memory that something else keeps alive. The strides count elements."""
        cupy = self.cupy
        if 0 in shape:
            return cupy.empty(shape, dtype)
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 0, None, self.index), 0)
        return cupy.ndarray(shape, dtype, memory, tuple(each * dtype.itemsize for each in strides))

    def site(self, location: Span | None) -> int:
        """A number above zero, by which a kernel reports a bad index at that line."""
        return self._sites.setdefault(location, len(self._sites) + 1)

    def upload(self, array: Array) -> Array:
        with self.active():
            return self.cupy.asarray(array, order="C") if array.shape else self.cupy.full((), array[()], array.dtype)

    def download(self, array: Array) -> Array:
        """Waits for the device, and so raises what its kernels have met since the last wait."""
        with self.active():
            on_host = array.get()
        self._raise_fault()
        return on_host

    def settle(self) -> None:
        """For a value that leaves us without a copy to the host: it must not be one that a bad index has spoilt."""
        if self.may_have_fault:
            self.synchronize()

    def synchronize(self) -> None:
        self.may_have_fault = False
        with self.active():
            self.cupy.cuda.Device(self.index).synchronize()
        self._raise_fault()

    def release_unused_memory(self) -> None:
        with self.active():
            self.cupy.get_default_memory_pool().free_all_blocks()

    def _raise_fault(self) -> None:
        site, index, size = self._fault.tolist()
        if site:
            self._fault[:] = 0
            raise locate(index_error(index, size), "check_index", list(self._sites)[site - 1], final=True)
