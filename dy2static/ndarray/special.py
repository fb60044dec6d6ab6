"""The common functions of `scipy.special`. Those with a series compute in float64, whatever their operands."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.types import FLOAT64

from . import formulas
from .box import NDArray, made, result
from .dtypes import inexact
from .formulas import is_nan
from .operands import array_of, axes_of, promoted
from .registry import implements
from .ufuncs import UFUNCS, Ufunc

_SHIFT = 10  # From here on, Stirling's series has float64's precision.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_FRACTION_TERMS, _FRACTION_FROM = 60, 2.0
_ROOT_PI = math.sqrt(math.pi)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power first."""
    return functools.reduce(lambda total, each: total * x + each, coefficients[-2::-1], x.like(coefficients[-1]))


def _is_pole(x: Value) -> Value:
    return (x <= 0) & ops.floor(x).equals(x)


def _sin_pi(x: Value) -> Value:
    """sin(pi * x), as accurate near the other integers as near 0."""
    nearest = ops.rint(x)
    return ops.sin(math.pi * (x - nearest)) * (1 - 2 * (nearest % 2))


def _shifted(x: Value) -> tuple[Value, Value, Value]:
    """The positive argument that `x` reflects to; a large one that this leads to; and whether they differ."""
    positive = ops.where(x < 0, 1 - x, x)
    is_small = positive < _SHIFT
    return ops.where(is_small, positive, 1), ops.where(is_small, positive + _SHIFT, positive), is_small


def _stirling(z: Value) -> Value:
    terms = [number / ((2 * k + 2) * (2 * k + 1)) for k, number in enumerate(_BERNOULLI)]
    return _polynomial(1 / (z * z), terms) / z + 0.5 * math.log(2 * math.pi)


def _rising(x: Value, is_small: Value) -> Value:
    return ops.where(is_small, functools.reduce(lambda total, k: total * (x + k), range(1, _SHIFT), x), 1)


def gammaln(x: Value) -> Value:
    small, large, is_small = _shifted(x)
    direct = (large - 0.5) * ops.log(large) - large + _stirling(large) - ops.log(_rising(small, is_small))
    direct = direct - ops.detach(ops.where(x.equals(1) | x.equals(2), direct, 0))
    reflected = math.log(math.pi) - ops.log(ops.absolute(_sin_pi(ops.where(x < 0, x, 0.5)))) - direct
    return ops.where(formulas.is_infinite(x), x, ops.where(x < 0, reflected, direct))


def gamma(x: Value) -> Value:
    small, large, is_small = _shifted(x)
    large = ops.minimum(large, large.like(200))
    half = large ** (0.5 * large - 0.25)  # The whole power overflows before the result does.
    direct = half * ops.exp(-large) * ops.exp(_stirling(large)) * half / _rising(small, is_small)
    direct = direct + ops.detach(ops.where(ops.floor(x).equals(x) & (x > 0) & (x < 16), ops.rint(direct) - direct, 0))
    reflected = math.pi / (_sin_pi(ops.where(x < 0, x, 0.5)) * direct)
    return ops.where(x < 0, ops.where(_is_pole(x), math.nan, reflected), direct)


def _digamma(x: Value) -> Value:
    small, large, is_small = _shifted(x)
    square = 1 / (large * large)
    series = square * _polynomial(square, [number / (2 * k + 2) for k, number in enumerate(_BERNOULLI)])
    steps = functools.reduce(lambda total, k: total + 1 / (small + k), range(1, _SHIFT), 1 / small)
    direct = ops.log(large) - 0.5 / large - series - ops.where(is_small, steps, 0)
    negative = ops.where(x < 0, x, 0.5)
    reflected = direct - math.pi / prim.tan(math.pi * (negative - ops.rint(negative)))
    return ops.where(x < 0, ops.where(_is_pole(x), math.nan, reflected), direct)


def _far_erfcx(x: Value) -> Value:
    """exp(x * x) * erfc(x) by Laplace's continued fraction, for `x` of at least `_FRACTION_FROM`."""
    x = ops.where(x < _FRACTION_FROM, _FRACTION_FROM, x)
    return (1 / _ROOT_PI) / functools.reduce(lambda rest, k: x + (k / 2) / rest, range(_FRACTION_TERMS, 0, -1), x)


def erfc(x: Value) -> Value:
    return ops.where(x < _FRACTION_FROM, 1 - ops.erf(x), ops.exp(-x * x) * _far_erfcx(x))


def _erfcx(x: Value) -> Value:
    near = ops.where(x < _FRACTION_FROM, x, 0)
    return ops.where(x < _FRACTION_FROM, ops.exp(near * near) * (1 - ops.erf(near)), _far_erfcx(x))


def _ndtr(x: Value) -> Value:
    return 0.5 * erfc(x * -math.sqrt(0.5))


def _log_ndtr(x: Value) -> Value:
    left = ops.where(x < 0, x, 0) * -math.sqrt(0.5)
    return ops.where(x < 0, ops.log(0.5 * _erfcx(left)) - left * left, ops.log1p(-_ndtr(ops.where(x < 0, 0, -x))))


def _erfcinv(q: Value) -> Value:
    """Newton's method on the logarithm, which is concave and nearly a parabola."""
    tail = ops.where(q > 1, 2 - q, q)
    target = ops.log(ops.where(tail > 0, tail, 1))
    x = ops.detach(ops.sqrt(-target))
    for is_last in (*[False] * 5, True):  # The last step alone has the root's whole gradient.
        scaled = _erfcx(x)
        x = x + (ops.log(scaled) - x * x - target) * scaled * (_ROOT_PI / 2)
        x = x if is_last else ops.detach(x)
    x = ops.where(tail > 0, x, ops.where(tail.equals(0), q.like(math.inf), math.nan))
    return ops.where(q > 1, -x, x)


def _erfinv(y: Value) -> Value:
    is_inner = ops.absolute(y) < 0.5
    x = _erfcinv(1 - ops.absolute(y)) * ops.sign(y)
    near = ops.detach(ops.where(is_inner, ops.where(ops.absolute(y) < 1e-8, y * (_ROOT_PI / 2), x), 0))
    # `1 - y` has lost the low digits of a small `y`, which one more step finds again.
    return ops.where(is_inner, near - (ops.erf(near) - y) * ops.exp(near * near) * (_ROOT_PI / 2), x)


def _times_log(logarithm: Callable[[Value], Value]) -> Callable[[Value, Value], Value]:
    def formula(x: Value, y: Value) -> Value:
        is_void = x.equals(0) & ~is_nan(y)
        return ops.where(is_void, 0, x * logarithm(ops.where(is_void, 1, y)))

    return formula


_xlogy = _times_log(ops.log)


def _rel_entr(x: Value, y: Value) -> Value:
    is_regular = ((x > 0) & (y > 0)) | is_nan(x) | is_nan(y)
    regular = x * ops.log(ops.where(is_regular, x, 1) / ops.where(is_regular, y, 1))
    return ops.where(is_regular, regular, ops.where(x.equals(0) & (y >= 0), x.like(0), math.inf))


def _kl_div(x: Value, y: Value) -> Value:
    entropy = _rel_entr(x, y)
    return ops.where(entropy.equals(math.inf), entropy, entropy - x + y)


def _logit(p: Value) -> Value:
    return ops.where((p > 0.3) & (p < 0.7), ops.log1p((2 * p - 1) / (1 - p)), ops.log(p / (1 - p)))


def _log_expit(x: Value) -> Value:
    return ops.where(x < 0, x, 0) - ops.log1p(ops.exp(ops.where(x < 0, x, -x)))


def _gamma_sign(x: Value) -> Value:
    return ops.where(x < 0, ops.sign(_sin_pi(x)), 1)


def _betaln(a: Value, b: Value) -> Value:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def _huber(delta: Value, r: Value) -> Value:
    size = ops.absolute(r)
    return ops.where(delta < 0, math.inf, ops.where(size <= delta, 0.5 * r * r, delta * (size - 0.5 * delta)))


def _in_float64(formula: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *values: formula(*[ops.cast(value, FLOAT64) for value in values])


_SERIES: dict[str, Callable[..., Value]] = {
    "erfc": erfc,
    "erfcx": _erfcx,
    "erfinv": _erfinv,
    "erfcinv": _erfcinv,
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "ndtri": lambda p: _erfcinv(2 * p) * -math.sqrt(2),
    "gamma": gamma,
    "gammaln": gammaln,
    "psi": _digamma,
    "betaln": _betaln,
    "beta": lambda a, b: ops.exp(_betaln(a, b)) * _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b),
}
_PLAIN: dict[str, Callable[..., Value]] = {
    "erf": ops.erf,
    "expit": prim.sigmoid,
    "logit": _logit,
    "log_expit": _log_expit,
    "xlogy": _xlogy,
    "xlog1py": _times_log(ops.log1p),
    "entr": lambda x: ops.where(x < 0, -math.inf, -_xlogy(x, x)),
    "rel_entr": _rel_entr,
    "kl_div": _kl_div,
    "huber": _huber,
    "expm1": ops.expm1,
    "log1p": ops.log1p,
    "exp2": lambda x: x.like(2) ** x,
    "exp10": lambda x: x.like(10) ** x,
}
for _name, _formula in ({name: _in_float64(each) for name, each in _SERIES.items()} | _PLAIN).items():
    Ufunc(f"special.{_name}", _formula)


def _shifted_by_peak(x: Any, axis: Any) -> NDArray:
    array = array_of(x)
    peak = formulas.maximum.reduce(array, axis, keepdims=True)
    return array - NDArray._of(ops.detach(peak._read()), peak.dtype)  # type: ignore[no-any-return]


@implements("special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    weights = UFUNCS["exp"](_shifted_by_peak(x, axis))
    return weights / formulas.add.reduce(weights, axis, keepdims=True)


@implements("special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    array = array_of(x)
    value = array._as(inexact(array.dtype))
    return result(value - prim.logsumexp(value, axes=tuple(sorted(axes_of(axis, array.ndim)))), like=[array])


@implements("special.logsumexp")
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    (value, *weights), _ = promoted(
        array_of(a), np.float16(0) if array_of(a).dtype.kind == "f" else np.float64(0), *([] if b is None else [b])
    )
    if b is not None:
        value, weight = ops.broadcast_together(value, weights[1])
        value = ops.where(weight.equals(0), -math.inf, value)
    value = value if value.shape else ops.reshape(value, [1])
    axes = tuple(sorted(axes_of(axis, value.rank)))
    if b is None:
        total = prim.logsumexp(value, axes=axes)
    else:
        shifted, peak = prim.statistics.shifted_by_peak(value, axes)
        total = ops.log(ops.reduce_sum.over(weight * ops.exp(shifted), axes, keepdim=True)) + peak
    return made(total) if keepdims else result(ops.squeeze(total, axes))
