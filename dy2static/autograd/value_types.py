"""The type of a value that passes between a program and Python: a tensor, an array, a NumPy scalar or a number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dy2static.executor.places import to_host
from dy2static.ir import dims
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import ALL_DTYPES, Array, DType, TensorType

from ..core.box import Box, eager_value
from ..core.eager.values import EagerValue
from ..core.number import DTYPE_OF, Number
from ..ndarray.box import NDArray, Scalar
from ..ndarray.dtypes import STORAGE, as_dtype
from ..runtime.trace import current
from ..tensor.box import Tensor
from ..tensor.devices import placed


class Spec(Protocol):
    """An `InputSpec`, or an example array."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...


class ValueType(NamedTuple):
    kind: type  # `Tensor`, `np.ndarray`, `np.generic` or `Number`.
    shape: tuple[int | None, ...]
    dtype: DType

    @classmethod
    def of(cls, value: object) -> ValueType | None:
        """Of a real value or a traced one. None if it is of no such kind."""
        if isinstance(value, Number) or type(value) in DTYPE_OF:
            return cls(Number, (), value.value.dtype if isinstance(value, Number) else DTYPE_OF[type(value)])
        if isinstance(value, (np.ndarray, np.generic)):
            return cls(np.ndarray if isinstance(value, np.ndarray) else np.generic, value.shape, value.dtype)
        if not isinstance(value, (Tensor, NDArray)):
            return None
        kind = Tensor if isinstance(value, Tensor) else np.generic if value._is_scalar else np.ndarray
        return cls(kind, tuple(dim if isinstance(dim, int) else None for dim in value._read().shape), value.dtype)

    @classmethod
    def declared(cls, spec: Spec | type, operands: Sequence[object]) -> ValueType:
        """An example or a class stands for itself. An `InputSpec` is an array beside arrays, and otherwise a tensor."""
        if isinstance(spec, type):
            return cls(Number if spec in DTYPE_OF else np.generic, (), np.dtype(spec))
        if (example := cls.of(spec)) is not None:
            return example
        kinds = {each.kind for each in map(cls.of, operands) if each} - {Number}
        kind = Tensor if Tensor in kinds or not kinds else np.ndarray if spec.shape else np.generic
        return cls(kind, tuple(None if size < 0 else size for size in spec.shape), spec.dtype)

    @classmethod
    def can_declare(cls, spec: object) -> bool:
        if isinstance(spec, type):
            return spec in DTYPE_OF or issubclass(spec, (np.number, np.bool_))
        return hasattr(spec, "shape") and hasattr(spec, "dtype")

    def __str__(self) -> str:
        noun = {Tensor: "tensor", np.ndarray: "array", np.generic: "scalar", Number: "number"}[self.kind]
        return f"{self.dtype}{list(self.shape)} {noun}"

    def joined(self, other: ValueType) -> ValueType | None:
        """The type of both, if they differ only in sizes."""
        if (self.kind, self.dtype, len(self.shape)) != (other.kind, other.dtype, len(other.shape)):
            return None
        return self._replace(shape=tuple(a if a == b else None for a, b in zip(self.shape, other.shape, strict=True)))

    def takes(self, array: Array) -> bool:
        """Whether the array has this shape, and can be cast to this dtype."""
        found = self._replace(shape=array.shape)
        return bool(np.can_cast(array.dtype, self.dtype, "same_kind")) and self.joined(found) == self

    @property
    def in_program(self) -> TensorType:
        return TensorType(tuple(dims.ANY if size is None else size for size in self.shape), self._storage)

    @property
    def _storage(self) -> DType:
        return self.dtype if self.kind is Tensor and self.dtype in ALL_DTYPES else STORAGE[as_dtype(self.dtype)]

    def stored(self, real: object) -> Array:
        """A copy of the elements, for the program."""
        return np.asarray(np.array(elements_of(real), self.dtype, order="C"), self._storage)

    def traced(self, value: Value) -> Any:
        if self.kind in (Tensor, Number):
            return Number(value) if self.kind is Number else Tensor._of(value)
        if all(front.receive(np.ndarray, value) is None for front in current().fronts.values()):
            raise ConversionError(
                "This gives an array, and this function's arrays cannot be traced beside its tensors."
            )
        return (Scalar if self.kind is np.generic else NDArray)._of(value, self.dtype)

    def real(self, elements: Array, operands: Sequence[object]) -> Any:
        """A new value. A tensor goes to the device of the operands."""
        array = np.array(elements, self.dtype, order="C")
        if self.kind is Tensor:
            place = next((each.place for each in operands if isinstance(each, Tensor) and each.ndim), None)
            return Tensor._of(placed(EagerValue(array), place))
        return array.item() if self.kind is Number else array[()] if self.kind is np.generic else array


def elements_of(real: object) -> Array:
    return to_host(eager_value(real).array) if isinstance(real, Box) else np.asarray(real)


def value_in(operand: object) -> Value | None:
    return operand._read() if isinstance(operand, Box) else operand.value if isinstance(operand, Number) else None
