"""What a branch or a loop must remember about an array, besides its value, to box it again."""

from __future__ import annotations

from typing import Any, NamedTuple

from dy2static.ir.dispatch import Value
from dy2static.ir.types import DType

from . import memory
from .box import NDArray, Scalar


class Flavor(NamedTuple):
    is_scalar: bool
    dtype: DType
    is_dense: bool  # Surely contiguous, in C's order.
    is_read_only: bool

    @classmethod
    def of(cls, value: Any) -> Flavor | None:
        if not isinstance(value, NDArray):
            return None
        is_dense = memory.is_dense(value._dims, value._strides)
        return cls(isinstance(value, Scalar), value.dtype, is_dense, value._is_read_only)

    @classmethod
    def of_scalars(cls, dtype: DType) -> Flavor:
        return cls(True, dtype, True, False)

    def joined(self, other: Flavor) -> Flavor | None:
        if (self.is_scalar, self.dtype) != (other.is_scalar, other.dtype):
            return None
        return self._replace(
            is_dense=self.is_dense and other.is_dense,
            is_read_only=self.is_read_only or other.is_read_only,
        )

    def box(self, value: Value) -> NDArray:
        box = (Scalar if self.is_scalar else NDArray)._of(value, self.dtype)
        box._strides, box._is_read_only = box._strides if self.is_dense else None, self.is_read_only
        return box
