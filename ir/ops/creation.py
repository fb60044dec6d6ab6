"""Ops that make a tensor without reading one's elements."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .. import dims, types
from ..dispatch import Op, Size, Value
from ..types import INT64, Array, ArrayModule, DType, ListType, TensorType, Type
from .lists import SparseList
from .sizes import Pattern, fill_numbers, fill_shape, split_sizes


def _fill_type(*sizes: TensorType, shape: Pattern, value: float, dtype: DType) -> TensorType:
    if dtype.kind in "iu" and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise OverflowError(f"{value} does not fit in {dtype}")
    return TensorType(fill_shape(shape, sizes), dtype, int(value) if dtype == INT64 and not shape else None)


def _fill_kernel(xp: ArrayModule, *sizes: Array, shape: Pattern, value: float, dtype: DType) -> Array:
    return xp.full(fill_numbers(shape, sizes), value, dtype)


def _constant_type(*, array: Array) -> TensorType:
    return TensorType(array.shape, array.dtype)


def _iota_type(*sizes: TensorType, shape: Pattern, dtype: DType) -> TensorType:
    (length,) = fill_shape(shape, sizes)
    return TensorType((length,), dtype)


def _iota_kernel(xp: ArrayModule, *sizes: Array, shape: Pattern, dtype: DType) -> Array:
    return xp.arange(fill_numbers(shape, sizes)[0], dtype=dtype)


def _dim_type(x: TensorType, *, axis: int) -> TensorType:
    return TensorType((), INT64, x.shape[axis])


def _undefined_type(*, type: Type) -> Type:
    return types.instantiate(type)


def _undefined_kernel(xp: ArrayModule, *, type: Type) -> Array:
    if isinstance(type, ListType):
        return SparseList()
    return xp.zeros([dim if isinstance(dim, int) else 0 for dim in type.shape], type.dtype)


fill_constant = Op(
    "fill_constant", _fill_type, _fill_kernel, differentiable=False, fills=True, host_operands=slice(None)
)
constant = Op("constant", _constant_type, lambda xp, array: xp.asarray(array), differentiable=False, fills=True)
iota = Op("iota", _iota_type, _iota_kernel, differentiable=False, fills=True, computes=True, host_operands=slice(None))
dim = Op("dim", _dim_type, lambda xp, x, axis: xp.asarray(x.shape[axis], INT64), differentiable=False)
# Stands for a value on a path that does not compute it. Its elements mean nothing.
undefined = Op("undefined", _undefined_type, _undefined_kernel, differentiable=False, trusts_operands=True)


def full(sizes: Iterable[Size], value: complex, dtype: DType) -> Value:
    shape, operands = split_sizes(sizes)
    return fill_constant(*operands, shape=shape, value=value, dtype=dtype)


def scalar(value: complex, dtype: DType) -> Value:
    return fill_constant(shape=(), value=value, dtype=dtype)


def zeros_like(x: Value) -> Value:
    return full(x.sizes, 0, x.dtype)


def arange(length: Size, dtype: DType = INT64) -> Value:
    shape, operands = split_sizes([length])
    return iota(*operands, shape=shape, dtype=dtype)


def placeholder(type_: Type) -> Value:
    """An `undefined` that claims no equality between its unknown sizes and any others."""
    return undefined(type=types.map_symbols(type_, lambda _: dims.ANY))
