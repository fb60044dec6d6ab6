"""Naming dtypes, and the default one."""

from __future__ import annotations

import abc
from dataclasses import dataclass, fields
from types import SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir.errors import user_error
from dy2static.ir.types import ALL_DTYPES, DTYPES, FLOAT32, DType, dtype_kind, float_info

from .typing import DTypeLike

defaults = SimpleNamespace(dtype=FLOAT32)


def as_dtype(dtype: DTypeLike) -> DType:
    """None stands for the default floating-point dtype."""
    if dtype is None:
        return get_default()
    try:
        return ALL_DTYPES[ALL_DTYPES.index(np.dtype(dtype))]
    except (TypeError, ValueError):
        raise user_error(TypeError, f"the dtype must be one of {', '.join(DTYPES)}, but got {dtype}") from None


class dtype(abc.ABC):  # noqa: B024
    """The class of `float32` and the other dtypes, for `isinstance` and annotations."""

    def __new__(cls, name: DTypeLike) -> Any:
        return as_dtype(name)


dtype.register(np.dtype)


def get_default() -> DType:
    default: DType = defaults.dtype
    return default


def get_default_dtype() -> str:
    """The dtype that Python floats and new parameters take."""
    return get_default().name


def set_default_dtype(d: DTypeLike) -> None:
    """Make a floating-point dtype the one that Python floats and new parameters take."""
    if dtype_kind(as_dtype(d)) != "f":
        raise user_error(TypeError, f"the default dtype must be float16, bfloat16, float32 or float64, but got {d}")
    defaults.dtype = as_dtype(d)


@dataclass(frozen=True, init=False)
class iinfo:
    """The limits of an integer dtype."""

    min: int
    max: int
    bits: int
    dtype: str

    def __init__(self, dtype: DTypeLike) -> None:
        _describe(self, np.iinfo(_of_kind(dtype, "iu", "an integer")), int)


@dataclass(frozen=True, init=False)
class finfo:
    """The limits and the precision of a floating-point dtype."""

    min: float
    max: float
    eps: float
    resolution: float
    smallest_normal: float
    tiny: float
    bits: int
    dtype: str

    def __init__(self, dtype: DTypeLike = None, *, type: DTypeLike = None) -> None:
        _describe(self, float_info(_of_kind(type if dtype is None else dtype, "f", "a floating-point")), float)


def _of_kind(dtype: DTypeLike, kinds: str, description: str) -> DType:
    if dtype_kind(as_dtype(dtype)) not in kinds:
        raise user_error(ValueError, f"expected {description} dtype, but got {as_dtype(dtype)}")
    return as_dtype(dtype)


def _describe(info: iinfo | finfo, facts: Any, number: type) -> None:
    for field in fields(info):
        vars(info)[field.name] = {"bits": int, "dtype": str}.get(field.name, number)(getattr(facts, field.name))
