"""`InputSpec`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ..tensor.box import Tensor
from ..tensor.dtypes import as_dtype


class InputSpec:
    """The shape and dtype of a tensor argument. A dimension of None or -1 may differ from call to call."""

    def __init__(self, shape: Sequence[int | None], dtype: Any = "float32", name: str | None = None) -> None:
        if not isinstance(shape, (list, tuple)):
            raise TypeError(f"the shape of an InputSpec must be a list or tuple, but got {type(shape).__name__}")
        self.shape = tuple(-1 if size is None else operator.index(size) for size in shape)
        if any(size < -1 for size in self.shape):
            raise ValueError(f"a dimension must be None, -1 or a size, but got {list(shape)}")
        self.dtype, self.name = as_dtype(dtype), name

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        return cls(tensor.shape, tensor.dtype, name)

    def accepts(self, tensor: Tensor) -> bool:
        shape = tensor.shape
        fits = len(shape) == len(self.shape) and all(
            want in (-1, have) for want, have in zip(self.shape, shape, strict=True)
        )
        return fits and tensor.dtype == self.dtype

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name})"
