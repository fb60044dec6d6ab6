"""Functions that work element by element, with broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.types import BOOL

from .arguments import operands
from .box import Tensor, read, wrap
from .dtypes import as_dtype


def named(function: Any, name: str, doc: str) -> Any:
    """Errors are headed by the name of the public function on the stack."""
    function.__name__ = function.__qualname__ = name
    function.__code__, function.__doc__ = function.__code__.replace(co_name=name, co_qualname=name), doc
    return function


def _unary(label: str, doc: str, compute: Callable[[Value], Value], floating: bool = False) -> Any:
    def function(x: Tensor, name: str | None = None) -> Tensor:
        value = read(x)
        return wrap(compute(operands(x, floating=True)[0] if floating and value.dtype.kind != "f" else value))

    return named(function, label, doc)


def _binary(label: str, doc: str, compute: Callable[[Value, Value], Value], floating: bool = False) -> Any:
    def function(x: Any, y: Any, name: str | None = None) -> Tensor:
        return wrap(compute(*operands(x, y, floating=floating)))

    return named(function, label, doc)


def _nonzero_divisor(y: Value) -> Value:
    if y.dtype.kind != "f":
        ops.require(~ops.reduce_max.over(y.equals(0)), ZeroDivisionError, "integer division by zero")
    return y


def _whole(rounding: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: rounding(x) if x.dtype.kind == "f" else ops.identity(x)


def _logical(combine: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: combine(ops.cast(x, BOOL), ops.cast(y, BOOL))


def _is_infinite(x: Value) -> Value:
    return ops.absolute(x).equals(math.inf)


add = _binary("add", "x + y.", ops.add)
subtract = _binary("subtract", "x - y.", ops.subtract)
multiply = _binary("multiply", "x * y.", ops.multiply)
divide = _binary("divide", "x / y, in floating point.", ops.divide, floating=True)
floor_divide = _binary("floor_divide", "x // y, rounded down.", lambda x, y: x // _nonzero_divisor(y))
remainder = mod = _binary("remainder", "x % y, with the sign of y.", lambda x, y: x % _nonzero_divisor(y))
pow = _binary("pow", "x ** y.", ops.power)
maximum = _binary("maximum", "The larger of x and y; NaN if either is.", ops.maximum)
minimum = _binary("minimum", "The smaller of x and y; NaN if either is.", ops.minimum)
equal = _binary("equal", "x == y.", ops.equal)
not_equal = _binary("not_equal", "x != y.", ops.not_equal)
less_than = _binary("less_than", "x < y.", ops.less_than)
less_equal = _binary("less_equal", "x <= y.", ops.less_equal)
greater_than = _binary("greater_than", "x > y.", lambda x, y: x > y)
greater_equal = _binary("greater_equal", "x >= y.", lambda x, y: x >= y)
logical_and = _binary("logical_and", "Whether both are nonzero.", _logical(ops.bitwise_and))
logical_or = _binary("logical_or", "Whether either is nonzero.", _logical(ops.bitwise_or))
logical_xor = _binary("logical_xor", "Whether exactly one is nonzero.", _logical(ops.bitwise_xor))
bitwise_and = _binary("bitwise_and", "x & y.", ops.bitwise_and)
bitwise_or = _binary("bitwise_or", "x | y.", ops.bitwise_or)
bitwise_xor = _binary("bitwise_xor", "x ^ y.", ops.bitwise_xor)

logical_not = _unary("logical_not", "Whether x is zero.", lambda x: ~ops.cast(x, BOOL))
bitwise_not = _unary("bitwise_not", "~x.", ops.bitwise_not)
neg = _unary("neg", "-x.", ops.neg)
abs = _unary("abs", "The absolute value.", ops.absolute)
sign = _unary("sign", "-1, 0 or 1.", ops.sign)
square = _unary("square", "x * x.", lambda x: x * x)
floor = _unary("floor", "Rounded down.", _whole(ops.floor))
ceil = _unary("ceil", "Rounded up.", _whole(lambda x: -ops.floor(-x)))
round = _unary("round", "Rounded to the nearest integer, halves to the even one.", _whole(ops.rint))
exp = _unary("exp", "e to the power x.", ops.exp, floating=True)
log = _unary("log", "The natural logarithm.", ops.log, floating=True)
expm1 = _unary("expm1", "exp(x) - 1, accurate near zero.", ops.expm1, floating=True)
log1p = _unary("log1p", "log(1 + x), accurate near zero.", ops.log1p, floating=True)
log2 = _unary("log2", "The logarithm to base 2.", ops.log2, floating=True)
log10 = _unary("log10", "The logarithm to base 10.", ops.log10, floating=True)
atan2 = _binary("atan2", "The angle whose tangent is x / y.", ops.atan2, floating=True)
sqrt = _unary("sqrt", "The square root.", prim.sqrt, floating=True)
rsqrt = _unary("rsqrt", "1 / sqrt(x).", lambda x: 1 / ops.sqrt(x), floating=True)
reciprocal = _unary("reciprocal", "1 / x.", lambda x: 1 / x, floating=True)
sin = _unary("sin", "The sine.", ops.sin, floating=True)
cos = _unary("cos", "The cosine.", ops.cos, floating=True)
tanh = _unary("tanh", "The hyperbolic tangent.", ops.tanh, floating=True)
erf = _unary("erf", "The error function.", ops.erf, floating=True)
isnan = _unary("isnan", "Whether x is NaN.", lambda x: x.differs(x))
isinf = _unary("isinf", "Whether x is infinite.", _is_infinite, floating=True)
isfinite = _unary(
    "isfinite", "Whether x is neither infinite nor NaN.", lambda x: ops.absolute(x) < math.inf, floating=True
)


def cast(x: Tensor, dtype: Any) -> Tensor:
    """A copy of `x` in the given dtype."""
    value, wanted = read(x), as_dtype(dtype)
    return wrap(ops.identity(value) if value.dtype == wanted else ops.cast(value, wanted))


def where(condition: Tensor, x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x` where the condition holds, else `y`."""
    return wrap(ops.select(*ops.broadcast_together(read(condition, "condition"), *operands(x, y))))


def clip(x: Tensor, min: Any = None, max: Any = None, name: str | None = None) -> Tensor:
    """`x` limited to [min, max]. At a bound the gradient still passes."""
    if type(min) in (int, float) and type(max) in (int, float) and min > max:
        raise user_error(ValueError, f"min must not exceed max, but got {min} and {max}")
    result = wrap(ops.identity(read(x)))
    if min is not None:
        result = where(less_than(result, min), min, result)
    return result if max is None else where(greater_than(result, max), max, result)
