"""Ops that work element by element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.lib import elementwise
from dy2static.ir.prim.elementary import is_infinite
from dy2static.ir.types import BOOL, DType, compute_dtype

from ..dtypes import Operand, Scalar, converted, floating, is_float, result_type, stored
from ..state import Declined
from .registry import rule


def together(dtype: DType, *operands: Operand) -> Sequence[Value]:
    return ops.broadcast_together(*[converted(each, dtype) for each in operands])


def computed(function: Callable[..., Value], dtype: DType, *operands: Operand) -> Value:
    """A narrow float is rounded only at the end, so a number that it could not hold does no harm."""
    return ops.cast(function(*together(compute_dtype(dtype), *operands)), dtype)


def _define(names: str, function: Callable[..., Value], is_floating: bool = False) -> None:
    def promoting(*operands: Operand) -> Value:
        dtype = result_type(*operands)
        return computed(function, floating(dtype) if is_floating else dtype, *operands)

    rule(names)(promoting)


_ON_FLOATS: dict[str, Callable[..., Value]] = {
    **{name: getattr(ops, name) for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos")},
    **{name: getattr(prim, name) for name in ("sqrt", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh")},
    **{name: getattr(prim, name) for name in ("sigmoid", "silu", "erfc", "erfinv", "digamma")},
    "lgamma": prim.gammaln,
    "tanh": ops.tanh,
    "erf": ops.erf,
    "atanh": elementwise.atanh,
    "atan2": ops.atan2,
    "exp2": lambda x: x.like(2) ** x,
    "rsqrt": lambda x: 1 / prim.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "div.Tensor div.Scalar": operator.truediv,
}
_ON_ANY: dict[str, Callable[..., Value]] = {
    "mul.Tensor mul.Scalar": lambda x, y: x & y if x.dtype == BOOL else x * y,
    "neg": operator.neg,
    "abs": ops.absolute,
    "relu": prim.relu,
    "sign sgn": lambda x: x if x.dtype == BOOL else ops.where(x.equals(x), ops.sign(x), 0),
    "floor": elementwise.on_floats(ops.floor),
    "ceil": elementwise.on_floats(elementwise.ceil),
    "trunc": elementwise.on_floats(elementwise.trunc),
    "round": elementwise.on_floats(ops.rint),
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "bitwise_not": operator.invert,
    "bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor": operator.and_,
    "bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor": operator.or_,
    "bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor": operator.xor,
    "floor_divide floor_divide.Scalar": lambda x, y: x // _divisor(y),
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": lambda x, y: x % _divisor(y),
    "fmod.Tensor fmod.Scalar": lambda x, y: elementwise.fmod(x, _divisor(y)),
    "pow.Tensor_Tensor pow.Scalar": operator.pow,
}
for _names, _function in _ON_FLOATS.items():
    _define(_names, _function, is_floating=True)
for _names, _function in _ON_ANY.items():
    _define(_names, _function)


def _comparison(relation: Callable[[Value, Value], Value]) -> Callable[[Value, Operand], Value]:
    return lambda x, y: relation(*together(result_type(x, y), x, y))


def _logical(combine: Any) -> Callable[..., Value]:
    return lambda *operands: combine(*together(BOOL, *operands))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _relation: Any = {"eq": Value.equals, "ne": Value.differs}.get(_name) or getattr(operator, _name)
    rule(f"{_name}.Tensor {_name}.Scalar")(_comparison(_relation))
for _name, _combine in {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.inv}.items():
    rule(f"logical_{_name}")(_logical(_combine))


def _divisor(y: Value) -> Value:
    if not is_float(y.dtype):
        ops.require(~ops.reduce_max.over(y.equals(0)), RuntimeError, "ZeroDivisionError")
    return y


def _is_one(alpha: Scalar) -> bool:
    return type(alpha) in (int, float, bool) and alpha == 1


@rule("add.Tensor add.Scalar")
def add(x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    if (dtype := result_type(x, y)) == BOOL:
        return computed(lambda a, b, c: a | (b & c), dtype, x, y, alpha)
    return (
        computed(operator.add, dtype, x, y)
        if _is_one(alpha)
        else computed(lambda a, b, c: a + b * c, dtype, x, y, alpha)
    )


@rule("sub.Tensor sub.Scalar")
def sub(x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    dtype = result_type(x, y)
    return (
        computed(operator.sub, dtype, x, y)
        if _is_one(alpha)
        else computed(lambda a, b, c: a - b * c, dtype, x, y, alpha)
    )


@rule("rsub.Tensor rsub.Scalar")
def rsub(x: Value, y: Operand, alpha: Scalar = 1) -> Value:
    return sub(y, x, alpha)


@rule("div.Tensor_mode div.Scalar_mode")
def div(x: Operand, y: Operand, *, rounding_mode: str | None) -> Value:
    def truncated(a: Value, b: Value) -> Value:
        return elementwise.trunc(a / b) if is_float(a.dtype) else (a - elementwise.fmod(a, _divisor(b))) // b

    if rounding_mode is None:
        return computed(operator.truediv, floating(result_type(x, y)), x, y)
    function = truncated if rounding_mode == "trunc" else lambda a, b: a // _divisor(b)
    return computed(function, result_type(x, y), x, y)


_POWERS: dict[float, Callable[[Value], Value]] = {
    1: ops.identity,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: prim.sqrt,
    -0.5: lambda x: 1 / prim.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@rule("pow.Tensor_Scalar")
def power(x: Value, exponent: Any) -> Value:
    dtype = result_type(x, exponent)
    if dtype == BOOL:
        raise Declined
    if not is_float(dtype):
        is_natural = exponent >= 0 if isinstance(exponent, int) else (+exponent).value >= 0
        ops.require(is_natural, RuntimeError, "Integers to negative integer powers are not allowed.")
    if isinstance(exponent, (int, float)) and exponent in _POWERS:
        return computed(_POWERS[exponent], dtype, x)
    return computed(operator.pow, dtype, x, exponent)


@rule("gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return prim.gelu(x, approximate=approximate == "tanh")


@rule("leaky_relu")
def leaky_relu(x: Value, negative_slope: Scalar = 0.01) -> Value:
    return computed(lambda a, slope: ops.where(a > 0, a, a * slope), x.dtype, x, negative_slope)


@rule("where.self")
def where(condition: Value, x: Value, y: Value) -> Value:
    dtype = result_type(x, y)
    return ops.select(*ops.broadcast_together(ops.cast(condition, BOOL), converted(x, dtype), converted(y, dtype)))


@rule("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(x: Value, mask: Value, value: Operand) -> Value:
    return ops.select(*ops.broadcast_together(mask, stored(value, x.dtype), x))


@rule("clamp clamp.Tensor")
def clamp(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    """At a bound the gradient is that of `x`. A bound that is NaN gives NaN."""
    bounds = [each for each in (min, max) if each is not None]
    if any(isinstance(each, Value) and each.requires_grad for each in bounds):
        raise Declined
    x = ops.cast(x, dtype := result_type(x, *bounds))
    for bound, is_past in ((min, operator.lt), (max, operator.gt)):
        if bound is not None:
            x, limit = together(dtype, x, bound)
            is_plain = isinstance(bound, (int, float)) and not math.isnan(bound)
            x = ops.select(is_past(x, limit) if is_plain else is_past(x, limit) | limit.differs(limit), limit, x)
    return x


@rule("clamp_min clamp_min.Tensor")
def clamp_min(x: Value, min: Operand) -> Value:
    return clamp(x, min)


@rule("clamp_max clamp_max.Tensor")
def clamp_max(x: Value, max: Operand) -> Value:
    return clamp(x, None, max)


@rule("isnan")
def isnan(x: Value) -> Value:
    return x.differs(x)


@rule("isinf")
def isinf(x: Value) -> Value:
    return is_infinite(x) if is_float(x.dtype) else ops.full(x.sizes, False, BOOL)
