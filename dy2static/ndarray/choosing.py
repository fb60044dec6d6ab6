"""Elementwise functions that are not ufuncs: choices, clipping, rounding and closeness."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from operator import mul
from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.errors import user_error
from dy2static.ir.lib import elementwise
from dy2static.ir.lib.arranging import flat, overlap
from dy2static.ir.lib.positions import unraveled
from dy2static.ir.types import BOOL

from ..core.number import Number
from . import formulas
from .box import NDArray, made, result
from .creation import astype
from .dtypes import inexact
from .formulas import maximum, minimum
from .operands import array_of, known_value, operand, promoted, result_type, value_of
from .registry import implements
from .typing import ArrayLike
from .ufuncs import ABSENT, UFUNCS


@implements("nonzero")
def nonzero(a: ArrayLike) -> tuple[NDArray, ...]:
    x = array_of(a)
    if not x.ndim:
        raise user_error(ValueError, "Calling nonzero on 0d arrays is not allowed.")
    return tuple(map(made, unraveled(ops.nonzero(x._as(BOOL)), x._sizes)))


@implements("flatnonzero")
def flatnonzero(a: ArrayLike) -> NDArray:
    return made(ops.nonzero(flat(array_of(a)._as(BOOL))))


@implements("where")
def _where(condition: ArrayLike, x: ArrayLike = ABSENT, y: ArrayLike = ABSENT, /) -> NDArray | tuple[NDArray, ...]:
    if x is y is ABSENT:
        return nonzero(condition)
    sides = [operand(x), operand(y)]
    if (dtype := result_type(*sides)).kind in "iu" and _where_wraps():
        sides = [astype(each, dtype) if type(each) is Number else each for each in sides]
    return where(condition, *sides)


def _where_wraps() -> bool:
    """Whether this release of NumPy wraps round a Python integer that does not fit."""
    try:
        np.where(True, 300, np.int8(0))
    except OverflowError:
        return False
    return True


def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike) -> NDArray:
    mask, (values, dtype) = array_of(condition), promoted(x, y)
    return made(ops.select(*ops.broadcast_together(mask._as(BOOL), *values)), dtype, [mask, x, y], keeps_order=True)


@implements("select")
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> NDArray:
    dtype = result_type(*map(operand, [*choicelist, default]))
    pairs = list(zip(condlist, choicelist, strict=True))[::-1]
    return functools.reduce(
        lambda rest, pair: where(pair[0], pair[1], rest), pairs, made(value_of(operand(default), dtype), dtype)
    )


@implements("clip")
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> NDArray:
    x = array_of(a)
    low, high = (first if first is not None else second for first, second in ((a_min, min), (a_max, max)))
    if x.dtype.kind in "iu":  # A Python integer beyond the dtype's range is no bound.
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
        if type(low) is Number and low.kind is int:
            low = Number(ops.as_index(ops.larger(low.value, np.iinfo(x.dtype).min)))
        if type(high) is Number and high.kind is int and x.dtype.itemsize < 8:
            high = Number(ops.as_index(ops.smaller(high.value, np.iinfo(x.dtype).max)))
    x = astype(x, result_type(x, *(operand(each) for each in (low, high) if each is not None)))
    x = x if low is None else maximum.apply(x, low)
    return x if high is None else minimum.apply(x, high)


@implements("round", "around")
def round_(a: ArrayLike, decimals: int = 0) -> NDArray:
    x, places = array_of(a), known_value(decimals)
    if x.dtype.kind in "iu" and places >= 0:
        return astype(x, x.dtype)
    if x.dtype.kind == "c":
        return result(ops.by_parts(lambda part: round_(made(part), places)._read(), x._read()), like=[x])
    scale, rint = 10.0 ** abs(places), UFUNCS["rint"].apply
    rounded = rint(x) if not places else rint(x * scale) / scale if places > 0 else rint(x / scale) * scale
    return astype(rounded, x.dtype) if x.dtype.kind in "iu" else rounded


implements("fix")(lambda x: UFUNCS["trunc"].apply(x))
implements("isposinf")(lambda x: _real(x) == math.inf)
implements("isneginf")(lambda x: _real(x) == -math.inf)


def _real(x: ArrayLike) -> NDArray:
    if (array := array_of(x)).dtype.kind == "c":
        raise user_error(
            TypeError, f"This operation is not supported for {array.dtype} values because it would be ambiguous."
        )
    return array


@implements("nan_to_num")
def nan_to_num(
    x: ArrayLike, *, nan: ArrayLike = 0.0, posinf: ArrayLike | None = None, neginf: ArrayLike | None = None
) -> NDArray:
    source = array_of(x)
    new = source._read()
    if source.dtype.kind in "fc":
        new = elementwise.nan_to_num(new, nan, posinf, neginf, lambda number: value_of(operand(number), source.dtype))
    return result(new, source.dtype, [source], keeps_order=True)


@implements("sinc")
def sinc(x: ArrayLike) -> NDArray:
    angle = math.pi * array_of(x)
    if angle.dtype.kind == "c":
        # The quotient's derivatives cancel near zero, where Taylor's series stands in.
        is_small = abs(angle) < 0.5
        small, large = where(is_small, angle, 0), where(is_small, 1, angle)
        series: Any = 1
        for n in range(18, 0, -2):
            series = 1 - series * (small * small) * (1 / (n * (n + 1)))
        return where(is_small, series, UFUNCS["divide"].apply(UFUNCS["sin"].apply(large), large))
    return result(prim.sinc(angle._read(), order=0), like=[angle], keeps_order=True)


@implements("isclose")
def isclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> NDArray:
    x, given = operand(a), operand(b)
    y: Any = astype(given, inexact(given.dtype), copy=False) if isinstance(given, NDArray) else mul(given, 1.0)
    is_near: NDArray = (abs(UFUNCS["subtract"].apply(x, y)) <= atol + rtol * abs(y)) & UFUNCS["isfinite"].apply(
        y
    ) | UFUNCS["equal"].apply(x, y)
    return is_near | formulas.isnan(x) & formulas.isnan(y) if equal_nan else is_near


@implements("allclose")
def allclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    return formulas.logical_and.reduce(isclose(a, b, rtol, atol, equal_nan), None).item()


@implements("array_equal")
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Any:
    x, y = array_of(a1), array_of(a2)
    if x.ndim != y.ndim:
        return False
    fits: Any = True
    for pair in zip(x._sizes, y._sizes, strict=True):
        same = ops.same_size(*pair)
        fits = fits & (same if isinstance(same, bool) else Number(same))
    if fits is False:
        return False
    left, right = overlap(x._read(), y._read())
    x, y = made(left, x.dtype), made(right, y.dtype)
    equal = (x == y) | formulas.isnan(x) & formulas.isnan(y) if equal_nan else x == y
    return fits & formulas.logical_and.reduce(equal, None).item()
