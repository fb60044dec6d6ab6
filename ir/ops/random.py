"""Philox4x32-10 (Salmon et al., 2011), whose output depends only on a key and a counter."""

from __future__ import annotations

import numpy as np

from ..dispatch import Op
from ..types import INDEX, INT32, Array, ArrayModule, TensorType
from .sizes import Pattern, fill_numbers, fill_shape

WORDS_PER_COUNTER = 4
_LOW = 0xFFFFFFFF


def _random_bits_type(key: TensorType, counter: TensorType, *sizes: TensorType, shape: Pattern) -> TensorType:
    if key != INDEX or counter != INDEX:
        raise TypeError("the key and the counter must be int64 scalars")
    (length,) = fill_shape(shape, sizes)
    return TensorType((length,), INT32)


def _random_bits_kernel(xp: ArrayModule, key: Array, counter: Array, *sizes: Array, shape: Pattern) -> Array:
    (length,) = fill_numbers(shape, sizes)
    counters = xp.arange(-(-length // WORDS_PER_COUNTER), dtype=np.uint64) + np.uint64(int(counter) % 2**64)
    a, b, c, d = counters & _LOW, counters >> 32, xp.zeros_like(counters), xp.zeros_like(counters)
    key_low, key_high = int(key) & _LOW, int(key) >> 32 & _LOW
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ key_low, second & _LOW, first >> 32 ^ d ^ key_high, first & _LOW
        key_low, key_high = (key_low + 0x9E3779B9) & _LOW, (key_high + 0xBB67AE85) & _LOW
    return xp.stack([a, b, c, d], axis=1).astype(np.uint32).view(INT32).ravel()[:length]


random_bits = Op("random_bits", _random_bits_type, _random_bits_kernel, differentiable=False, host_operands=slice(None))
