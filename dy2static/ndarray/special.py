"""The common functions of `scipy.special`. Those that SciPy computes in float64 do so here, whatever their operands."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.elementwise import logistic_tail
from dy2static.ir.prim.statistics import shifted_by_peak
from dy2static.ir.types import FLOAT64

from . import formulas
from .box import NDArray, made, result
from .dtypes import inexact
from .operands import array_of, axes_of, promoted
from .registry import implements
from .typing import ArrayLike, Axes
from .ufuncs import UFUNCS


def _entr(x: Value) -> Value:
    entropy = -prim.xlogy(x, x)
    return ops.where(x < 0, -math.inf, ops.valued(entropy, ops.where(x.equals(0), 0, entropy)))


def _kl_div(x: Value, y: Value) -> Value:
    is_outside = (x < 0) | (y < 0) | ((x > 0) & y.equals(0))
    careful = ops.where(x.equals(0), y, x * ops.log(x / y) - x + y)
    return ops.where(is_outside & x.equals(x) & y.equals(y), math.inf, ops.valued(prim.rel_entr(x, y) - x + y, careful))


def _logit(p: Value) -> Value:
    return ops.where((p > 0.3) & (p < 0.7), ops.log1p((2 * p - 1) / (1 - p)), ops.log(p / (1 - p)))


def _log_expit(x: Value) -> Value:
    return ops.where(x < 0, x, -0.0) - ops.log1p(ops.exp(ops.where(x < 0, x, -x)))


def _huber(delta: Value, r: Value) -> Value:
    size = ops.absolute(r)
    near, far = 0.5 * r * r, delta * (size - 0.5 * delta)
    # With a `delta` of 0 the function is flat, even at 0.
    return ops.where(
        delta < 0, math.inf, ops.valued(ops.where(size < delta, near, far), ops.where(size <= delta, near, far))
    )


def _in_float64(formula: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *values: formula(*[ops.cast(value, FLOAT64) for value in values])


_IN_FLOAT64 = (
    *(prim.erfc, prim.erfcx, prim.erfinv, prim.erfcinv, prim.ndtr, prim.log_ndtr, prim.ndtri),
    *(prim.gamma, prim.gammaln, prim.digamma, prim.beta, prim.betaln),
)
_PLAIN: dict[str, Callable[..., Value]] = {
    "erf": ops.erf,
    "expit": lambda x: ops.valued(logistic_tail(x), prim.sigmoid(x)),
    "logit": _logit,
    "log_expit": _log_expit,
    "xlogy": prim.xlogy,
    "xlog1py": prim.xlog1py,
    "entr": _entr,
    "rel_entr": prim.rel_entr,
    "kl_div": _kl_div,
    "huber": _huber,
    "expm1": ops.expm1,
    "log1p": ops.log1p,
    "exp2": lambda x: x.like(2) ** x,
    "exp10": lambda x: x.like(10) ** x,
}
FORMULAS = _PLAIN | {str(op.routine.function): _in_float64(op) for op in _IN_FLOAT64 if op.routine}


def _shifted_by_peak(x: ArrayLike, axis: Axes) -> NDArray:
    array = array_of(x)
    peak = formulas.maximum.reduce(array, axis, keepdims=True)
    return array - NDArray._of(ops.detach(peak._read()), peak.dtype)


@implements("special.softmax")
def softmax(x: ArrayLike, axis: Axes = None) -> NDArray:
    weights = UFUNCS["exp"].apply(_shifted_by_peak(x, axis))
    return weights / formulas.add.reduce(weights, axis, keepdims=True)


@implements("special.log_softmax")
def log_softmax(x: ArrayLike, axis: Axes = None) -> NDArray:
    array = array_of(x)
    value = array._as(inexact(array.dtype))
    shifted, _ = shifted_by_peak(value, axes := tuple(sorted(axes_of(axis, array.ndim))))
    ops.require(ops.size_product([value.size(each) for each in axes]) > 0, ValueError, "an axis is empty")
    return result(shifted - ops.log(ops.reduce_sum.over(ops.exp(shifted), axes, keepdim=True)), like=[array])


def _log_of_total(terms: Value, is_peak: Value, axes: tuple[int, ...]) -> Value:
    """The terms of the largest exponent are set apart, so that `log1p` keeps the digits of the others."""
    first, rest = (
        ops.reduce_sum.over(ops.where(is_peak, *sides), axes, keepdim=True) for sides in ((terms, 0), (0, terms))
    )
    is_small = (ops.absolute(rest) < first) & (first < math.inf)
    return ops.where(is_small, ops.log1p(rest / first) + ops.log(first), ops.log(first + rest))


@implements("special.logsumexp")
def logsumexp(a: ArrayLike, axis: Axes = None, b: ArrayLike | None = None, keepdims: bool = False) -> NDArray:
    (value, _, *weights), _ = promoted(
        array_of(a), np.float16(0) if array_of(a).dtype.kind == "f" else np.float64(0), *([] if b is None else [b])
    )
    value, *weights = ops.broadcast_together(value, *weights)
    sizes = (value + weights[0] if weights else value).sizes or (1,)
    value, axes = ops.broadcast_to(value, sizes), tuple(sorted(axes_of(axis, len(sizes))))
    if len(axes) > 1:
        ops.require(ops.size_product(sizes) > 0, IndexError, "SciPy cannot reduce several axes of an empty array")
    counted, peak = shifted_by_peak(ops.where(weights[0].equals(0), -math.inf, value) if weights else value, axes)
    if weights:  # An exponent with the weight 0 counts for nothing, but the weight has a gradient.
        terms = ops.valued(ops.exp(value - peak) * weights[0], ops.exp(counted) * weights[0])
        formula = ops.log(ops.reduce_sum.over(terms, axes, keepdim=True)) + peak
    else:
        terms, formula = ops.exp(counted), prim.logsumexp(value, axes=axes)
    total = ops.valued(formula, _log_of_total(terms, counted.equals(0), axes) + peak)
    return made(total) if keepdims else result(ops.squeeze(total, axes))
