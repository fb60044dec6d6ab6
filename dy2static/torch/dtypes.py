"""PyTorch's dtypes, and its rules for promoting them."""

from __future__ import annotations

import functools
from typing import TypeAlias

import numpy as np
import torch

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import ALL_DTYPES, FLOAT64, INT64, DType, dtype_kind, float_info

from ..core.number import Number, number_dtype

Scalar: TypeAlias = Number | complex
Operand: TypeAlias = Value | Scalar

THEIRS: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in ALL_DTYPES}
OURS = {theirs: ours for ours, theirs in THEIRS.items()}
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def ours(dtype: torch.dtype) -> DType:
    if dtype not in OURS:
        raise ConversionError(f"A program cannot hold a tensor of `{dtype}`.", fix="Use a wider dtype.")
    return OURS[dtype]


def default() -> DType:
    return OURS[torch.get_default_dtype()]


def is_float(dtype: DType) -> bool:
    return dtype_kind(dtype) == "f"


def of_scalar(x: Scalar) -> DType:
    dtype = number_dtype(x)
    assert dtype is not None
    return default() if dtype == FLOAT64 else dtype


def _promoted(a: DType, b: DType) -> DType:
    return ours(torch.promote_types(THEIRS[a], THEIRS[b]))


def result_type(*operands: Operand) -> DType:
    """A tensor without dimensions, and then a number, counts only if it is of a higher category. None is complex."""
    tensors = [each for each in operands if isinstance(each, Value)]
    groups = (
        [each.dtype for each in tensors if each.rank],
        [each.dtype for each in tensors if not each.rank],
        [of_scalar(each) for each in operands if not isinstance(each, Value)],
    )
    found = [functools.reduce(_promoted, group) for group in groups if group]
    return max(found, key=lambda dtype: _CATEGORIES[dtype_kind(dtype)])


def floating(dtype: DType) -> DType:
    return dtype if is_float(dtype) else default()


def summed(dtype: DType, wanted: torch.dtype | None) -> DType:
    return ours(wanted) if wanted is not None else dtype if is_float(dtype) else INT64


def converted(x: Operand, dtype: DType) -> Value:
    """An integer that does not fit wraps round."""
    if isinstance(x, (Value, Number)):
        return ops.cast(x.value if isinstance(x, Number) else x, dtype)
    own = number_dtype(x)
    assert own is not None
    if is_float(dtype) and not abs(x) > float(float_info(dtype).max):
        return ops.scalar(float(x.real), dtype)
    return ops.cast(ops.scalar(x, own), dtype)


def stored(x: Operand, dtype: DType) -> Value:
    """For a number that fills a tensor, which must fit. An unsigned one may also be as far below zero."""
    if isinstance(x, Number) and x.kind is not bool and dtype.kind in "iu" and (x.kind is float or dtype.itemsize < 8):
        limits = np.iinfo(dtype)
        least = -limits.max if dtype.kind == "u" and x.kind is int else limits.min
        fits = (x.value >= least) & (x.value <= limits.max)
        ops.require(fits, RuntimeError, f"value cannot be converted to type {dtype} without overflow")
    return converted(x, dtype)
