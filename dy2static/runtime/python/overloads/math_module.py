"""The functions of `math`, with Python's errors. Those that no op computes are calls to Python."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Op, Value
from dy2static.ir.lib.elementwise import atanh, fmod
from dy2static.ir.prim.elementary import is_finite, is_infinite, is_nan
from dy2static.ir.prim.gamma_functions import is_gamma_pole
from dy2static.ir.types import FLOAT64, TensorType

from ....core.box import Box
from ....core.number import DTYPE_OF, LIMITS, Number, number_value
from ...control import effects
from ...evaluation import prelude
from ...merging import widening
from ...objects.values import is_traced
from ...trace import current
from .. import native_calls, operators
from .scalars import as_float
from .table import overload

Real: TypeAlias = float | Number | Box  # A box of one element.
RealFunction: TypeAlias = Callable[..., float]


def _hypot(*lengths: Value) -> Value:
    """Scaling by a power of two rounds nothing, so that the hypotenuse of 5 and 12 is 13."""
    largest = ops.detach(functools.reduce(ops.maximum, map(ops.absolute, lengths)))
    scale = ops.where(largest > 2.0**400, 2.0**-600, ops.where(largest < 2.0**-400, 2.0**600, largest.like(1)))
    found = ops.sqrt(functools.reduce(ops.add, [(scaled := each * scale) * scaled for each in lengths])) / scale
    return ops.where(functools.reduce(ops.bitwise_or, map(is_infinite, lengths)), math.inf, found)


def _by_rule(op: Op) -> Callable[[Value], Value]:
    """Not by SciPy's routine, which takes subnormal numbers otherwise than Python does."""
    return lambda x: ops.valued(op(x), op.rule(x)) if op.rule else op(x)


def _gamma(x: Value) -> Value:
    """A factorial that a float can hold is exact."""
    found = _by_rule(prim.gamma)(x)
    is_small = (x >= 1) & (x <= 23) & ops.floor(x).equals(x)
    table = ops.constant(array=np.array([math.factorial(n) for n in range(23)], FLOAT64))
    exact = ops.take(table, ops.cast(ops.where(is_small, x - 1, 0), DTYPE_OF[int]), axis=0)
    return ops.valued(found, ops.where(is_small, exact, found))


_BY_OPS: dict[RealFunction, Callable[..., Value]] = {
    math.sqrt: ops.sqrt,
    math.exp: ops.exp,
    math.expm1: ops.expm1,
    math.log: ops.careful_log,
    math.log1p: ops.log1p,
    math.log2: ops.log2,
    math.log10: ops.log10,
    math.sin: ops.sin,
    math.cos: ops.cos,
    math.tan: prim.tan,
    math.atan2: ops.atan2,
    math.tanh: ops.tanh,
    math.erf: ops.erf,
    math.fabs: ops.absolute,
    math.pow: ops.power,
    math.exp2: lambda x: x.like(2) ** x,
    math.degrees: lambda x: x * (180 / math.pi),
    math.radians: lambda x: x * (math.pi / 180),
    math.isnan: is_nan,
    math.isinf: is_infinite,
    math.isfinite: is_finite,
}
# These round otherwise than Python's own, which code on tensors calls unless it needs a gradient or an export.
_BY_FORMULAS: dict[RealFunction, Callable[..., Value]] = {
    **{getattr(math, name): getattr(prim, name) for name in ("cbrt", "cosh", "sinh", "acos", "acosh", "asin", "asinh")},
    math.atan: prim.atan,
    math.atanh: atanh,
    math.copysign: ops.copysign,
    math.fmod: fmod,
    math.erfc: _by_rule(prim.erfc),
    math.lgamma: _by_rule(prim.gammaln),
    math.gamma: _gamma,
    math.hypot: _hypot,
}
_TOTAL = (math.fabs, math.degrees, math.radians, math.hypot, math.copysign, math.atan2)
_OVERFLOWING = (math.exp, math.exp2, math.expm1, math.cosh, math.sinh, math.pow, math.gamma, math.lgamma)

_ON_HOST: dict[Callable[..., float | tuple[float, ...]], tuple[type, ...]] = {
    getattr(math, name): kinds
    for kinds, names in (
        ((float,), "dist fma fsum ldexp nextafter remainder ulp"),
        ((int,), "comb factorial gcd isqrt lcm perm"),
        ((float, int), "frexp"),
        ((float, float), "modf"),
    )
    for name in names.split()
    if hasattr(math, name)
}


def _values(args: Sequence[Real]) -> list[Value]:
    return [number_value(as_float(each), FLOAT64) for each in args]


def _is_pole(original: RealFunction, x: Value) -> Value:
    """Whether an infinite result is a domain error, rather than an overflow."""
    if original is math.pow:
        return x.equals(0)
    return is_gamma_pole(x)


def _checked(original: RealFunction, values: Sequence[Value]) -> Number:
    """Python raises where a function makes a NaN, or an infinity, from arguments that have none."""
    found = (_BY_OPS | _BY_FORMULAS)[original](*values)
    if original is math.lgamma:
        found = ops.where(is_infinite(values[0]), math.inf, found)
    if found.dtype != FLOAT64 or original in _TOTAL:
        return Number(found)
    is_valid = ~is_nan(found) | functools.reduce(ops.bitwise_or, map(is_nan, values))
    is_bounded = ~is_infinite(found) | ~functools.reduce(ops.bitwise_and, map(is_finite, values))
    if original in (math.pow, math.gamma, math.lgamma):
        is_valid &= is_bounded | ~_is_pole(original, values[0])
    if original is math.gamma:
        is_valid &= values[0].differs(-math.inf)
    ops.require(is_valid if original in _OVERFLOWING else is_valid & is_bounded, ValueError, "math domain error")
    if original in _OVERFLOWING:
        ops.require(is_bounded, OverflowError, "math range error")
    return Number(found)


@overload(*_BY_OPS, *_BY_FORMULAS, coercion=widening.for_float)
def _real_function(original: RealFunction, *args: Real) -> Any:
    if not is_traced(args):
        return native_calls.call_native(original, *args)
    original(*[0.5 if original is not math.acosh else 1.0] * len(args))  # Raises for a wrong number of arguments.
    if original is math.log and len(args) == 2:
        return _real_function(original, args[0]) / _real_function(original, args[1])
    trace, values = current(), _values(args)
    needs_ops = trace.is_on_numbers or trace.heuristics.is_elementwise or isinstance(trace, effects.DetachedTrace)
    if original in _BY_OPS or needs_ops or any(value.requires_grad for value in values):
        return _checked(original, values)
    return in_python(original, (float,), list(map(Number, values)), {})


@overload(math.isclose, coercion=widening.for_float)
def _isclose(a: Real, b: Real, *, rel_tol: Real = 1e-9, abs_tol: Real = 0.0) -> Any:
    if not is_traced([a, b, rel_tol, abs_tol]):
        return native_calls.call_native(math.isclose, a, b, rel_tol=rel_tol, abs_tol=abs_tol)
    x, y, relative, absolute = map(ops.detach, _values([a, b, rel_tol, abs_tol]))
    ops.require(~((relative < 0) | (absolute < 0)), ValueError, "tolerances must be non-negative")
    gap = ops.absolute(y - x)
    is_near = (gap <= ops.absolute(relative * y)) | (gap <= ops.absolute(relative * x)) | (gap <= absolute)
    return Number(x.equals(y) | (is_near & ~is_infinite(x) & ~is_infinite(y)))


@overload(*_ON_HOST)
def _without_op(original: Callable[..., float | tuple[float, ...]], *args: Any, **kwargs: Any) -> Any:
    if original in (math.fsum, math.dist):
        args = tuple(prelude("map_to_list")(float, each) for each in args)
    if not is_traced([args, kwargs]):
        return native_calls.call_native(original, *args, **kwargs)
    numbers = [each.item() if isinstance(each, Box) else each for each in args]
    return in_python(original, _ON_HOST[original], numbers, kwargs)


def in_python(
    function: Callable[..., float | tuple[float, ...]],
    kinds: Sequence[type],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Number | tuple[Number, ...]:
    """The program calls `function`, which returns a number of each of the kinds."""

    def compute(given: Any) -> tuple[np.ndarray, ...]:
        found = function(*given[0], **given[1])
        numbers = found if isinstance(found, tuple) else (found,)
        if any(type(each) is int and not -(2**63) <= each < 2**63 for each in numbers):
            raise OverflowError(LIMITS.integer)
        return tuple(np.array(each, DTYPE_OF[kind]) for each, kind in zip(numbers, kinds, strict=True))

    types = [TensorType((), DTYPE_OF[kind]) for kind in kinds]
    what = f"`math.{function.__name__}`"
    results = tuple(map(Number, effects.on_host(compute, (args, kwargs), types, can_repeat=True, what=what)))
    return results if len(results) > 1 else results[0]


@overload(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return operators.binary(base, "**", exp)
    if any(type(each) is Number for each in (base, exp, mod)):
        return in_python(pow, (int,), [base, exp, mod], {})
    return native_calls.call_native(pow, base, exp, mod)
