"""Which of the double's buffers an address lies in."""

import ctypes
import math
import weakref

import numpy as np

_buffers = {}  # By the identity of each: its bounds, its device, and itself.


def noted(array):
    key, (begin, end) = id(array._array), np.lib.array_utils.byte_bounds(array._array)
    if array.size:
        _buffers[key] = begin, end, array.device.id, weakref.ref(array._array, lambda _: _buffers.pop(key, None))
    return array


def buffer_at(address, device):
    """Its bytes. An empty array may have any address, since nothing reads it."""
    for begin, end, home, _ in reversed(_buffers.copy().values()):
        if begin <= address < end:
            assert home == device, "an array is used while another device is current"
            return np.frombuffer((ctypes.c_char * (end - begin)).from_address(begin), np.uint8)
    return None


def array_at(address, shape, dtype, strides):
    """It must lie within one buffer."""
    dtype = np.dtype(dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = strides or tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    first, last = address + sum(min(x, 0) for x in reaches), address + sum(max(x, 0) for x in reaches) + dtype.itemsize
    assert any(begin <= first and last <= end for begin, end, *_ in reversed(_buffers.copy().values())), (
        "no buffer holds this"
    )
    return np.ndarray(shape, dtype, (ctypes.c_char * (last - first)).from_address(first), address - first, strides)
