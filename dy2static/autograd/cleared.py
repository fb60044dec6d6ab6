"""Gradients that have been set to zero. They take no memory, and a compiled step neither reads nor writes them."""

from __future__ import annotations

import functools

import numpy as np

from dy2static.executor.cuda import device
from dy2static.ir.types import Array, DType

from ..core.eager.values import Cleared
from ..tensor.box import Tensor


@functools.lru_cache(maxsize=4096)
def free_zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    """Zeros that are all stored in one element."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def cleared_gradient(owner: Tensor) -> Tensor:
    array = owner._eager("").elements
    if device.is_on_host(array):
        return Tensor._of(Cleared(free_zeros(array.shape, array.dtype)))
    gpu = device.open_gpu(array.device.id)
    return Tensor._of(Cleared(gpu.cupy.broadcast_to(gpu.upload(free_zeros((), array.dtype)), array.shape)))
