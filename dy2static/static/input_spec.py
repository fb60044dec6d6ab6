"""`InputSpec`."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from dy2static.ir.types import DType

from ..tensor.box import Tensor
from ..tensor.dtypes import as_dtype
from ..tensor.typing import DTypeLike, NumPyArray


def _as_dtype(dtype: DTypeLike) -> DType:
    return as_dtype(str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype)


class InputSpec:
    """The shape and dtype of a tensor argument. A dimension of None or -1 may differ from call to call.

    Whatever `stop_gradient` says, an argument gets a gradient just when the tensor that is passed wants one.
    """

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"the name of an InputSpec must be a string, but got {type(name).__name__}")
        if not isinstance(shape, (list, tuple)):
            raise TypeError(f"the shape of an InputSpec must be a list or tuple, but got {type(shape).__name__}")
        self.shape = tuple(-1 if size is None else operator.index(size) for size in shape)
        if any(size < -1 for size in self.shape):
            raise ValueError(f"a dimension must be None, -1 or a size, but got {list(shape)}")
        self.dtype, self.name, self.stop_gradient = _as_dtype(dtype), name, stop_gradient
        self._library = type(dtype).__module__.partition(".")[0]  # For an export, `torch.float32` says whose it is.

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        """The spec that this tensor fits exactly."""
        return cls(tensor.shape, tensor.dtype, name)

    @classmethod
    def from_numpy(cls, ndarray: NumPyArray, name: str | None = None) -> InputSpec:
        """The spec that this array fits exactly."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | Sequence[int] | None) -> InputSpec:
        """Put a dimension in front, and return this spec."""
        sizes = batch_size if isinstance(batch_size, Sequence) else [batch_size]
        if len(sizes) != 1:
            raise ValueError(f"a batch has one size, but got {list(sizes)}")
        self.shape = InputSpec([*sizes, *self.shape]).shape
        return self

    def unbatch(self) -> InputSpec:
        """Drop the first dimension, and return this spec."""
        if not self.shape:
            raise ValueError("an InputSpec without dimensions has no batch to drop")
        self.shape = self.shape[1:]
        return self

    def accepts(self, tensor: Tensor) -> bool:
        """Whether the tensor has this dtype and shape."""
        shape = tensor.shape
        fits = (want in (-1, have) for want, have in zip(self.shape, shape, strict=True))
        return len(shape) == len(self.shape) and all(fits) and _as_dtype(tensor.dtype) == self.dtype

    def _fields(self) -> tuple[object, ...]:
        return self.shape, self.dtype, self.name, self.stop_gradient

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name})"
