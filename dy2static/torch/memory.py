"""Tensors as arrays and arrays as tensors, without a copy."""

from __future__ import annotations

import contextlib
import importlib
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from dy2static.executor import places
from dy2static.executor.places import Place
from dy2static.ir.types import BFLOAT16, Array, DType

from ..core.eager.tape import Leaf, Origin
from ..core.eager.values import EagerValue
from .dtypes import OURS

CPU = torch.device("cpu")
TRACKED: Origin = (Leaf(id), 0)  # type: ignore[arg-type]  # It says only that PyTorch wants the gradient.


class Input(EagerValue):
    """A tensor's own elements. The array may be no more than their address, which `storage` keeps valid."""

    __slots__ = ("storage", "tensor")

    def __init__(self, array: Array, origin: Origin | None, tensor: torch.Tensor) -> None:
        self.array, self.origin, self.tensor, self.storage = array, origin, tensor, tensor.untyped_storage()

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Input:
        return cls(array_of(tensor), TRACKED if tensor.requires_grad else None, tensor)


def array_at(shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, address: int, owner: Any = None) -> Array:
    """`Tensor.numpy` would forbid the tensor ever to be resized, and has no bfloat16."""
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "shape": tuple(shape),
        "strides": tuple([stride * dtype.itemsize for stride in strides]),
        "typestr": dtype.str,
        "data": (address, False),
    }
    array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    return array.view(dtype) if dtype == BFLOAT16 else array


def array_of(tensor: torch.Tensor) -> Array:
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    dtype = OURS[tensor.dtype]
    if tensor.is_cpu:
        return array_at(tensor.shape, tensor.stride(), dtype, tensor.data_ptr(), tensor.untyped_storage())
    bits = tensor.detach().view(torch.int16) if dtype == BFLOAT16 else tensor.detach()
    return importlib.import_module("cupy").from_dlpack(bits).view(dtype)


def tensor_of(array: Array) -> torch.Tensor:
    """The array must be writable, with no negative stride."""
    if array.dtype == BFLOAT16:
        return tensor_of(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array) if type(array) is np.ndarray else torch.from_dlpack(places.settled(array))


def on_device(array: Array, device: torch.device, is_own: bool = False) -> torch.Tensor:
    """A copy, unless the array `is_own`: dense, writable, and no one else's."""
    moved = places.moved(np.asarray(array) if isinstance(array, np.generic) else array, place_of(device))
    return tensor_of(moved if is_own or moved is not array else moved.copy(order="C"))


def borrowed(array: Array, device: torch.device) -> torch.Tensor:
    """For an op that only reads it."""
    if type(array) is not np.ndarray or device != CPU or not array.flags.c_contiguous:
        return on_device(array, device)
    if not array.flags.writeable:  # PyTorch has no tensors that are read-only, and warns.
        strides = tuple(stride // array.itemsize for stride in array.strides)
        array = array_at(array.shape, strides, array.dtype, array.ctypes.data, array)
    return tensor_of(array)


def place_of(device: torch.device) -> Place:
    return places.CPU if device.type == "cpu" else places.as_place(device.index)


def on_current_stream(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Our kernels then run in order with PyTorch's."""
    if device.type == "cpu":
        return contextlib.nullcontext()
    stream = torch.cuda.current_stream(device).cuda_stream
    found: contextlib.AbstractContextManager[object] = importlib.import_module("cupy").cuda.ExternalStream(
        stream, device.index
    )
    return found


def extent(tensor: torch.Tensor) -> tuple[int, int]:
    """The address of its first element, and that after its last."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (reach + 1) * tensor.itemsize
