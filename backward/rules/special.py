"""VJPs of elementary and special functions: each is the derivative of the function, not of its rule."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.prim.chain_rule import times_sign
from dy2static.ir.prim.elementary import log_ratio
from dy2static.ir.prim.error_functions import ROOT_HALF, ROOT_PI, erfcx_derivative, reciprocal_erfcx
from dy2static.ir.prim.gamma_functions import polygamma, polygamma_change

from ..registry import Pair, vjp


def _along_norm(grad: Value, norm: Value, slope: Callable[[Value], Value]) -> Value:
    """`grad * slope(norm)`. At a zero vector a norm has the derivatives that `abs` has at 0."""
    is_zero = norm.equals(0)
    return ops.where(is_zero, times_sign(grad, norm), grad * slope(ops.where(is_zero, 1, norm)))


@vjp(prim.hypot, poles=False)
def hypot_vjp(grad: Value, *, x: Value, y: Value, out: Value) -> Pair:
    return _along_norm(grad, out, lambda norm: x / norm), _along_norm(grad, out, lambda norm: y / norm)


@vjp(prim.vector_norm, poles=False)
def vector_norm_vjp(grad: Value, *, x: Value, out: Value, p: float) -> Value:
    def slope(norm: Value) -> Value:
        if p == 2:
            return x / norm
        size = ops.absolute(x) / norm
        return ops.sign(x) * ops.where(out.equals(0) | (x.equals(0) & (p < 1)), 1, size) ** (p - 1)

    return _along_norm(grad, out, slope)


@vjp(prim.cbrt)
def cbrt_vjp(grad: Value, *, out: Value) -> Value:
    return grad / (3 * out * out)


@vjp(prim.asinh, poles=False)
def asinh_vjp(grad: Value, *, x: Value) -> Value:
    return grad / prim.hypot(x, x.like(1))


@vjp(prim.acosh)
def acosh_vjp(grad: Value, *, x: Value) -> Value:
    return grad / (ops.sqrt(x - 1) * ops.sqrt(x + 1))


@vjp(prim.sinc, poles=False)
def sinc_vjp(grad: Value, *, x: Value, order: int) -> Value:
    return grad * prim.sinc(x, order=order + 1)


def _over(x: Value, y: Value) -> Value:
    """x / y, in a function that is zero for every `y` while `x` is."""
    return x / ops.where(x.equals(0) & y.equals(0), 1, y)


@vjp(prim.xlogy)
def xlogy_vjp(grad: Value, *, x: Value, y: Value, needs: Sequence[bool]) -> Pair:
    return grad * ops.log(y) if needs[0] else None, grad * _over(x, y)


@vjp(prim.xlog1py)
def xlog1py_vjp(grad: Value, *, x: Value, y: Value, needs: Sequence[bool]) -> Pair:
    return grad * ops.log1p(y) if needs[0] else None, grad * _over(x, 1 + y)


@vjp(prim.rel_entr)
def rel_entr_vjp(grad: Value, *, x: Value, y: Value, needs: Sequence[bool]) -> Pair:
    by_x = grad * (ops.valued(ops.log(x) - ops.log(y), log_ratio(x, y)) + 1) if needs[0] else None
    return by_x, -grad * _over(x, y)


@vjp(prim.erfc, poles=False)
def erfc_vjp(grad: Value, *, x: Value) -> Value:
    return grad * (-2 / ROOT_PI) * ops.exp(-(x * x))


@vjp(prim.erfcx, poles=False)
def erfcx_vjp(grad: Value, *, x: Value) -> Value:
    return grad * erfcx_derivative(x, order=1)


@vjp(erfcx_derivative, poles=False)
def erfcx_derivative_vjp(grad: Value, *, x: Value, order: int) -> Value:
    return grad * erfcx_derivative(x, order=order + 1)


@vjp(reciprocal_erfcx, poles=False)
def reciprocal_erfcx_vjp(grad: Value, *, x: Value) -> Value:
    """For a large `x`, the slope of the line that it nears and a small term, which alone has further derivatives."""
    is_far = x > 2
    near, far = ops.where(is_far, 2, x), ops.where(is_far, x, 2)
    at_near, at_far = reciprocal_erfcx(near), reciprocal_erfcx(far)
    first, second = (erfcx_derivative(far, order=order) * at_far for order in (1, 2))
    return grad * ops.where(
        is_far, ROOT_PI * (1 - (second - first * first) / 2), 2 * at_near * (at_near / ROOT_PI - near)
    )


@vjp(prim.ndtr, poles=False)
def ndtr_vjp(grad: Value, *, x: Value) -> Value:
    return grad * (ROOT_HALF / ROOT_PI) * ops.exp(-0.5 * x * x)


@vjp(prim.log_ndtr, poles=False)
def log_ndtr_vjp(grad: Value, *, x: Value) -> Value:
    """The density over the distribution function, in a form that stays in range where both vanish."""
    return grad * math.sqrt(2 / math.pi) * reciprocal_erfcx(x * -ROOT_HALF)


@vjp(prim.erfinv)
def erfinv_vjp(grad: Value, *, out: Value) -> Value:
    return grad * (ROOT_PI / 2) * ops.exp(out * out)


@vjp(prim.erfcinv)
def erfcinv_vjp(grad: Value, *, out: Value) -> Value:
    return grad * (-ROOT_PI / 2) * ops.exp(out * out)


@vjp(prim.ndtri)
def ndtri_vjp(grad: Value, *, out: Value) -> Value:
    return grad * (ROOT_PI / ROOT_HALF) * ops.exp(0.5 * out * out)


@vjp(prim.gammaln)
def gammaln_vjp(grad: Value, *, x: Value) -> Value:
    return grad * prim.digamma(x)


@vjp(prim.gamma)
def gamma_vjp(grad: Value, *, x: Value, out: Value) -> Value:
    return grad * out * prim.digamma(x)


@vjp(prim.digamma)
def digamma_vjp(grad: Value, *, x: Value) -> Value:
    return grad * polygamma(x, order=1)


@vjp(polygamma)
def polygamma_vjp(grad: Value, *, x: Value, order: int) -> Value:
    return grad * polygamma(x, order=order + 1)


@vjp(polygamma_change)
def polygamma_change_vjp(grad: Value, *, x: Value, step: Value, order: int) -> Pair:
    return grad * polygamma_change(x, step, order=order + 1), grad * polygamma(x + step, order=order + 1)


@vjp(prim.betaln)
def betaln_vjp(grad: Value, *, a: Value, b: Value) -> Pair:
    return -grad * polygamma_change(a, b, order=0), -grad * polygamma_change(b, a, order=0)


@vjp(prim.beta)
def beta_vjp(grad: Value, *, a: Value, b: Value, out: Value) -> Pair:
    """Beside a pole of gamma(a + b), the reflection formula takes out the product of zero and infinity."""
    is_near_zero = (a + b < 0.5) & (ops.absolute(a + b - ops.rint(a + b)) < 1e-3)
    total = ops.where(is_near_zero, a + b, 0)
    shared = prim.gamma(a) * prim.gamma(b) * prim.gamma(1 - total) * ops.cos(math.pi * total)

    def slope(x: Value, other: Value) -> Value:
        reflected = out * (prim.digamma(x) - prim.digamma(1 - total)) + shared
        return ops.where(is_near_zero, reflected, -out * polygamma_change(x, other, order=0))

    return grad * slope(a, b), grad * slope(b, a)
