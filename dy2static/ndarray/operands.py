"""Reading the arguments of NumPy's functions: arrays, weakly typed numbers, shapes and axes."""

from __future__ import annotations

import functools
import operator
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import ConversionError, user_error, user_location
from dy2static.ir.lib.arranging import flat
from dy2static.ir.lib.elementwise import trunc
from dy2static.ir.types import FLOAT64, INT64, Array, DType

from ..core import memory
from ..core.box import Box
from ..core.indexing import as_length
from ..core.number import LIMITS, Number
from ..core.stand_ins import Opaque
from ..runtime.control import lists
from ..runtime.evaluation import prelude
from ..runtime.merging import schemas
from . import dtypes
from .box import ArrayType, NDArray, Scalar, made, perhaps_sharing, with_unknown_strides
from .dtypes import STORAGE, UINT64, as_dtype
from .state import arrays
from .typing import ArrayLike, Axes, Index, Operand, ShapeLike

_PYTHON_NUMBERS = (bool, int, float, complex)


def unsupported(what: str) -> ConversionError:
    return ConversionError(
        f"{what} is not supported.",
        fix="Write it another way, or keep this part outside the converted function.",
    )


class MatrixResult(Opaque):
    """An `np.matrix` that a library has returned. All that it is good for is to become a plain array."""

    kind = np.matrix

    def __init__(self, array: NDArray) -> None:
        self.A, self.shape = array, array.shape
        self.A1 = perhaps_sharing(NDArray._of(flat(array._read()), array.dtype), array)

    def refusal(self) -> ConversionError:
        return ConversionError("`numpy.matrix` is not supported.", fix="Make an array of it with `np.asarray`.")


def holds_traced(x: Any) -> bool:
    if isinstance(x, (list, tuple, deque)):
        return any(map(holds_traced, x))
    if isinstance(x, (slice, dict)):
        return holds_traced([x.start, x.stop, x.step] if isinstance(x, slice) else list(x.values()))
    return isinstance(x, (Box, Number, Opaque))


def constant(array: Array) -> NDArray:
    """A box with a copy of a real array, or of a NumPy scalar."""
    if type(array) is not np.ndarray and not isinstance(array, np.generic):
        raise unsupported(f"An array of the class `{type(array).__name__}`")
    dtype = as_dtype(array.dtype)
    stored = np.array(array, STORAGE[dtype], order="C") if dtype != UINT64 else np.asarray(array).astype(INT64, "C")
    stored.flags.writeable = False
    value = ops.constant(array=stored) if stored.shape else ops.scalar(stored.item(), stored.dtype)
    box = (Scalar if isinstance(array, np.generic) else NDArray)._of(value, dtype)
    if not array.flags.c_contiguous:
        box._strides = memory.dense(array.shape, range(array.ndim)[::-1]) if array.flags.f_contiguous else None
    return box


def weak_kind(x: Any) -> type | None:
    """For a Python number, traced or not, its class. By NEP 50 it takes the precision of what it meets."""
    return x.kind if type(x) is Number else type(x) if type(x) in _PYTHON_NUMBERS else None


def is_weak(x: Index) -> TypeGuard[Number | float]:
    return weak_kind(x) is not None


def operand(x: ArrayLike) -> Operand:
    """An array, or a Python number."""
    return x if isinstance(x, NDArray) or is_weak(x) else array_of(x)


def array_of(x: ArrayLike) -> NDArray:
    """To be read from: it may be a `Scalar`, or a copy of a real array."""
    if isinstance(x, NDArray):
        return x
    if type(x) is Number:
        return Scalar._of(x.value)
    if isinstance(x, Opaque):
        raise x.refusal()
    if isinstance(x, Box):
        x._read()  # Which tells the trace that another front is in use.
    if isinstance(x, deque):
        return array_of(list(x))
    if holds_traced(x) and isinstance(x, (list, tuple)):
        return from_items(x)
    if isinstance(x, (np.ndarray, np.generic, list, tuple, range, str, *_PYTHON_NUMBERS)) or x is None:
        return constant(x if isinstance(x, (np.ndarray, np.generic)) else np.asarray(x))
    raise unsupported(f"Making an array of a `{type(x).__name__}`")


def from_items(items: Sequence[ArrayLike], dtype: DType | None = None) -> NDArray:
    """`np.array` of a list or a tuple."""
    if lists.has_segment(items):
        joined = joined_segments(items, 0, stacked=True, keeps_dtype=dtype is not None)
        return joined if dtype is None else NDArray._of(joined._as(dtype), dtype)
    dtype = np.result_type(*[array_of(item).dtype for item in items]) if dtype is None else dtype
    values = [assigned(item, dtype) for item in items]
    for value in values[1:]:
        if value.rank != values[0].rank:
            raise user_error(ValueError, "setting an array element with a sequence: the items differ in shape")
    return NDArray._of(ops.concat([ops.unsqueeze(value, [0]) for value in values], 0), dtype)


def joined_segments(
    items: Sequence[ArrayLike],
    axis: int | Callable[[int], int],
    stacked: bool,
    prepare: Callable[[ArrayLike], NDArray] | None = None,
    keeps_dtype: bool = False,
) -> NDArray:
    """`np.stack` or `np.concatenate` of a list of unknown length; or, without `prepare`, `np.array` of it.

    With `keeps_dtype`, it does not matter that NumPy makes floats of an empty list.
    """
    segment = lists.as_segment(items)
    element = lists.as_segment(prelude("map_to_list")(functools.partial(_as_array, prepare or array_of), [segment]))
    schema = schemas.opened(element.element)
    if not isinstance(schema, schemas.TensorLeaf) or not isinstance(schema.box_type, ArrayType):
        raise segment.refusal()
    rank, dtype = len(schema.type.shape), schema.box_type.dtype
    axis = axis_of(axis(rank) if callable(axis) else axis, rank + stacked)
    if prepare or rank or not (keeps_dtype or dtype == FLOAT64):
        ops.require(element.length > 0, ValueError, "need at least one array to join" if prepare else LIMITS.empty_list)
    count = element.length if segment.count is None else segment.count
    joined = NDArray._of(prim.concat_list(element.lists[0], count, axis, stacked), dtype)
    return joined if schema.box_type.is_dense else with_unknown_strides(joined)


def _as_array(prepare: Callable[[ArrayLike], NDArray], item: ArrayLike) -> NDArray:
    array = prepare(item)
    return made(array._read(), array.dtype, [array])


def result_type(*operands: Any) -> DType:
    return np.result_type(*[kind() if (kind := weak_kind(each)) else each.dtype for each in operands])


def value_of(x: Operand, dtype: DType) -> Value:
    """An `operand` in the storage of `dtype`. A Python integer has to fit."""
    if isinstance(x, NDArray):
        return x._as(dtype)
    if type(x) is not Number:
        with np.errstate(over="ignore"):
            return constant(np.asarray(x, dtype))._read()
    if dtype.kind in "iu" and x.kind is float:
        ops.require(x.value.equals(x.value), ValueError, "cannot convert float NaN to integer")
        whole, limits = trunc(x.value), np.iinfo(dtype)
        fits = (whole >= float(limits.min)) & (whole < float(limits.max + 1))
        ops.require(fits, OverflowError, f"Python float out of bounds for {dtype}")
        return dtypes.converted(x.value, x.value.dtype, dtype)
    if dtype.kind in "iu" and x.kind is int and dtype != INT64:
        fits = (x.value >= np.iinfo(dtype).min) & (x.value <= min(np.iinfo(dtype).max, 2**63 - 1))
        ops.require(fits, OverflowError, f"Python integer {{}} out of bounds for {dtype}", x.value)
    return ops.cast(x.value, STORAGE[dtype])


def assigned(x: ArrayLike, dtype: DType) -> Value:
    """What `array[...] = x` stores. A NumPy scalar goes into a signed integer as a Python number would."""
    if isinstance(x, (list, tuple)):
        return (from_items(x, dtype) if holds_traced(x) else constant(np.array(x, dtype)))._read()
    x = without_imaginary_part(operand(x), dtype)
    if isinstance(x, Scalar) and dtype.kind == "i" and not np.can_cast(x.dtype, dtype):
        x = signed_item(x)
    return value_of(x, dtype)


def without_imaginary_part(x: Operand, dtype: DType) -> Operand:
    """For where NumPy drops it, which no other conversion does. The warning comes once, while tracing."""
    if not isinstance(x, NDArray) or x.dtype.kind != "c" or dtype.kind in "bc":
        return x
    if at := user_location():
        problem = "Casting complex values to real discards the imaginary part"
        warnings.warn_explicit(problem, np.exceptions.ComplexWarning, at.file, at.line)
    return (Scalar if isinstance(x, Scalar) else NDArray)._of(ops.real(x._read()))


def signed_item(x: NDArray) -> Any:
    """`item`, where NumPy itself needs an integer to fit in an int64."""
    if x.dtype == UINT64:
        ops.require(x._read() >= 0, OverflowError, "Python int too large to convert to C long")
    return x.item()


def promoted(*given: ArrayLike) -> tuple[list[Value], DType]:
    operands = list(map(operand, given))
    dtype = result_type(*operands)
    return [value_of(each, dtype) for each in operands], dtype


def ordered_value(x: NDArray) -> Value:
    """For an op that only compares the elements."""
    return dtypes.ordered(x._read(), x.dtype)


def saturated_item(x: NDArray) -> Any:
    """`item`, for a position: any beyond the largest int64 is as far out as that."""
    return (Scalar._of(ops.where(x._read() < 0, 2**63 - 1, x._read())) if x.dtype == UINT64 else x).item()


def index_array(x: ArrayLike) -> NDArray:
    """As `array_of`, where NumPy takes an empty list for one of integers."""
    if lists.has_segment(x):
        return joined_segments(listed(x), 0, stacked=True, keeps_dtype=True)
    return constant(np.zeros(0, INT64)) if isinstance(x, (list, tuple)) and not x else array_of(x)


def positions_of(x: ArrayLike) -> Value:
    """An argument that must hold integers."""
    array = index_array(x)
    if array.dtype.kind in "fc":
        raise user_error(TypeError, f"positions must be integers, but got {array.dtype}")
    return ops.cast(array._read(), INT64)


def listed(given: Any) -> list[Any]:
    """The items of a sequence; anything else is a sequence of one."""
    if isinstance(given, (list, tuple, range)) or (isinstance(given, (np.ndarray, Box)) and given.ndim):
        return list(given)
    return [given]


def shape_of(shape: ShapeLike) -> list[Size]:
    return [as_length(size) for size in listed(shape)]


def axis_of(axis: int, rank: int) -> int:
    number = operator.index(axis)
    if not -rank <= number < rank:
        raise np.exceptions.AxisError(number, rank)
    return number % rank


def axes_of(axis: Axes, rank: int) -> list[int]:
    """In the order given. None means all."""
    axes = list(range(rank)) if axis is None else [axis_of(each, rank) for each in listed(axis)]
    if len(set(axes)) < len(axes):
        raise user_error(ValueError, "duplicate value in 'axis'")
    return axes


def flat_or_along(value: Value, axis: int | None) -> tuple[Value, int]:
    return (flat(value), 0) if axis is None else (value, axis_of(axis, value.rank))


def known_value(x: Any) -> Any:
    """`x` with real arrays for its boxes, or a refusal if one depends on an input."""
    if isinstance(x, NDArray):
        return x._array("This argument")[()] if isinstance(x, Scalar) else x._array("This argument")
    if type(x) in (list, tuple):
        return type(x)(map(known_value, x))
    if type(x) is Number and (known := arrays().known(x.value, at_any_cost=True)) is not None:
        return known.item()
    if holds_traced(x):
        raise ConversionError("This argument must not depend on the function's inputs.")
    return x
