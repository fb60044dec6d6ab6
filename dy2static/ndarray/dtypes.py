"""NumPy's dtypes in terms of the IR's. The integers that the IR lacks are kept in wider ones."""

from __future__ import annotations

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import ALL_DTYPES, BFLOAT16, INT32, INT64, DType

from .typing import DTypeLike

INT16, UINT16, UINT32, UINT64 = map(np.dtype, ("int16", "uint16", "uint32", "uint64"))
# A uint64 is its bit pattern, which is right for wrapping arithmetic. Anything else needs `unsigned.py` or `ordered`.
STORAGE: dict[DType, DType] = {dtype: dtype for dtype in ALL_DTYPES if dtype != BFLOAT16}
STORAGE |= {INT16: INT32, UINT16: INT32, UINT32: INT64, UINT64: INT64}


def unsupported_dtype(dtype: object) -> ConversionError:
    if str(dtype) == BFLOAT16.name:  # Its arrays follow the rules of ml_dtypes, and not NumPy's.
        return ConversionError(
            "An array of `bfloat16` is not supported.", fix="Keep it in a tensor, or cast it to float32 first."
        )
    return ConversionError(
        f"The dtype `{dtype}` is not supported.",
        why="A program holds bools, integers, floats of up to 64 bits, and complex numbers, in native byte order.",
        fix="Convert the data first, or keep this part outside the converted function.",
    )


def as_dtype(given: DTypeLike) -> DType:
    dtype: DType = np.dtype(given)
    if dtype not in STORAGE:
        raise unsupported_dtype(dtype.name if dtype.kind in "OUSc" and dtype.isnative else dtype)
    return dtype


def wrapped(value: Value, dtype: DType) -> Value:
    """`value` in the storage of `dtype`, wrapped round to its range."""
    value = ops.cast(value, STORAGE[dtype])
    if dtype == INT16:
        return ((value + 0x8000) & 0xFFFF) - 0x8000
    return value & int(np.iinfo(dtype).max) if dtype in (UINT16, UINT32) else value


def converted(value: Value, source: DType, target: DType) -> Value:
    """What `astype` gives."""
    if source == UINT64 and target.kind in "fc":
        signed = ops.cast(value, np.dtype("float64"))
        return ops.cast(ops.where(value < 0, signed + 2.0**64, signed), target)
    if source.kind == "f" and target == UINT64:
        value = ops.cast(value, np.dtype("float64"))
        return ops.cast(ops.where(value >= 2.0**63, value - 2.0**64, value), INT64)
    return ops.cast(value, STORAGE[target]) if np.can_cast(source, target) else wrapped(value, target)


def ordered(value: Value, dtype: DType) -> Value:
    """`value`, or for a uint64 the int64 that has the same place in the order. It is its own inverse."""
    return value + -(2**63) if dtype == UINT64 else value


def sum_dtype(dtype: DType) -> DType:
    return {"b": INT64, "i": INT64, "u": UINT64}.get(dtype.kind, dtype)


def inexact(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else np.dtype("float64")
