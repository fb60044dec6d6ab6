"""The types of IR values: the table of dtypes, tensors, and lists of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from . import dims
from .dims import Dim, Shape

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = Any  # A NumPy or CuPy array.
ArrayModule: TypeAlias = Any  # NumPy or CuPy itself.


class DTypeRow(NamedTuple):
    """What NumPy does not say about a dtype. Its names in ONNX and in files follow from NumPy's."""

    c_name: str  # A typedef in executor/cpu/runtime/dtypes.h, and the suffix of its functions in C and CUDA.
    differentiable: bool = False
    compute: DType | None = None  # If it only stores numbers: each op computes in this, and rounds its result once.
    kind: str | None = None  # If NumPy's letter for it is not that of its numbers.


DTYPE_TABLE: dict[DType, DTypeRow] = {}


def _dtype(name: str | type, row: DTypeRow) -> DType:
    DTYPE_TABLE[dtype := np.dtype(name)] = row
    return dtype


BOOL = _dtype("bool", DTypeRow("b8"))
UINT8 = _dtype("uint8", DTypeRow("u8"))
INT8 = _dtype("int8", DTypeRow("i8"))
INT32 = _dtype("int32", DTypeRow("i32"))
INT64 = _dtype("int64", DTypeRow("i64"))
FLOAT16 = _dtype("float16", DTypeRow("f16", differentiable=True, compute=np.dtype("float32")))
BFLOAT16 = _dtype(ml_dtypes.bfloat16, DTypeRow("bf16", differentiable=True, compute=np.dtype("float32"), kind="f"))
FLOAT32 = _dtype("float32", DTypeRow("f32", differentiable=True))
FLOAT64 = _dtype("float64", DTypeRow("f64", differentiable=True))
COMPLEX64 = _dtype("complex64", DTypeRow("c64", differentiable=True))
COMPLEX128 = _dtype("complex128", DTypeRow("c128", differentiable=True))
COMPLEX = {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}  # With the dtype of their parts.

ALL_DTYPES = tuple(DTYPE_TABLE)
DTYPES = {dtype.name: dtype for dtype in ALL_DTYPES}
DIFFERENTIABLE = frozenset(dtype for dtype, row in DTYPE_TABLE.items() if row.differentiable)
WIDENED = {dtype: row.compute for dtype, row in DTYPE_TABLE.items() if row.compute is not None}
_KINDS = {dtype: row.kind or dtype.kind for dtype, row in DTYPE_TABLE.items()}
FLOATS = frozenset(dtype for dtype, kind in _KINDS.items() if kind == "f")


def dtype_kind(dtype: DType) -> str:
    """`dtype.kind`, but "f" for every float. To NumPy, bfloat16 is raw bytes."""
    return _KINDS.get(dtype) or dtype.kind


def float_info(dtype: DType) -> np.finfo[Any]:
    """`np.finfo`, for every float."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def c_name(dtype: DType) -> str:
    return DTYPE_TABLE[dtype].c_name


def compute_dtype(dtype: DType) -> DType:
    return WIDENED.get(dtype, dtype)


def real_dtype(dtype: DType) -> DType:
    return COMPLEX.get(dtype, dtype)


def complex_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, COMPLEX64)


@dataclass(slots=True, unsafe_hash=True)
class TensorType:
    shape: Shape
    dtype: DType
    # For an int64 scalar: the size that it is known to equal, which shapes made from it inherit.
    value: Dim | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def with_shape(self, shape: Sequence[Dim]) -> TensorType:
        return TensorType(tuple(shape), self.dtype)


@dataclass(slots=True, unsafe_hash=True)
class ListType:
    """A growable sequence whose slots may be empty, which is how a list of gradients marks absent ones."""

    element: Type

    def __str__(self) -> str:
        return f"list<{self.element}>"


Type: TypeAlias = TensorType | ListType

FLAG = TensorType((), BOOL)
INDEX = TensorType((), INT64)


def innermost(type_: Type) -> TensorType:
    return type_ if isinstance(type_, TensorType) else innermost(type_.element)


def is_differentiable(type_: Type) -> bool:
    return innermost(type_).dtype in DIFFERENTIABLE


def is_scalar(type_: Type) -> bool:
    return isinstance(type_, TensorType) and not type_.shape


def map_symbols(type_: Type, change: Callable[[dims.Symbol], Dim]) -> Type:
    if isinstance(type_, ListType):
        return ListType(map_symbols(type_.element, change))
    return type_.with_shape([dim if isinstance(dim, int) else change(dim) for dim in type_.shape])


def instantiate(type_: Type) -> Type:
    """The type of one value drawn from `type_`: each `ANY` of a tensor becomes a symbol of its own."""
    if isinstance(type_, ListType):
        return type_
    return map_symbols(type_, lambda symbol: dims.fresh() if symbol is dims.ANY else symbol)


def join(a: Type, b: Type) -> Type:
    """The narrowest type that covers both, with `ANY` where their sizes differ."""
    if not compatible(a, b, lambda _a, _b: True):
        raise TypeError(f"{a} and {b} have no common type")
    if isinstance(a, ListType):
        assert isinstance(b, ListType)
        return ListType(join(a.element, b.element))
    return a.with_shape([x if x == y else dims.ANY for x, y in zip(a.shape, innermost(b).shape, strict=True)])


def compatible(a: Type, b: Type, agree: Callable[[Dim, Dim], bool]) -> bool:
    """Whether nesting, dtype and rank are the same, and each pair of dimensions `agree`s."""
    if isinstance(a, ListType) or isinstance(b, ListType):
        return isinstance(a, ListType) and isinstance(b, ListType) and compatible(a.element, b.element, agree)
    return a.dtype == b.dtype and len(a.shape) == len(b.shape) and all(map(agree, a.shape, b.shape))


def covers(general: Type, specific: Type) -> bool:
    """Whether a value of type `specific` may be stored where `general` is declared."""
    return compatible(general, specific, lambda a, b: not isinstance(a, int) or a == b)
