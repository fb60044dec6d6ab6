"""Naming dtypes, and the default one."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir.errors import user_error
from dy2static.ir.types import ALL_DTYPES, DTYPES, FLOAT32, DType

defaults = SimpleNamespace(dtype=FLOAT32)


def as_dtype(dtype: Any) -> DType:
    """None stands for the default floating-point dtype."""
    if dtype is None:
        return get_default()
    try:
        return ALL_DTYPES[ALL_DTYPES.index(np.dtype(dtype))]
    except (TypeError, ValueError):
        raise user_error(TypeError, f"the dtype must be one of {', '.join(DTYPES)}, but got {dtype}") from None


def get_default() -> DType:
    default: DType = defaults.dtype
    return default


def get_default_dtype() -> str:
    """The dtype that Python floats and new parameters take."""
    return get_default().name


def set_default_dtype(d: Any) -> None:
    """Make float16, float32 or float64 the dtype that Python floats and new parameters take."""
    if as_dtype(d).kind != "f":
        raise user_error(TypeError, f"the default dtype must be float16, float32 or float64, but got {d}")
    defaults.dtype = as_dtype(d)
