"""VJPs of the trigonometric and hyperbolic composites."""

from __future__ import annotations

from dy2static.ir import prim
from dy2static.ir.dispatch import Value
from dy2static.ir.prim.trigonometry import other_leg

from ..registry import vjp


@vjp(prim.tan, poles=False)
def tan_vjp(grad: Value, *, out: Value) -> Value:
    return grad * (1 + out * out)


@vjp(prim.asin)
def asin_vjp(grad: Value, *, x: Value) -> Value:
    return grad / other_leg(x)


@vjp(prim.acos)
def acos_vjp(grad: Value, *, x: Value) -> Value:
    return -grad / other_leg(x)


@vjp(prim.atan, poles=False)
def atan_vjp(grad: Value, *, x: Value) -> Value:
    return grad / (1 + x * x)


@vjp(prim.sinh, poles=False)
def sinh_vjp(grad: Value, *, x: Value) -> Value:
    return grad * prim.cosh(x)


@vjp(prim.cosh, poles=False)
def cosh_vjp(grad: Value, *, x: Value) -> Value:
    return grad * prim.sinh(x)
