"""NumPy's ufuncs, each spelt in the IR's ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Value
from dy2static.ir.types import BOOL, FLOAT64, INT64, DType

from .dtypes import UINT64
from .ufuncs import UFUNCS, Ufunc

Formula = Callable[..., Any]
_EUCLID_STEPS = 92  # What two consecutive Fibonacci numbers below 2**63 take.


def _on_floats(formula: Formula) -> Formula:
    """Integers and bools stay as they are."""
    return lambda x: formula(x) if x.dtype.kind == "f" else x


def _as_flag(x: Value) -> Value:
    return ops.cast(x, BOOL)


def is_nan(x: Value) -> Value:
    return x.differs(x)


def is_infinite(x: Value) -> Value:
    return ops.absolute(x).equals(math.inf) if x.dtype.kind == "f" else is_nan(x)


def is_finite(x: Value) -> Value:
    return ops.absolute(x) < math.inf if x.dtype.kind == "f" else x.equals(x)


def is_negative(x: Value) -> Value:
    """-0.0 too."""
    return (x < 0) | (x.equals(0) & (1 / x < 0))


def copy_sign(x: Value, y: Value) -> Value:
    return ops.where(is_negative(ops.detach(y)), -ops.absolute(x), ops.absolute(x))


def _ceil(x: Value) -> Value:
    return -ops.floor(-x)


def _power(x: Value, y: Value) -> Value:
    if x.dtype.kind == "i":
        ops.require(ops.reduce_min.over(y) >= 0, ValueError, "Integers to negative integer powers are not allowed.")
    return x**y


def _fmod(x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return copy_sign(ops.absolute(x) % ops.absolute(y), x)
    rest = x % y
    return ops.where(rest.differs(0) & ((x < 0) ^ (y < 0)), rest - y, rest)


def hypot(x: Value, y: Value) -> Value:
    a, b = ops.absolute(x), ops.absolute(y)
    large = ops.detach(ops.maximum(a, b))
    scale = ops.where((large > 0) & (large < math.inf), large, 1)  # So that the squares cannot overflow.
    a, b = a / scale, b / scale
    return ops.where(is_infinite(x) | is_infinite(y), math.inf, scale * ops.sqrt(a * a + b * b))


def _log_of_sum(base: float) -> Formula:
    def formula(x: Value, y: Value) -> Value:
        large, small = ops.where(x > y, x, y), ops.where(x > y, y, x)
        gap = ops.where(x.equals(y) & is_infinite(x), 0, small - large)
        return large + ops.log1p(ops.exp(gap * math.log(base))) / math.log(base)

    return formula


def _arcsinh(x: Value) -> Value:
    size = ops.where(x < 0, -x, x)
    is_huge = size > 1e9
    small, huge = ops.where(is_huge, 0, size), ops.where(is_huge, size, 1)
    near = ops.log1p(small + small * small / (1 + ops.sqrt(1 + small * small)))
    found = ops.where(is_huge, ops.log(huge) + math.log(2), near)
    return ops.where(x < 0, -found, found)


def _arccosh(x: Value) -> Value:
    is_huge = x > 1e9
    excess, huge = ops.where(is_huge, 2, x) - 1, ops.where(is_huge, x, 1)
    near = ops.log1p(excess + ops.sqrt(excess) * ops.sqrt(excess + 2))
    return ops.where(is_huge, ops.log(huge) + math.log(2), near)


def _cbrt(x: Value) -> Value:
    size = ops.absolute(x)
    root = size ** (1 / 3)
    is_regular = (size > 0) & (size < math.inf)
    safe = ops.where(is_regular, root, 1)
    # One of Newton's steps makes up for the third that a float cannot hold.
    return copy_sign(ops.where(is_regular, safe - (safe - size / (safe * safe)) / 3, root), x)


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
    return 1 / x if x.dtype.kind == "f" else ops.cast(1 / ops.cast(x, FLOAT64), x.dtype)


def _trunc(x: Value) -> Value:
    return ops.where(x < 0, _ceil(x), ops.floor(x))


def _modf(x: Value) -> tuple[Value, Value]:
    return copy_sign(ops.where(is_infinite(x), 0, x - _trunc(x)), x), _trunc(x)


def _ldexp(x: Value, exponent: Value) -> Value:
    half = exponent // 2  # In two factors, since one may overflow where the result does not.
    wide, two = ops.cast(x, FLOAT64), ops.scalar(2, FLOAT64)
    return wide * two ** ops.cast(half, FLOAT64) * two ** ops.cast(exponent - half, FLOAT64)


def _compared(comparison: Formula) -> Formula:
    return lambda x, y: comparison(x, ops.cast(y, x.dtype))


_MODULAR: dict[str, Formula] = {
    "add": lambda x, y: x | y if x.dtype == BOOL else x + y,
    "subtract": ops.subtract,
    "multiply": lambda x, y: x & y if x.dtype == BOOL else x * y,
    "negative": ops.neg,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: x * x,
    "equal": _compared(ops.equal),
    "not_equal": _compared(ops.not_equal),
    "bitwise_and": ops.bitwise_and,
    "bitwise_or": ops.bitwise_or,
    "bitwise_xor": ops.bitwise_xor,
    "invert": ops.bitwise_not,
    "logical_and": lambda x, y: _as_flag(x) & _as_flag(y),
    "logical_or": lambda x, y: _as_flag(x) | _as_flag(y),
    "logical_xor": lambda x, y: _as_flag(x) ^ _as_flag(y),
    "logical_not": lambda x: ~_as_flag(x),
    "isnan": is_nan,
    "isinf": is_infinite,
    "isfinite": is_finite,
}
_OTHERS: dict[str, Formula] = {
    "divide": ops.divide,
    "floor_divide": ops.floor_divide,
    "remainder": ops.remainder,
    "divmod": lambda x, y: (x // y, x % y),
    "fmod": _fmod,
    "power": _power,
    "float_power": _power,
    "reciprocal": _reciprocal,
    "absolute": lambda x: x if x.dtype == BOOL else ops.absolute(x),
    "fabs": ops.absolute,
    "sign": ops.sign,
    "signbit": is_negative,
    "copysign": copy_sign,
    "heaviside": lambda x, at_zero: ops.where(x.equals(0), at_zero, ops.maximum(ops.sign(x), x.like(0))),
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "fmax": lambda x, y: ops.where((x >= y) | is_nan(y), x, y),
    "fmin": lambda x, y: ops.where((x <= y) | is_nan(y), x, y),
    "less": _compared(Value.__lt__),
    "less_equal": _compared(Value.__le__),
    "greater": _compared(Value.__gt__),
    "greater_equal": _compared(Value.__ge__),
    "floor": _on_floats(ops.floor),
    "ceil": _on_floats(_ceil),
    "trunc": _on_floats(_trunc),
    "rint": ops.rint,
    "modf": _modf,
    "ldexp": _ldexp,
    "gcd": _gcd,
    "lcm": lambda x, y: ops.absolute(x // _gcd(x, y) * y),
    "sqrt": prim.sqrt,
    "cbrt": _cbrt,
    "hypot": hypot,
    "exp": ops.exp,
    "exp2": lambda x: x.like(2) ** x,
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
    "tanh": ops.tanh,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": lambda x: 0.5 * (ops.log1p(x) - ops.log1p(-x)),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (np.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / np.pi)),
}

for _name, _formula in (_MODULAR | _OTHERS).items():
    Ufunc(_name, _formula, modular=_name in _MODULAR)
Ufunc("left_shift", _left_shift, modular=True, sized=True)
Ufunc("right_shift", _right_shift, modular=True, sized=True)

add, multiply, maximum, minimum = (UFUNCS[name] for name in ("add", "multiply", "maximum", "minimum"))
logical_and, logical_or, sqrt, isnan = (UFUNCS[name] for name in ("logical_and", "logical_or", "sqrt", "isnan"))
