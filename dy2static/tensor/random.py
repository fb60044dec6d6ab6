"""Random tensors. The generator's state is two tensors, so a program threads it like any other state."""

from __future__ import annotations

import math
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.ops.random import WORDS_PER_COUNTER
from dy2static.ir.types import FLOAT16, FLOAT64, INT64, DType

from ..autograd.tape import EagerValue
from .arguments import as_shape, as_size
from .box import Tensor, wrap
from .dtypes import as_dtype

_key, _counter = (wrap(EagerValue(np.array(start, INT64))) for start in (secrets.randbits(63), 0))


def seed(seed: int) -> None:
    """Restart the random numbers. One seed gives the same ones eagerly and converted, on any executor."""
    _key._write(ops.as_index(as_size(seed, "the seed")))
    _counter._write(ops.as_index(0))


def _words(count: Size) -> Value:
    shape, sizes = ops.split_sizes([count])
    words = ops.random_bits(_key._read(), _counter._read(), *sizes, shape=shape)
    _counter._write(_counter._read() + (count + (WORDS_PER_COUNTER - 1)) // WORDS_PER_COUNTER)
    return words


def unit_uniform(sizes: Sequence[Size], dtype: DType) -> Value:
    """Uniform on [0, 1), with as many random bits as the dtype can hold."""
    if dtype.kind != "f":
        raise user_error(TypeError, f"expected a floating-point dtype, but got {dtype}")
    count, bits = ops.size_product(sizes), 11 if dtype == FLOAT16 else 24
    values = ops.cast(_words(count) & (2**bits - 1), dtype) * 2.0**-bits
    if dtype == FLOAT64:
        values = values + ops.cast(_words(count) & (2**29 - 1), dtype) * 2.0**-53
    return ops.reshape(values, sizes)


def rand(shape: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Uniform on [0, 1)."""
    return wrap(unit_uniform(as_shape(shape), as_dtype(dtype)))


def uniform(shape: Any, dtype: Any = None, min: Any = -1.0, max: Any = 1.0, *, name: str | None = None) -> Tensor:
    """Uniform on [min, max)."""
    values: Tensor = rand(shape, dtype) * (max - min) + min
    return values


def randn(shape: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Standard normal, by the Box-Muller transform."""
    sizes = as_shape(shape)
    radius, turn = (unit_uniform(sizes, as_dtype(dtype)) for _ in range(2))
    return wrap(ops.sqrt(-2 * ops.log(1 - radius)) * ops.cos(turn * (2 * math.pi)))


def normal(mean: Any = 0.0, std: Any = 1.0, shape: Any = None, name: str | None = None) -> Tensor:
    """Normal. `mean` and `std` may be tensors, which then give the shape."""
    spread = mean + std
    values: Tensor = (randn(spread.shape, spread.dtype) if isinstance(spread, Tensor) else randn(shape)) * std + mean
    return values


def randint(low: Any = 0, high: Any = None, shape: Any = (1,), dtype: Any = None, name: str | None = None) -> Tensor:
    """Uniform integers in [low, high), or in [0, low) without `high`."""
    first, end = (as_size(bound, "a bound") for bound in ((0, low) if high is None else (low, high)))
    ops.require(first < end, ValueError, "low must be less than high, but got {} and {}", first, end)
    scaled = unit_uniform(as_shape(shape), FLOAT64) * ops.cast(ops.as_index(end - first), FLOAT64)
    return wrap(ops.cast(ops.cast(scaled, INT64) + first, INT64 if dtype is None else as_dtype(dtype)))
