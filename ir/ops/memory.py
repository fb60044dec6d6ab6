"""Ops on an array that belongs to the caller, who may be reading and writing it too.

Their first operand is a parameter of the program, which no other op reads but for its sizes. It is dense and has its
type's dtype, unless the attribute `stored` names the dtype that it really has: then it may have any strides.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dispatch import Op
from ..types import Array, ArrayModule, DType, TensorType
from .layout import slice_op, slices_of, update_slice_op
from .sizes import Pattern, fill_numbers


def _load_copy_type(array: TensorType, *sizes: TensorType, stored: DType, dtype: DType, **window: Any) -> Any:
    assert slice_op.infer is not None
    return slice_op.infer(array, *sizes, **window) if window else array


def _load_copy_kernel(
    xp: ArrayModule, array: Array, *sizes: Array, stored: DType, dtype: DType, **window: Any
) -> Array:
    assert slice_op.kernel is not None
    return (slice_op.kernel(xp, array, *sizes, **window) if window else array).astype(dtype, order="C")


def _store_type(*operands: TensorType, starts: Pattern, steps: tuple[int, ...], stored: DType | None) -> tuple[()]:
    assert update_slice_op.infer is not None
    update_slice_op.infer(*operands, starts=starts, steps=steps, accumulate=False)
    return ()


def _store_kernel(
    xp: ArrayModule, array: Array, update: Array, *sizes: Array, starts: Pattern, steps: tuple[int, ...], stored: DType
) -> tuple[()]:
    window = slices_of(fill_numbers(starts, sizes), update.shape or (1,) * array.ndim, steps)
    array[(*window, ...)] = update.astype(array.dtype, copy=False)
    return ()


def _store_at_kernel(
    xp: ArrayModule, array: Array, update: Array, positions: Array, *, accumulate: bool, stored: DType | None
) -> tuple[()]:
    if accumulate:
        np.add.at(array.reshape(-1), positions, update)
    else:
        array.flat[positions.reshape(-1)] = update.astype(array.dtype, copy=False).reshape(-1)
    return ()


def _store_where_kernel(xp: ArrayModule, array: Array, update: Array, mask: Array) -> tuple[()]:
    np.copyto(array, update, where=mask)
    return ()


def _effect(name: str, kernel: Any, infer: Any = lambda *_, **__: (), **traits: Any) -> Op:
    return Op(name, infer, kernel, effect=True, volatile=True, differentiable=False, **traits)


# The elements that a dense array has now. An executor copies them only if it has to: see executor/plan/loads.py.
load = Op("load", lambda array: array, lambda xp, array: array, view=True, volatile=True, differentiable=False)
# A copy of the elements of any array, or of a window as `slice` has it.
load_copy = Op(
    "load_copy", _load_copy_type, _load_copy_kernel, volatile=True, differentiable=False, host_operands=slice(1, None)
)
# As `update_slice`. A scalar is one element.
store = _effect("store", _store_kernel, _store_type, stores=True, host_operands=slice(2, None))
# At positions that count in C's order. They are trusted, and have the update's shape. Only a dense array accumulates.
store_at = _effect("store_at", _store_at_kernel, stores=True)
# Into a dense array, under a mask of its shape. The update has that shape too, or is a scalar.
store_where = _effect("store_where", _store_where_kernel, stores=True)
# After this, any of the caller's arrays may change.
fence = _effect("fence", lambda xp: ())
# Declares, at the start of a program, that a parameter is such an array.
lend = _effect("lend", lambda xp, array, stored: ())
