"""A program's own tensors. Making one of CuPy's arrays takes longer than a launch, so that waits until it is needed."""

from __future__ import annotations

import math
from typing import Any

from dy2static.ir.types import Array, ArrayModule, DType


class Buffer:
    """Dense, as the arrays beside it are. `data` is CuPy's pointer. A view has the `base` that it is a part of."""

    __slots__ = ("base", "data", "dtype", "made", "shape")

    def __init__(self, data: Any, shape: tuple[int, ...], dtype: DType, base: Any = None) -> None:
        self.data, self.shape, self.dtype, self.base, self.made = data, shape, dtype, base, None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def part_of(owner: Array | Buffer, address: int, shape: tuple[int, ...]) -> Buffer:
    base = owner.base if type(owner) is Buffer and owner.base is not None else owner
    return Buffer(base.data + (address - base.data.ptr), shape, base.dtype, base)


def as_array(cupy: ArrayModule, value: Any) -> Any:
    """A view stays one of its base's array, so that whoever gets both can tell. Anything else is left as it is."""
    if type(value) is not Buffer:
        return value
    if value.made is None and (value.base is None or not value.size):
        value.made = cupy.ndarray(value.shape, value.dtype, value.data)
    elif value.made is None:
        whole, start = as_array(cupy, value.base), (value.data.ptr - value.base.data.ptr) // value.dtype.itemsize
        part = whole if value.size == whole.size else whole.reshape(-1)[start : start + value.size]
        value.made = part.reshape(value.shape)
    return value.made
