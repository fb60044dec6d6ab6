"""Reading the arguments of public functions: operands, sizes and axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import flat
from dy2static.ir.types import BOOL, FLOAT32, FLOATS, INT32, INT64, DType, complex_dtype, dtype_kind

from ..core.box import Box, class_of, is_stand_in
from ..core.eager.placement import kind_of_new_value
from ..core.eager.values import EagerValue
from ..core.indexing import as_length
from ..core.number import Number, number_dtype, number_value
from ..core.tracer import is_tracing
from .box import Tensor, read
from .dtypes import as_dtype, get_default
from .typing import Axes, DTypeLike, NumPyArray, Operand, ShapeLike

_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def is_operand(x: Any) -> bool:
    return isinstance(x, (Box, Number, bool, int, float, complex, np.ndarray, np.generic))


def is_array(x: object) -> TypeGuard[NumPyArray]:
    """Whether it is a NumPy array, or stands for one."""
    return issubclass(class_of(x), np.ndarray)


def from_array(array: NumPyArray) -> Value:
    """A value that keeps `array`, which nothing else may hold."""
    dtype = as_dtype(array.dtype)
    if is_tracing():
        return ops.constant(array=array) if array.shape else ops.scalar(array.item(), dtype)
    return kind_of_new_value()(array)


def _plain(x: Operand) -> Any:
    if isinstance(x, np.generic):
        return x.item()
    if isinstance(x, np.ndarray):
        return from_array(np.array(x, order="C"))
    if isinstance(x, (int, float, complex)):
        return x if type(x) in (bool, int, float, complex) else operator.pos(x)
    if not isinstance(x, Tensor) and is_stand_in(x):
        return x.item() if x._is_scalar else x._as(as_dtype(x.dtype))
    return x if type(x) is Number else read(x, "operand")


def _promote(a: DType, b: DType) -> DType:
    if {dtype_kind(a), dtype_kind(b)} == {"f", "c"}:
        return np.promote_types(a, b)
    if _CATEGORY[dtype_kind(a)] != _CATEGORY[dtype_kind(b)]:
        return max(a, b, key=lambda dtype: _CATEGORY[dtype_kind(dtype)])
    if a == b or a.itemsize != b.itemsize:
        return max(a, b, key=lambda dtype: dtype.itemsize)
    return FLOAT32 if a in FLOATS else INT64  # Neither holds the other.


def _eager_floats(x: Operand, y: Operand) -> tuple[Value, Value] | None:
    """What `operands` comes to in the commonest case, which sets the pace of eager mode on small tensors."""
    if isinstance(x, Tensor):
        a = x._read()
        if type(a) is EagerValue and a.array.dtype in FLOATS:
            b = y._read() if isinstance(y, Tensor) else a.like(y) if type(y) is float else None
            return (a, b) if type(b) is EagerValue and b.array.dtype is a.array.dtype else None
    elif type(x) is float and isinstance(y, Tensor) and (pair := _eager_floats(y, x)):
        return pair[::-1]
    return None


def operands(*given: Operand, floating: bool = False) -> Sequence[Value]:
    """Values of one dtype, by Paddle's rules, ready for an elementwise op.

    Tensors with dimensions decide the dtype, and may mix only floating-point ones. A scalar
    changes it only by being of a higher kind (bool, integer, floating point, complex).
    """
    if len(given) == 2 and (quick := _eager_floats(*given)):
        return quick
    items = [_plain(x) for x in given]
    tensors = [x for x in items if isinstance(x, Value)]
    deciding = [x.dtype for x in tensors if x.shape] or [x.dtype for x in tensors] or [BOOL]
    dtype = deciding[0]
    for other in deciding[1:]:
        if (
            other != dtype
            and not ("c" in (kinds := {dtype_kind(dtype), dtype_kind(other)}) or kinds == {"f"})
            and any(x.shape for x in tensors)
        ):
            raise user_error(TypeError, f"cannot combine {dtype} and {other} tensors; cast one of them first")
        dtype = _promote(dtype, other)
    for x in items:
        own = x.dtype if isinstance(x, Value) else number_dtype(x)
        assert own is not None
        if own.kind == "c" and dtype.kind != "c":
            dtype = complex_dtype(dtype if dtype_kind(dtype) == "f" else own if isinstance(x, Value) else get_default())
        elif _CATEGORY[dtype_kind(own)] > _CATEGORY[dtype_kind(dtype)]:
            dtype = get_default() if dtype_kind(own) == "f" and not isinstance(x, Value) else own
    if floating and dtype_kind(dtype) not in "fc":
        dtype = get_default()
    return ops.broadcast_together(
        *[ops.cast(x, dtype) if isinstance(x, Value) else number_value(x, dtype) for x in items]
    )


def fill_value(x: Operand, dtype: DType) -> Value:
    """A number or a tensor, converted to `dtype`."""
    item = _plain(x)
    if isinstance(item, Value):
        return ops.cast(item, dtype)
    if isinstance(item, float) and dtype_kind(dtype) != "f":
        return ops.cast(number_value(item, np.dtype("float64")), dtype)
    return number_value(item, dtype)


def as_list(given: Any) -> list[Any]:
    is_sequence = isinstance(given, (list, tuple, range, np.ndarray)) or (isinstance(given, Box) and given.ndim)
    return list(given) if is_sequence else [given]


def as_shape(shape: ShapeLike) -> list[Size]:
    return [as_length(size) for size in as_list(shape)]


def as_axis(axis: int, rank: int) -> int:
    number = operator.index(axis)
    if not -max(rank, 1) <= number < max(rank, 1):
        raise user_error(ValueError, f"axis {number} is out of range for a tensor of {rank} dimensions")
    return number % max(rank, 1)


def as_axes(axis: Axes, rank: int) -> tuple[int, ...]:
    """Ascending. None and an empty list mean every axis."""
    listed = [] if axis is None else as_list(axis)
    axes = sorted(as_axis(each, rank) for each in listed)
    if len(set(axes)) < len(axes):
        raise user_error(ValueError, f"the axes {list(listed)} repeat one")
    return tuple(axes if axes and rank else range(rank))


def flat_or_along(value: Value, axis: int | None) -> tuple[Value, int]:
    """The value and the axis to work along. Without an axis, or without dimensions, the value counts as flat."""
    if axis is None or not value.rank:
        return flat(value), as_axis(axis or 0, 1)
    return value, as_axis(axis, value.rank)


def as_index_dtype(dtype: DTypeLike) -> DType:
    if dtype is None or as_dtype(dtype) not in (INT32, INT64):
        raise user_error(TypeError, f"the dtype of positions must be int32 or int64, but got {dtype}")
    return as_dtype(dtype)
