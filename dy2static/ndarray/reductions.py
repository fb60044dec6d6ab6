"""Sums, extremes and moments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from dy2static.ir import ops
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import flat
from dy2static.ir.types import INT64, WIDENED, compute_dtype

from . import formulas, views
from .box import NDArray, Scalar, made, result
from .choosing import where as choose
from .complex import squared_size
from .creation import astype
from .dtypes import inexact
from .formulas import add, isnan, maximum, minimum, multiply, sqrt
from .operands import array_of, axes_of, flat_or_along, ordered_value, result_type
from .registry import FUNCTIONS, implements
from .typing import ArrayLike, Axes, DTypeLike, Operand
from .ufuncs import ABSENT, UFUNCS, Ufunc, count_along, mask_of

Reduction = Callable[..., NDArray]


def _folding(ufunc: Ufunc) -> Reduction:
    def fold(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike = None,
        *,
        keepdims: bool = False,
        initial: ArrayLike = ABSENT,
        where: ArrayLike = True,
    ) -> NDArray:
        return ufunc.reduce(a, axis, dtype, keepdims=keepdims, initial=initial, where=where)

    return fold


def _extreme(ufunc: Ufunc) -> Reduction:
    def extreme(
        a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, initial: ArrayLike = ABSENT, where: ArrayLike = True
    ) -> NDArray:
        return ufunc.reduce(a, axis, keepdims=keepdims, initial=initial, where=where)

    return extreme


def _running(ufunc: Ufunc) -> Reduction:
    def running(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None) -> NDArray:
        x = array_of(a)
        return ufunc.accumulate(made(flat(x._read()), x.dtype) if axis is None or not x.ndim else x, axis or 0, dtype)

    return running


def _position(largest: bool) -> Reduction:
    def position(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> NDArray:
        x = array_of(a)
        value, along = flat_or_along(ordered_value(x), axis)
        ops.require(value.size(along) > 0, ValueError, "attempt to get the position of an extreme of an empty sequence")
        found = ops.argmax(value, axis=along, largest=largest)
        return result(ops.unsqueeze(found, axes_of(axis, x.ndim)) if keepdims else found)

    return position


sum_ = implements("sum")(_folding(add))
prod = implements("prod")(_folding(multiply))
max_ = implements("max", "amax")(_extreme(maximum))
min_ = implements("min", "amin")(_extreme(minimum))
any_ = implements("any")(_extreme(formulas.logical_or))
all_ = implements("all")(_extreme(formulas.logical_and))
cumsum = implements("cumsum")(_running(add))
cumprod = implements("cumprod")(_running(multiply))
argmax = implements("argmax")(_position(largest=True))
argmin = implements("argmin")(_position(largest=False))


@implements("ptp")
def ptp(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


@implements("count_nonzero")
def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    return sum_(astype(a, bool), axis, keepdims=keepdims)


def _count(x: NDArray, axis: Axes, keepdims: bool, where: ArrayLike) -> NDArray:
    if where is True:
        return Scalar._of(count_along(x._read(), axes_of(axis, x.ndim)))
    return sum_(made(ops.broadcast_to(mask_of(where), x._sizes)), axis, keepdims=keepdims)


def _quotient(total: NDArray, count: Operand) -> NDArray:
    """In the dtype of `total`."""
    wide = compute_dtype(inexact(total.dtype))
    return astype(astype(total, wide, copy=False) / astype(count, wide), total.dtype, copy=False)


@implements("mean")
def mean(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False, where: ArrayLike = True
) -> NDArray:
    x = array_of(a)
    total = sum_(x, axis, dtype or compute_dtype(inexact(x.dtype)), keepdims=keepdims, where=where)
    found = _quotient(total, _count(x, axis, keepdims, where))
    return astype(found, x.dtype) if dtype is None and x.dtype in WIDENED else found


@implements("var")
def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: Operand = 0,
    keepdims: bool = False,
    where: ArrayLike = True,
) -> NDArray:
    x = array_of(a)
    deviation = x - mean(x, axis, dtype, keepdims=True, where=where)
    total = sum_(squared_size(deviation), axis, dtype, keepdims=keepdims, where=where)
    return _quotient(total, maximum.apply(_count(x, axis, keepdims, where) - ddof, 0))


implements("std")(functools.wraps(var)(lambda *args, **kwargs: sqrt(var(*args, **kwargs))))


@implements("average")
def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike | None = None, returned: bool = False, *, keepdims: bool = False
) -> NDArray | tuple[NDArray, NDArray]:
    x = array_of(a)
    if weights is None:
        found = mean(x, axis, keepdims=keepdims)
        ops.require(ops.size_product(found._sizes) > 0, ZeroDivisionError, "division by zero")
        scale = astype(_count(x, axis, keepdims, True), found.dtype)
    else:
        given = array_of(weights)
        if given.ndim != x.ndim:
            if axis is None or given.ndim != len(axes := axes_of(axis, x.ndim)):
                raise user_error(
                    TypeError, "`axis` must name the axes of `weights` when its shape differs from that of `a`"
                )
            given = views.rearranged(given, [axes.index(each) if each in axes else None for each in range(x.ndim)])
        for each in axes_of(axis, x.ndim):
            error = TypeError if axis is None else ValueError
            ops.require(ops.same_size(x._sizes[each], given._sizes[each]), error, "`weights` must fit `a`")
        dtype = result_type(x, given) if x.dtype.kind in "fc" else np.result_type(x.dtype, given.dtype, "f8")
        scale = sum_(given, axis, dtype, keepdims=keepdims)
        ops.require(all_(scale != 0)._read(), ZeroDivisionError, "Weights sum to zero, can't be normalized")
        found = sum_(multiply.apply(x, given, dtype=dtype), axis, keepdims=keepdims) / scale
    return (found, result(ops.broadcast_to(scale._read(), found._sizes))) if returned else found


def _replacing_nan(reduction: Reduction, neutral: float) -> Reduction:
    def skipping(a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = ABSENT) -> NDArray:
        x = array_of(a)
        options = {} if keepdims is ABSENT else {"keepdims": keepdims}
        return reduction(choose(isnan(x), neutral, x) if x.dtype.kind in "fc" else x, axis, dtype, **options)

    return skipping


def _nan_extreme(reduction: Reduction, neutral: float) -> Reduction:
    def extreme(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
        x = array_of(a)
        if x.dtype.kind not in "fc":
            return reduction(x, axis, keepdims=keepdims)
        found = reduction(choose(isnan(x), neutral, x), axis, keepdims=keepdims)
        is_void = all_(isnan(x), axis, keepdims=keepdims)
        if found.dtype == INT64:
            ops.require(~any_(is_void)._read(), ValueError, "All-NaN slice encountered")
            return found
        return result(ops.where(is_void._read(), math.nan, found._read()), like=[x])

    return extreme


def _nan_moment(reduction: Reduction) -> Reduction:
    def moment(
        a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, ddof: Operand = ABSENT, keepdims: bool = False
    ) -> NDArray:
        x, options = array_of(a), {} if ddof is ABSENT else {"ddof": ddof}
        is_number = UFUNCS["logical_not"].apply(isnan(x))
        cleaned = choose(is_number, x, 0) if x.dtype.kind in "fc" else x
        found = reduction(cleaned, axis, dtype, keepdims=keepdims, where=is_number, **options)
        if ddof is ABSENT or x.dtype.kind not in "fc":
            return found
        return result(
            ops.where((_count(x, axis, keepdims, is_number) > ddof)._read(), found._read(), math.nan), like=[x]
        )

    return moment


for _name, _neutral in (("sum", 0), ("cumsum", 0), ("prod", 1), ("cumprod", 1)):
    implements(f"nan{_name}")(_replacing_nan(FUNCTIONS[_name], _neutral))
for _name in ("max", "argmax", "min", "argmin"):
    implements(f"nan{_name}")(_nan_extreme(FUNCTIONS[_name], -math.inf if "max" in _name else math.inf))
for _name in ("mean", "var", "std"):
    implements(f"nan{_name}")(_nan_moment(FUNCTIONS[_name]))
