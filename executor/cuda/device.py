"""Finding a GPU, and everything that waits for one. CuPy is imported only when a GPU may be there."""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from dy2static.ir.errors import Span, locate
from dy2static.ir.ops.indexing import index_error
from dy2static.ir.types import INT64, Array, ArrayModule, DType

from ..base import ExecutorError

HOST_TYPES = (np.ndarray, np.generic)
T = TypeVar("T")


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
    """One device. All work goes to CuPy's current stream, so it runs in the order given.

    A bad index is raised late only while one thread does all the checking and waiting. From the second on, each check
    is waited for, or one thread could be given the error and another the spoilt value.
    """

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
        self._lock, self._is_shared = threading.RLock(), False
        self._first_thread: threading.Thread | None = None
        self._owed: list[int] | None = None  # To the first thread: its fault, which the second has come upon.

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
        with self._lock:
            return self._sites.setdefault(location, len(self._sites) + 1)

    def checking(self, launch: Callable[[int], T], address: int, waits: bool) -> T:
        """Launches a kernel that may report a bad index."""
        with self._lock:
            self._note_thread()
            found = launch(address)
            self.may_have_fault = True
            if waits or self._is_shared:
                self.synchronize()
            return found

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
        if self.may_have_fault or self._owed:
            self.synchronize()

    def synchronize(self) -> None:
        with self.active(), self._lock:
            self._wait()
            self._raise_fault()

    def _wait(self) -> None:
        with self.active():
            self.cupy.cuda.Device(self.index).synchronize()
        self.may_have_fault = False

    def release_unused_memory(self) -> None:
        with self.active():
            self.cupy.get_default_memory_pool().free_all_blocks()

    def _note_thread(self) -> None:
        """A fault from before the second thread came is raised in both, since either may hold the value."""
        if self._first_thread is None:
            self._first_thread = threading.current_thread()
        elif not self._is_shared and self._first_thread is not threading.current_thread():
            self._wait()
            self._is_shared, self._owed = True, self._take_fault()
            self._raise(self._owed)

    def _take_fault(self) -> list[int] | None:
        fault: list[int] = self._fault.tolist()
        if not fault[0]:
            return None
        self._fault[:] = 0
        return fault

    def _raise_fault(self) -> None:
        with self._lock:
            self._note_thread()
            fault = self._take_fault()
            if self._owed and self._first_thread is threading.current_thread():
                fault, self._owed = self._owed, None
            self._raise(fault)

    def _raise(self, fault: list[int] | None) -> None:
        if fault:
            site, index, size = fault
            raise locate(index_error(index, size), "check_index", list(self._sites)[site - 1], final=True)
