"""NumPy's ufuncs, each spelt in the IR's ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.elementwise import atanh, ceil, fmod, logical, logistic_tail, on_floats, trunc
from dy2static.ir.prim.elementary import is_finite, is_infinite, is_nan
from dy2static.ir.types import BOOL, FLOAT64, INT64, DType

from .dtypes import UINT64
from .ufuncs import UFUNCS, Ufunc

Formula = Callable[..., Value | tuple[Value, Value]]
with np.errstate(invalid="ignore"):
    _POWER_TAKES_ROOTS = bool(np.isnan(np.power(np.full(2, -np.inf), 0.5)).all())  # It depends on the release.
_EUCLID_STEPS = 92  # What two consecutive Fibonacci numbers below 2**63 take.


def _power(x: Value, y: Value) -> Value:
    if x.dtype.kind == "i":
        is_allowed = (ops.reduce_min.over(y) >= 0) | ops.same_size(ops.size_product(x.sizes), 0)
        ops.require(is_allowed, ValueError, "Integers to negative integer powers are not allowed.")
    return x**y


def _power_or_root(x: Value, y: Value) -> Value:
    """For one exponent of one half NumPy takes a square root, which differs at -0.0 and at minus infinity."""
    power = _power(x, y)
    if x.dtype.kind != "f" or not x.shape or y.shape or not _POWER_TAKES_ROOTS:
        return power
    return ops.valued(power, ops.where(y.equals(0.5), ops.sqrt(x), power))


def _log_of_sum(base: float) -> Formula:
    def formula(x: Value, y: Value) -> Value:
        large, small = ops.where(x > y, x, y), ops.where(x > y, y, x)
        gap = ops.where(x.equals(y) & is_infinite(x), 0, small - large)
        return large + ops.log1p(ops.exp(gap * math.log(base))) / math.log(base)

    return formula


def _is_shift(places: Value, dtype: DType) -> Value:
    return (places >= 0) & (places < min(8 * dtype.itemsize, 127))


def _left_shift(x: Value, places: Value, dtype: DType) -> Value:
    is_shift = _is_shift(places, dtype)
    return ops.where(is_shift, x * x.like(2) ** ops.where(is_shift, places, 0), 0)


def _right_shift(x: Value, places: Value, dtype: DType) -> Value:
    x, places = ops.cast(x, INT64), ops.cast(places, INT64)
    # One place first: that clears the sign of a uint64, and leaves a divisor that fits.
    halved = x // 2 & (2**63 - 1) if dtype == UINT64 else x // 2
    is_shift = _is_shift(places, dtype)
    shifted = halved // x.like(2) ** ops.where(is_shift & (places > 0), places - 1, 0)
    return ops.where(places.equals(0), x, ops.where(is_shift, shifted, ops.where(halved < 0, x.like(-1), 0)))


def _gcd(x: Value, y: Value) -> Value:
    def step(_: Value, pair: Sequence[Value]) -> list[Value]:
        return [ops.where(pair[1].equals(0), *pair), pair[0] % pair[1]]

    sizes = (x + y).sizes
    return for_loop(_EUCLID_STEPS, [ops.broadcast_to(ops.absolute(each), sizes) for each in (x, y)], step)[0]


def _reciprocal(x: Value) -> Value:
    return 1 / x if x.dtype.kind in "fc" else ops.cast(1 / ops.cast(x, FLOAT64), x.dtype)


def _modf(x: Value) -> tuple[Value, Value]:
    fraction = x - trunc(x)
    return ops.valued(fraction, ops.copysign(ops.where(is_infinite(x), 0, fraction), x)), trunc(x)


def _ldexp(x: Value, exponent: Value) -> Value:
    half = exponent // 2  # In two factors, since one may overflow where the result does not.
    wide, two = ops.cast(x, FLOAT64), ops.scalar(2, FLOAT64)
    return wide * two ** ops.cast(half, FLOAT64) * two ** ops.cast(exponent - half, FLOAT64)


def _compared(comparison: Formula) -> Formula:
    return lambda x, y: comparison(x, ops.cast(y, x.dtype))


_FORMULAS: dict[str, Formula] = {
    "add": lambda x, y: x | y if x.dtype == BOOL else x + y,
    "subtract": ops.subtract,
    "multiply": lambda x, y: x & y if x.dtype == BOOL else x * y,
    "negative": ops.neg,
    "positive": lambda x: x,
    "conjugate": ops.conj,
    "square": lambda x: x * x,
    "equal": _compared(ops.equal),
    "not_equal": _compared(ops.not_equal),
    "bitwise_and": ops.bitwise_and,
    "bitwise_or": ops.bitwise_or,
    "bitwise_xor": ops.bitwise_xor,
    "invert": ops.bitwise_not,
    "logical_and": logical(ops.bitwise_and),
    "logical_or": logical(ops.bitwise_or),
    "logical_xor": logical(ops.bitwise_xor),
    "logical_not": lambda x: ~ops.cast(x, BOOL),
    "isnan": is_nan,
    "isinf": is_infinite,
    "isfinite": is_finite,
    "divide": ops.divide,
    "floor_divide": ops.floor_divide,
    "remainder": ops.remainder,
    "divmod": lambda x, y: (x // y, x % y),
    "fmod": fmod,
    "power": _power_or_root,
    "float_power": _power,
    "reciprocal": _reciprocal,
    "absolute": lambda x: x if x.dtype == BOOL else ops.absolute(x),
    "fabs": ops.absolute,
    "sign": ops.sign,
    "signbit": ops.signbit,
    "copysign": ops.copysign,
    "heaviside": lambda x, at_zero: ops.where(x.equals(0), at_zero, ops.maximum(ops.sign(x), x.like(0))),
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "fmax": lambda x, y: ops.where((x >= y) | is_nan(y), x, y),
    "fmin": lambda x, y: ops.where((x <= y) | is_nan(y), x, y),
    "less": _compared(Value.__lt__),
    "less_equal": _compared(Value.__le__),
    "greater": _compared(Value.__gt__),
    "greater_equal": _compared(Value.__ge__),
    "floor": on_floats(ops.floor),
    "ceil": on_floats(ceil),
    "trunc": on_floats(trunc),
    "rint": ops.rint,
    "modf": _modf,
    "ldexp": _ldexp,
    "gcd": _gcd,
    "lcm": lambda x, y: ops.absolute(x // _gcd(x, y) * y),
    "sqrt": prim.sqrt,
    "cbrt": prim.cbrt,
    "hypot": prim.hypot,
    "exp": ops.exp,
    "exp2": lambda x: (
        ops.exp(ops.by_parts(lambda part: part * math.log(2), x)) if ops.is_complex(x) else x.like(2) ** x
    ),
    "expm1": ops.expm1,
    "log": ops.log,
    "log2": ops.log2,
    "log10": ops.log10,
    "log1p": ops.log1p,
    "logaddexp": _log_of_sum(math.e),
    "logaddexp2": _log_of_sum(2),
    "sin": ops.sin,
    "cos": ops.cos,
    "tan": prim.tan,
    "arcsin": prim.asin,
    "arccos": prim.acos,
    "arctan": prim.atan,
    "arctan2": ops.atan2,
    "sinh": prim.sinh,
    "cosh": prim.cosh,
    "tanh": lambda x: ops.tanh(x) if ops.is_complex(x) else ops.valued(2 * logistic_tail(2 * x), ops.tanh(x)),
    "arcsinh": prim.asinh,
    "arccosh": prim.acosh,
    "arctanh": atanh,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (np.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / np.pi)),
}

for _name, _formula in _FORMULAS.items():
    Ufunc(_name, _formula)
Ufunc("left_shift", _left_shift, sized=True)
Ufunc("right_shift", _right_shift, sized=True)

add, multiply, maximum, minimum = (UFUNCS[name] for name in ("add", "multiply", "maximum", "minimum"))
logical_and, logical_or = UFUNCS["logical_and"], UFUNCS["logical_or"]
sqrt, isnan = UFUNCS["sqrt"].apply, UFUNCS["isnan"].apply
