"""Arithmetic on complex numbers, spelled in their parts, and their elementary functions.

The gradient for `z` is then dL/dx + i dL/dy, as in PyTorch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from .. import ops
from ..dispatch import Op, Value
from ..ops import by_parts, from_parts, parts
from ..ops.library import Routine
from ..ops.sizes import Pattern
from ..types import BOOL, INT64, Array, DType, real_dtype
from . import activations, elementary, statistics, structure, trigonometry
from .chain_rule import unless_zero
from .elementary import asinh, hypot
from .trigonometry import cosh, sinh


def _spells(*kinds: Op) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(rule: Callable[..., Value]) -> Callable[..., Value]:
        for op in kinds:
            op.on_complex = rule
        return rule

    return register


def _on_each_part(op: Op) -> Callable[..., Value]:
    return lambda *values, **attributes: by_parts(functools.partial(op, **attributes), *values)


for _op in (ops.add, ops.subtract, ops.neg, ops.select, ops.gate, ops.reduce_sum, ops.cumsum, ops.rint, unless_zero):
    _spells(_op)(_on_each_part(_op))


@_spells(ops.fill_constant)
def _fill(*sizes: Value, shape: Pattern, value: complex, dtype: DType) -> Value:
    """A real zero gives its sign to both parts, since in a gradient that is a mark."""
    pair = (value.real, value.imag) if isinstance(value, complex) or value else (value, value)
    return from_parts(*(ops.fill_constant(*sizes, shape=shape, value=x, dtype=real_dtype(dtype)) for x in pair))


@_spells(ops.iota)
def _iota(*sizes: Value, shape: Pattern, dtype: DType) -> Value:
    return ops.cast(ops.iota(*sizes, shape=shape, dtype=real_dtype(dtype)), dtype)


@_spells(ops.convert)
def _convert(x: Value, *, dtype: DType) -> Value:
    """It never drops an imaginary part: a front that means to does so itself."""
    if dtype == BOOL:
        return x.differs(0)
    if ops.is_complex(x):
        return by_parts(lambda part: ops.cast(part, real_dtype(dtype)), x)
    return from_parts(re := ops.cast(x, real_dtype(dtype)), re.like(0))


def _product(times: Op) -> Callable[[Value, Value], Value]:
    def product(z: Value, w: Value) -> Value:
        (a, b), (c, d) = parts(z), parts(w)
        return from_parts(times(a, c) - times(b, d), times(a, d) + times(b, c))

    return product


for _op in (ops.multiply, ops.matmul):
    _spells(_op)(_product(_op))


@_spells(ops.divide)
def _divide(z: Value, w: Value) -> Value:
    """Smith's method, which squares nothing. It divides through by the larger part of `w`."""
    (a, b), (c, d) = parts(z), parts(w)
    is_swapped = ops.absolute(c) < ops.absolute(d)
    x, y, large, small = (ops.where(is_swapped, *pair) for pair in ((b, a), (a, b), (d, c), (c, d)))
    ratio = small / ops.where(large.equals(0), 1, large)
    divisor = large + small * ratio + 0.0
    return from_parts((x + y * ratio) / divisor, ops.where(is_swapped, x * ratio - y, y - x * ratio) / divisor)


@_spells(ops.equal)
def _equal(z: Value, w: Value) -> Value:
    (a, b), (c, d) = parts(z), parts(w)
    return a.equals(c) & b.equals(d)


_spells(ops.not_equal)(lambda z, w: ~_equal(z, w))
_spells(ops.absolute)(lambda z: hypot(*parts(z)))
_spells(statistics.vector_norm)(lambda z, **attributes: statistics.vector_norm(ops.absolute(z), **attributes))


@_spells(ops.sign)
def _sign(z: Value) -> Value:
    size = ops.absolute(z)
    direction = by_parts(lambda part: part / ops.where(size.equals(0), 1, size), z)
    re, im = map(elementary.is_infinite, parts(z))
    along_axis = by_parts(lambda part: ops.where(elementary.is_infinite(part), ops.sign(part), 0), z)
    return ops.where(
        re ^ im, along_axis, ops.where(size.equals(0), 0, ops.where(re & im, math.nan + 1j * math.nan, direction))
    )


@_spells(ops.argsort)
def _argsort(z: Value, *, axis: int, descending: bool) -> Value:
    """NumPy's order: by the real parts and then the imaginary ones, with whatever holds a NaN last."""
    re, im = parts(z)
    order = ops.argsort(im, axis=axis, descending=descending)
    for key in (re, ops.cast(elementary.is_nan(re), INT64) * 2 + ops.cast(elementary.is_nan(im), INT64)):
        following = ops.argsort(structure.take_along_axis(key, order, axis), axis=axis, descending=descending)
        order = structure.take_along_axis(order, following, axis)
    return order


structure.sort.on_complex = structure.sort.rule


def angle(z: Value) -> Value:
    re, im = parts(z)
    return ops.atan2(im, re)


def times_i(z: Value) -> Value:
    re, im = parts(z)
    return from_parts(-im, re)


def _exp(z: Value) -> Value:
    x, y = parts(z)
    size = ops.exp(x)
    return from_parts(size * ops.cos(y), ops.where(y.equals(0), y, size * ops.sin(y)))


def _log(z: Value) -> Value:
    return from_parts(ops.log(ops.absolute(z)), angle(z))


def _sqrt(z: Value) -> Value:
    x, y = parts(z)
    large = ops.sqrt(0.5 * ops.absolute(x) + 0.5 * ops.absolute(z))
    small = ops.absolute(y) / ops.where(large.equals(0), 1, 2 * large)
    return from_parts(ops.where(x < 0, small, large), ops.copysign(ops.where(x < 0, large, small), y))


def _sinh(z: Value) -> Value:
    x, y = parts(z)
    return from_parts(sinh(x) * ops.cos(y), cosh(x) * ops.sin(y))


def _cosh(z: Value) -> Value:
    x, y = parts(z)
    return from_parts(cosh(x) * ops.cos(y), sinh(x) * ops.sin(y))


def _tanh(z: Value) -> Value:
    x, y = parts(z)
    level, slope = ops.tanh(x), trigonometry.tan(y)
    divisor = 1 + (level * slope) * (level * slope)
    return from_parts(level * (1 + slope * slope) / divisor, slope / cosh(x) / cosh(x) / divisor)


def _shifted(z: Value, by: float) -> Value:
    """`z + by`, keeping the sign of an imaginary zero, which says on which side of a branch cut it lies."""
    x, y = parts(z)
    return from_parts(x + by, y)


def _roots(z: Value, w: Value) -> tuple[Value, ...]:
    """For the inverse functions, as in Kahan's "Branch cuts for complex elementary functions", 1987."""
    return *parts(_sqrt(z)), *parts(_sqrt(w))


def _arcsin(z: Value) -> Value:
    a, b, c, d = _roots(_shifted(-z, 1), _shifted(z, 1))
    return from_parts(ops.atan2(ops.real(z), a * c - b * d), asinh(a * d - b * c))


def _arccos(z: Value) -> Value:
    a, b, c, d = _roots(_shifted(-z, 1), _shifted(z, 1))
    return from_parts(2 * ops.atan2(a, c), asinh(c * b - d * a))


def _arccosh(z: Value) -> Value:
    a, b, c, d = _roots(_shifted(z, -1), _shifted(z, 1))
    return from_parts(asinh(a * c + b * d), 2 * ops.atan2(b, c))


def _arctanh(z: Value) -> Value:
    x, y = parts(z)
    size = ops.absolute(x)
    re = 0.25 * ops.log1p(4 * size / ((1 - size) * (1 - size) + y * y))
    return from_parts(ops.copysign(re, x), 0.5 * ops.atan2(2 * y, (1 - x) * (1 + x) - y * y))


def _turned(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda z: -times_i(function(times_i(z)))


# By NumPy's names.
FORMULAS: dict[str, Callable[[Value], Value]] = {
    "exp": _exp, "log": _log, "sqrt": _sqrt,
    "sinh": _sinh, "cosh": _cosh, "tanh": _tanh,
    "sin": _turned(_sinh), "cos": lambda z: _cosh(times_i(z)), "tan": _turned(_tanh),
    "arcsin": _arcsin, "arccos": _arccos, "arctan": _turned(_arctanh),
    "arcsinh": _turned(_arcsin), "arccosh": _arccosh, "arctanh": _arctanh,
}  # fmt: skip


def _by_numpy(z: Array, *, function: str) -> Array:
    return getattr(np, function)(z)


def _power(z: Value, w: Value) -> Value:
    at_zero = ops.where(ops.real(w) > 0, z.like(0), math.nan + 1j * math.nan)
    return ops.where(w.equals(0), 1, ops.where(z.equals(0), at_zero, _exp(w * _log(z))))


def _function(name: str, rule: Callable[..., Value], routine: Callable[..., Array]) -> Op:
    return Op(name, rule=rule, routine=Routine(routine), pointwise=True, keeps_vjp=True, takes_complex=True)


complex_function = _function("complex_function", lambda z, *, function: FORMULAS[function](z), _by_numpy)
complex_power = _function("complex_power", _power, np.power)
ops.power.on_complex = complex_power

for _op, _name in (
    *((ops.exp, "exp"), (ops.log, "log"), (ops.sqrt, "sqrt"), (activations.sqrt, "sqrt")),
    *((ops.sin, "sin"), (ops.cos, "cos"), (trigonometry.tan, "tan"), (sinh, "sinh"), (cosh, "cosh")),
    *((ops.tanh, "tanh"), (trigonometry.asin, "arcsin"), (trigonometry.acos, "arccos")),
    *((trigonometry.atan, "arctan"), (asinh, "arcsinh"), (elementary.acosh, "arccosh")),
):
    _op.on_complex = functools.partial(complex_function, function=_name)

_spells(ops.log1p)(lambda z: ops.log(_shifted(z, 1)))
_spells(ops.log2)(lambda z: by_parts(lambda part: part * math.log2(math.e), ops.log(z)))
_spells(ops.log10)(lambda z: by_parts(lambda part: part * math.log10(math.e), ops.log(z)))


@_spells(ops.expm1)
def _expm1(z: Value) -> Value:
    x, y = parts(z)
    half = ops.sin(y * 0.5)
    return from_parts(ops.expm1(x) * ops.cos(y) - 2 * half * half, ops.exp(x) * ops.sin(y))
