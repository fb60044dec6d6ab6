"""New arrays: filled, counted out, converted or copied."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dims import Shape
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.positions import fitted
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.types import FLOAT64, INT64, real_dtype

from ..core import memory
from ..core.indexing import as_length, as_size
from ..core.number import python_size
from ..runtime.evaluation import call
from . import dtypes, views
from .box import NDArray, Scalar, made, perhaps_sharing, result
from .dtypes import STORAGE, as_dtype, inexact
from .operands import (
    MatrixResult,
    array_of,
    assigned,
    axis_of,
    operand,
    promoted,
    result_type,
    shape_of,
    unsupported,
    value_of,
    weak_kind,
    without_imaginary_part,
)
from .registry import implements
from .typing import ArrayLike, Casting, DTypeLike, Integer, Order, Real, ShapeLike
from .ufuncs import UFUNCS


def _strides(shape: Shape, order: Order, source: NDArray | None = None) -> memory.Strides:
    backwards = range(len(shape))[::-1]
    order = "K" if order is None else order.upper()
    if order not in ("C", "F", "A", "K"):
        raise user_error(ValueError, f"order must be one of 'C', 'F', 'A' and 'K', but got {order!r}")
    if order in "CF" or source is None or source.ndim != len(shape):
        return memory.dense(shape, backwards if order == "F" else None)
    axes = memory.order_of(source._dims, source._strides)
    if order == "A" and axes is not None:
        axes = tuple(backwards if memory.is_dense(source._dims, source._strides, backwards) else range(len(shape)))
    return None if axes is None or 0 in (source._strides or ()) else memory.dense(shape, axes)


def _filled(
    sizes: list[Size], fill: ArrayLike, dtype: DTypeLike, order: Order, source: NDArray | None = None
) -> NDArray:
    dtype = as_dtype(dtype)
    if type(fill) is int and fill in (0, 1):
        value = ops.full(sizes, STORAGE[dtype].type(fill).item(), STORAGE[dtype])
    else:
        fill = operand(fill)
        value = fitted(value_of(fill, dtype) if weak_kind(fill) is int else array_of(fill)._as(dtype), sizes)
    box = NDArray._of(value, dtype)
    box._strides = _strides(value.shape, order, source)
    return box


def _constant_maker(fill: int) -> tuple[Callable[..., NDArray], Callable[..., NDArray]]:
    def make(shape: ShapeLike, dtype: DTypeLike = None, order: Order = "C") -> NDArray:
        return _filled(shape_of(shape), fill, dtype, order)

    def make_like(
        a: ArrayLike, dtype: DTypeLike = None, order: Order = "K", subok: bool = True, shape: ShapeLike | None = None
    ) -> NDArray:
        return full_like(a, fill, dtype, order, subok, shape)

    return make, make_like


# The contents of `empty` are unspecified, so it gives zeros.
zeros, zeros_like = _constant_maker(0)
ones, ones_like = _constant_maker(1)
implements("zeros", "empty", "ndarray", cheap_to_make=True)(zeros)
implements("zeros_like", "empty_like")(zeros_like)
implements("ones", cheap_to_make=True)(ones)
implements("ones_like")(ones_like)


@implements("full", cheap_to_make=True)
def full(shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike = None, order: Order = "C") -> NDArray:
    return _filled(shape_of(shape), fill_value, array_of(fill_value).dtype if dtype is None else dtype, order)


@implements("full_like")
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: Order = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
) -> NDArray:
    x = array_of(a)
    sizes = list(x._sizes) if shape is None else shape_of(shape)
    return _filled(sizes, fill_value, x.dtype if dtype is None else dtype, order, x)


@implements("array")
def array(
    object: ArrayLike,
    dtype: DTypeLike = None,
    *,
    copy: bool | None = True,
    order: Order = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> NDArray:
    object = object.A if isinstance(object, MatrixResult) and not subok else object
    is_array = isinstance(object, (NDArray, np.ndarray, np.generic))
    x = (
        array_of(object)
        if is_array or dtype is None
        else NDArray._of(assigned(object, as_dtype(dtype)), as_dtype(dtype))
    )
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    new = NDArray._of(x._as(dtype), dtype)
    new._strides = _strides(x._dims, order, x)
    if not copy and type(object) is NDArray and dtype == x.dtype:
        is_fit = (
            order is None
            or order in "KA"
            or memory.is_dense(x._dims, x._strides, memory.order_of(x._dims, new._strides))
        )
        is_certain = x._strides is not None and all(isinstance(size, int) for size in x._dims)
        step = views.Contiguous((int(order == "F"),))
        new = x if is_fit else new if is_certain else perhaps_sharing(new, x, step, new._strides)
    if copy is False and new is not object:
        raise unsupported("`copy=False` where a copy may be needed")
    return views.rearranged(new, [*[None] * (ndmin - new.ndim), *range(new.ndim)]) if ndmin > new.ndim else new


@implements("asanyarray")
def asanyarray(a: ArrayLike, dtype: DTypeLike = None, order: Order = None, *, copy: bool | None = None) -> NDArray:
    return array(a, dtype, copy=copy, order=order, subok=True)


@implements("asarray")
def asarray(a: ArrayLike, dtype: DTypeLike = None, order: Order = None, *, copy: bool | None = None) -> NDArray:
    return array(a, dtype, copy=copy, order=order)


@implements("ascontiguousarray")
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None) -> NDArray:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements("asfortranarray")
def asfortranarray(a: ArrayLike, dtype: DTypeLike = None) -> NDArray:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements("copy")
def copy(a: ArrayLike, order: Order = "K", subok: bool = False) -> NDArray:
    return array(a, order=order)


def astype(
    x: ArrayLike,
    dtype: DTypeLike,
    order: Order = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> NDArray:
    source = array_of(x)
    if not np.can_cast(source.dtype, as_dtype(dtype), casting):
        raise user_error(TypeError, f"Cannot cast from {source.dtype} to {np.dtype(dtype)} by the rule '{casting}'")
    if isinstance(source, Scalar):
        return Scalar._of(source._as(as_dtype(dtype)), as_dtype(dtype))
    return array(source, dtype, copy=copy or None, order=order)


@implements("astype")
@functools.wraps(astype)
def _users_astype(x: ArrayLike, dtype: DTypeLike, *args: Any, **kwargs: Any) -> NDArray:
    is_plain = not args and kwargs.get("casting", "unsafe") == "unsafe"
    return astype(without_imaginary_part(array_of(x), as_dtype(dtype)) if is_plain else x, dtype, *args, **kwargs)


def _scalar_class(name: str) -> Callable[[ArrayLike], NDArray]:
    def convert(value: ArrayLike, /) -> NDArray:
        new = array(value, name, copy=None)
        return new if new.ndim else Scalar._of(new._read(), new.dtype)

    return convert


for _name in (*(dtype.name for dtype in STORAGE), "longlong", "ulonglong"):
    implements(_name)(_scalar_class(_name))


@implements("arange")
def arange(
    start: Real | None = None, stop: Real | None = None, step: Real | None = None, dtype: DTypeLike = None
) -> NDArray:
    if stop is None or start is None:
        start, stop = 0, start if stop is None else stop
    step = 1 if step is None else step
    bounds = list(map(array_of, (start, stop, step)))
    own = np.result_type(INT64, *(bound.dtype for bound in bounds))
    if own == INT64:
        first, end, stride = map(as_size, (start, stop, step))
        ops.require(ops.as_index(stride).differs(0), ZeroDivisionError, "division by zero")
        count = end - first if isinstance(stride, int) and stride == 1 else -((first - end) // stride)
        value = ops.arange(with_symbol(ops.larger(count, 0))) * stride + first
    else:
        ops.require((bounds[2] != 0)._read(), ZeroDivisionError, "division by zero")
        steps = UFUNCS["ceil"].apply(UFUNCS["divide"].apply(UFUNCS["subtract"].apply(stop, start), step))
        length = ops.detach(steps._as(FLOAT64))
        ops.require(ops.absolute(length) < 2.0**63, ValueError, "Maximum allowed size exceeded")
        count = as_size(Scalar._of(length).item().__trunc__())
        origin, following = (
            array_of(each)._as(as_dtype(dtype or own)) for each in (start, UFUNCS["add"].apply(start, step))
        )
        value = ops.arange(with_symbol(ops.larger(count, 0)), origin.dtype) * (following - origin) + origin
    dtype = as_dtype(dtype or own)
    return NDArray._of(dtypes.wrapped(value, dtype), dtype)


@implements("linspace")
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Integer = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Any:
    own = inexact(result_type(operand(start), operand(stop), 0.0))
    (first, last, _), _ = promoted(start, stop, own.type(0))
    first, last = ops.broadcast_together(first, last)
    count, span = as_length(num), last - first
    gaps = ops.cast(ops.as_index(count - bool(endpoint)), real_dtype(own))
    numbers = ops.unsqueeze(ops.arange(count, gaps.dtype), range(1, span.rank + 1))
    step = ops.by_parts(ops.divide, span, ops.where(gaps > 0, gaps, 1))
    value = ops.by_parts(ops.multiply, numbers, step) + first
    value = ops.where(numbers.equals(gaps) & (gaps > 0), last, value) if endpoint else value
    value = ops.floor(value) if dtype is not None and np.dtype(dtype).kind in "iu" else value
    points = astype(made(value), dtype or own, copy=False)
    order = list(range(1, points.ndim))
    order.insert(axis_of(axis, points.ndim), 0)
    points = views.rearranged(points, order) if axis else points
    return (points, result(ops.where(gaps > 0, step, np.nan))) if retstep else points


@implements("logspace")
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Integer = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
) -> NDArray:
    if array_of(base).ndim:
        raise unsupported("A `base` with dimensions")
    points = UFUNCS["power"].apply(base, linspace(start, stop, num, endpoint))
    return points if dtype is None else astype(points, dtype)


def _diagonal_numbers(rows: Integer, columns: Integer | None) -> Value:
    sizes = shape_of([rows, rows if columns is None else columns])
    return prim.diagonal_numbers(ops.full(sizes, 0, INT64))


@implements("eye", cheap_to_make=True)
def eye(N: Integer, M: Integer | None = None, k: Integer = 0, dtype: DTypeLike = float) -> NDArray:
    return astype(made(_diagonal_numbers(N, M).equals(as_size(k))), dtype)


@implements("identity", cheap_to_make=True)
def identity(n: Integer, dtype: DTypeLike = None) -> NDArray:
    return eye(n, dtype=np.dtype(dtype))


@implements("tri")
def tri(N: Integer, M: Integer | None = None, k: Integer = 0, dtype: DTypeLike = float) -> NDArray:
    sizes = [python_size(with_symbol(ops.larger(as_size(each), 0))) for each in (N, N if M is None else M)]
    return astype(made(_diagonal_numbers(*sizes) <= as_size(k)), dtype)


@implements("indices")
def indices(dimensions: ShapeLike, dtype: DTypeLike = int, sparse: bool = False) -> NDArray | tuple[NDArray, ...]:
    sizes, dtype = shape_of(dimensions), as_dtype(dtype)
    lines = [
        ops.unsqueeze(dtypes.wrapped(ops.arange(size), dtype), [other for other in range(len(sizes)) if other != axis])
        for axis, size in enumerate(sizes)
    ]
    if sparse:
        return tuple(made(line, dtype) for line in lines)
    return made(ops.concat([ops.broadcast_to(line, [1, *sizes]) for line in lines], 0), dtype)


@implements("fromfunction", cheap_to_make=True)
def fromfunction(function: Callable[..., ArrayLike], shape: ShapeLike, *, dtype: DTypeLike = float) -> ArrayLike:
    values: ArrayLike = call(function)(*indices(shape, dtype))
    return values


# Questions about types, which need no elements.
implements("result_type")(
    lambda *given: np.result_type(
        *(each.dtype if isinstance(each, NDArray) else (weak_kind(each) or (lambda x=each: x))() for each in given)
    )
)
implements("common_type")(lambda *arrays: np.common_type(*(np.empty(0, each.dtype) for each in arrays)))
implements("iterable")(lambda y: isinstance(y, (list, tuple)) or array_of(y).ndim > 0)
