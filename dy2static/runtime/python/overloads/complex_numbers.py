"""`complex` and `cmath`."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.prim.complex import FORMULAS, times_i
from dy2static.ir.prim.elementary import is_finite, is_infinite, is_nan
from dy2static.ir.types import COMPLEX128, FLOAT64

from ....core.box import Box
from ....core.number import Number, PythonNumber, number_dtype, number_value, unknown_value_error
from ...evaluation import call
from ...objects.values import is_traced
from .. import native_calls
from .table import overload

Complex: TypeAlias = PythonNumber | Box  # A box of one element.
ComplexFunction: TypeAlias = Callable[[complex], complex | tuple[float, float]]

_FUNCTIONS = {getattr(cmath, name.replace("arc", "a")): name for name in FORMULAS}
_OVERFLOWING = ("exp", "sin", "cos", "sinh", "cosh")
_QUERIES: dict[ComplexFunction, Callable[[Value], Value]] = {
    cmath.phase: prim.angle, cmath.isnan: is_nan, cmath.isinf: is_infinite, cmath.isfinite: is_finite,
}  # fmt: skip


def _value(given: Complex) -> Value:
    """A float64, or a complex128."""
    number = given._item_for(COMPLEX128) if isinstance(given, Box) else given
    number = complex(number) if isinstance(number, complex) else float(number) if isinstance(number, float) else number
    if (dtype := number_dtype(number)) is None:
        raise unknown_value_error("Making a complex number of this needs its value")
    return number_value(number, COMPLEX128 if dtype == COMPLEX128 else FLOAT64)


def _as_complex(given: Complex) -> Value:
    return ops.cast(_value(given), COMPLEX128)


@overload(complex)
def _complex(*args: Complex, **kwargs: Complex) -> Any:
    if not is_traced([args, kwargs]):
        return native_calls.call_native(complex, *args, **kwargs)
    complex(*[0] * len(args), **dict.fromkeys(kwargs, 0))  # Raises for wrong arguments.
    given = dict(zip(("real", "imag"), args, strict=False)) | kwargs
    x, y = (_value(given.get(name, 0.0)) for name in ("real", "imag"))
    if not (ops.is_complex(x) or ops.is_complex(y)):
        return Number(ops.from_parts(x, y))
    return Number(ops.cast(x, COMPLEX128) + times_i(ops.cast(y, COMPLEX128)) if "imag" in given else x)


@overload(*_FUNCTIONS, *_QUERIES, cmath.polar)
def _function(original: ComplexFunction, *args: Complex) -> Any:
    if original is cmath.log and len(args) == 2 and is_traced(args):
        return call(cmath.log)(args[0]) / call(cmath.log)(args[1])
    if len(args) != 1 or not is_traced(args):
        return native_calls.call_native(original, *args)
    z = _as_complex(args[0])
    if original is cmath.polar:
        return abs(Number(z)), Number(prim.angle(z))
    if original in _QUERIES:
        return Number(_QUERIES[original](z))
    found = prim.complex_function(z, function=(name := _FUNCTIONS[original]))
    if name in _OVERFLOWING:
        ops.require(is_finite(found) | ~is_finite(z), OverflowError, "math range error")
    ops.require((is_finite(found) | ~is_finite(z)) & (is_nan(z) | ~is_nan(found)), ValueError, "math domain error")
    return Number(found)


@overload(cmath.log10)
def _log10(*args: Complex) -> Any:
    if len(args) != 1 or not is_traced(args):
        return native_calls.call_native(cmath.log10, *args)
    return call(cmath.log)(*args) / math.log(10)


@overload(cmath.rect)
def _rect(*args: Complex) -> Any:
    if len(args) != 2 or not is_traced(args):
        return native_calls.call_native(cmath.rect, *args)
    size, angle = (ops.cast(_value(each), FLOAT64) for each in args)
    ops.require(~is_infinite(angle) | size.equals(0) | is_nan(size), ValueError, "math domain error")
    y = size * ops.sin(angle)
    return Number(
        ops.from_parts(size * ops.cos(angle), ops.valued(y, ops.where(angle.equals(0), angle * ops.sign(size), y)))
    )
