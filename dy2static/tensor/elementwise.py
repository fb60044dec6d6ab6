"""Functions that work element by element, with broadcasting."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib import elementwise as lib
from dy2static.ir.prim.elementary import is_finite, is_infinite, is_nan
from dy2static.ir.types import BOOL, FLOAT64, dtype_kind

from ..core.eager.cuts import off_tape
from .arguments import operands
from .box import Tensor, read, wrap
from .dtypes import as_dtype
from .manipulation import nonzero
from .signatures import flexible, named
from .typing import DTypeLike, Operand
from .writing import delivered


def unary(label: str, doc: str, compute: Callable[[Value], Value], floating: bool = False) -> Callable[..., Tensor]:
    def function(x: Tensor, name: str | None = None) -> Tensor:
        value = read(x)
        return wrap(
            compute(operands(x, floating=True)[0] if floating and dtype_kind(value.dtype) not in "fc" else value)
        )

    return flexible(out=True)(named(function, label, doc))


def _binary(label: str, doc: str, compute: Callable[[Value, Value], Value]) -> Callable[..., Tensor]:
    def function(x: Operand, y: Operand, name: str | None = None) -> Tensor:
        return wrap(compute(*operands(x, y)))

    return flexible(out=True)(named(function, label, doc))


def _nonzero_divisor(y: Value) -> Value:
    if dtype_kind(y.dtype) not in "fc":
        ops.require(~ops.reduce_max.over(y.equals(0)), ZeroDivisionError, "integer division by zero")
    return y


def _bitwise(label: str, doc: str, compute: Callable[[Value, Value], Value]) -> Callable[..., Tensor]:
    def function(x: Operand, y: Operand, out: Tensor | None = None, name: str | None = None) -> Tensor:
        return delivered(wrap(compute(*operands(x, y))), out)

    return flexible()(named(function, label, doc))


def _times(y: Operand, alpha: Operand) -> Operand:
    return y if type(alpha) in (int, float) and alpha == 1 else operator.mul(y, alpha)


@flexible(out=True)
def add(x: Operand, y: Operand, name: str | None = None, *, alpha: Operand = 1) -> Tensor:
    """x + alpha * y."""
    return wrap(ops.add(*operands(x, _times(y, alpha))))


@flexible(out=True)
def subtract(x: Operand, y: Operand, name: str | None = None, *, alpha: Operand = 1) -> Tensor:
    """x - alpha * y."""
    return wrap(ops.subtract(*operands(x, _times(y, alpha))))


@flexible(out=True)
def divide(x: Operand, y: Operand, name: str | None = None, *, rounding_mode: str | None = None) -> Tensor:
    """x / y, in floating point; or in their own dtype, rounded by "floor" or "trunc"."""
    if rounding_mode not in (None, "floor", "trunc"):
        raise user_error(ValueError, f"rounding_mode must be None, 'floor' or 'trunc', but got {rounding_mode!r}")
    a, b = operands(x, y, floating=rounding_mode is None)
    if rounding_mode is None:
        return wrap(a / b)
    if rounding_mode == "trunc" and dtype_kind(a.dtype) == "f":
        return wrap(lib.trunc(a / b))
    floored = a // _nonzero_divisor(b)
    if rounding_mode == "floor":
        return wrap(floored)
    return wrap(ops.where((floored < 0) & (a % b).differs(0), floored + 1, floored))


@flexible(out=True, exponent="y")
def pow(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """x ** y."""
    return wrap(ops.power(*operands(x, y)))


@flexible(out=True)
def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor:
    """Rounded to that many decimals, halves to the even neighbour. Integers stay as they are."""
    value, unit = read(x), 10.0 ** builtins.abs(decimals)
    if dtype_kind(value.dtype) != "f" or not decimals:
        return wrap(lib.on_floats(ops.rint)(value))
    scaled = value * unit if decimals > 0 else value / unit
    rounded = ops.rint(scaled) / unit if decimals > 0 else ops.rint(scaled) * unit
    return wrap(ops.where(is_infinite(scaled), value, rounded))


def trunc(input: Tensor, name: str | None = None) -> Tensor:
    """Rounded toward zero."""
    return wrap(lib.on_floats(lib.trunc)(read(input, "input")))


@flexible()
def atan2(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """The angle whose tangent is x / y, in (-pi, pi]. Integers give float64."""
    return wrap(
        ops.atan2(*(each if dtype_kind(each.dtype) == "f" else ops.cast(each, FLOAT64) for each in operands(x, y)))
    )


@flexible()
def bitwise_not(x: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
    """~x."""
    return delivered(wrap(~read(x)), out)


multiply = _binary("multiply", "x * y.", ops.multiply)
floor_divide = _binary("floor_divide", "x // y, rounded down.", lambda x, y: x // _nonzero_divisor(y))
remainder = mod = _binary("remainder", "x % y, with the sign of y.", lambda x, y: x % _nonzero_divisor(y))
maximum = _binary("maximum", "The larger of x and y; NaN if either is.", ops.maximum)
minimum = _binary("minimum", "The smaller of x and y; NaN if either is.", ops.minimum)
equal = _binary("equal", "x == y.", ops.equal)
not_equal = _binary("not_equal", "x != y.", ops.not_equal)
less_than = _binary("less_than", "x < y.", ops.less_than)
less_equal = _binary("less_equal", "x <= y.", ops.less_equal)
greater_than = _binary("greater_than", "x > y.", lambda x, y: x > y)
greater_equal = _binary("greater_equal", "x >= y.", lambda x, y: x >= y)
logical_and = _binary("logical_and", "Whether both are nonzero.", lib.logical(ops.bitwise_and))
logical_or = _binary("logical_or", "Whether either is nonzero.", lib.logical(ops.bitwise_or))
logical_xor = _binary("logical_xor", "Whether exactly one is nonzero.", lib.logical(ops.bitwise_xor))
bitwise_and = _bitwise("bitwise_and", "x & y.", ops.bitwise_and)
bitwise_or = _bitwise("bitwise_or", "x | y.", ops.bitwise_or)
bitwise_xor = _bitwise("bitwise_xor", "x ^ y.", ops.bitwise_xor)

logical_not = unary("logical_not", "Whether x is zero.", lambda x: ~ops.cast(x, BOOL))
neg = unary("neg", "-x.", ops.neg)
abs = unary("abs", "The absolute value.", ops.absolute)
sign = unary("sign", "-1, 0 or 1.", ops.sign)
square = unary("square", "x * x.", lambda x: x * x)
floor = unary("floor", "Rounded down.", lib.on_floats(ops.floor))
ceil = unary("ceil", "Rounded up.", lib.on_floats(lib.ceil))
exp = unary("exp", "e to the power x.", ops.exp, floating=True)
log = unary("log", "The natural logarithm.", ops.log, floating=True)
expm1 = unary("expm1", "exp(x) - 1, accurate near zero.", ops.expm1, floating=True)
log1p = unary("log1p", "log(1 + x), accurate near zero.", ops.log1p, floating=True)
log2 = unary("log2", "The logarithm to base 2.", ops.log2, floating=True)
log10 = unary("log10", "The logarithm to base 10.", ops.log10, floating=True)
sqrt = unary("sqrt", "The square root.", prim.sqrt, floating=True)
rsqrt = unary("rsqrt", "1 / sqrt(x).", lambda x: 1 / ops.sqrt(x), floating=True)
reciprocal = unary("reciprocal", "1 / x.", lambda x: 1 / x, floating=True)
sin = unary("sin", "The sine.", ops.sin, floating=True)
cos = unary("cos", "The cosine.", ops.cos, floating=True)
tanh = unary("tanh", "The hyperbolic tangent.", ops.tanh, floating=True)
erf = unary("erf", "The error function.", ops.erf, floating=True)
isnan = unary("isnan", "Whether x is NaN.", is_nan)
isinf = unary("isinf", "Whether x is infinite.", is_infinite, floating=True)
isfinite = unary("isfinite", "Whether x is neither infinite nor NaN.", is_finite, floating=True)


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """A copy of `x` in the given dtype. A real one takes the real part."""
    value, wanted = read(x), as_dtype(dtype)
    value = value if wanted.kind in "bc" else ops.real(value)
    return wrap(ops.identity(value) if value.dtype == wanted else ops.cast(value, wanted))


@flexible(out=True)
def where(condition: Tensor, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """`x` where the condition holds, else `y`. Without them, its coordinates as one vector per axis."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    return wrap(ops.select(*ops.broadcast_together(read(condition, "condition"), *operands(x, y))))


@flexible(out=True)
def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None, name: str | None = None) -> Tensor:
    """`x` limited to [min, max]. At a bound the gradient still passes; the bounds get none."""
    if (type(min) is int or type(min) is float) and (type(max) is int or type(max) is float) and min > max:
        raise user_error(ValueError, f"min must not exceed max, but got {min} and {max}")
    result = ops.identity(read(x))
    for bound, is_beyond in ((min, operator.lt), (max, operator.gt)):
        if bound is not None:
            value, limit = operands(wrap(result), wrap(off_tape(read(bound))) if isinstance(bound, Tensor) else bound)
            result = ops.select(is_beyond(value, limit), limit, value)
    return wrap(result)
