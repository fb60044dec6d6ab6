"""VJPs of elementwise primitives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.ops.elementwise import barrier

from ..registry import vjp

Pair: TypeAlias = tuple[Value | None, Value | None]


@vjp(ops.identity, barrier, ops.convert, ops.replace_data)
def identity_vjp(grad: Value) -> Value:
    """The engines cast each gradient to the dtype of its operand."""
    return grad


@vjp(ops.add)
def add_vjp(grad: Value) -> Pair:
    return grad, grad


@vjp(ops.subtract)
def subtract_vjp(grad: Value, *, needs: Sequence[bool]) -> Pair:
    return grad, -grad if needs[1] else None


@vjp(ops.multiply)
def multiply_vjp(grad: Value, *, x: Value, y: Value, needs: Sequence[bool]) -> Pair:
    return grad * y if needs[0] else None, grad * x if needs[1] else None


@vjp(ops.divide)
def divide_vjp(grad: Value, *, y: Value, out: Value, needs: Sequence[bool]) -> Pair:
    """The quotient is reused: `y * y` can overflow where the gradient does not."""
    scaled = grad / y
    return scaled, -(scaled * out) if needs[1] else None


@vjp(ops.remainder)
def remainder_vjp(grad: Value, *, x: Value, y: Value) -> Pair:
    return grad, -grad * (x // y)


@vjp(ops.power)
def power_vjp(grad: Value, *, x: Value, y: Value, out: Value, needs: Sequence[bool]) -> Pair:
    """`x ** 0` is flat in x, and `0 ** y` in y, although the formulas give NaN there."""
    by_base = grad * y * x ** ops.where(y.equals(0), 1, y - 1) if needs[0] else None
    by_exponent = grad * out * ops.log(ops.where(x.equals(0), 1, x)) if needs[1] else None
    return by_base, by_exponent


def _share(grad: Value, x: Value, y: Value, x_wins: Value, y_wins: Value) -> Pair:
    tied = ops.where(x.equals(y), grad * 0.5, 0)
    return ops.where(x_wins, grad, tied), ops.where(y_wins, grad, tied)


@vjp(ops.maximum)
def maximum_vjp(grad: Value, *, x: Value, y: Value) -> Pair:
    return _share(grad, x, y, x > y, y > x)


@vjp(ops.minimum)
def minimum_vjp(grad: Value, *, x: Value, y: Value) -> Pair:
    return _share(grad, x, y, x < y, y < x)


@vjp(ops.floor, ops.rint, ops.sign)
def step_vjp(grad: Value) -> Value:
    return ops.zeros_like(grad)


@vjp(ops.floor_divide)
def floor_divide_vjp(grad: Value) -> Pair:
    return (ops.zeros_like(grad),) * 2


@vjp(ops.neg)
def neg_vjp(grad: Value) -> Value:
    return -grad


@vjp(ops.absolute)
def abs_vjp(grad: Value, *, x: Value) -> Value:
    return grad * ops.sign(x)


@vjp(ops.sqrt, prim.sqrt)
def sqrt_vjp(grad: Value, *, out: Value) -> Value:
    return grad * 0.5 / out


@vjp(ops.exp)
def exp_vjp(grad: Value, *, out: Value) -> Value:
    return grad * out


@vjp(ops.log, ops.careful_log)
def log_vjp(grad: Value, *, x: Value) -> Value:
    return grad / x


@vjp(ops.expm1)
def expm1_vjp(grad: Value, *, x: Value) -> Value:
    return grad * ops.exp(x)


@vjp(ops.log1p)
def log1p_vjp(grad: Value, *, x: Value) -> Value:
    return grad / (1 + x)


@vjp(ops.log2)
def log2_vjp(grad: Value, *, x: Value) -> Value:
    return grad / (x * math.log(2))


@vjp(ops.log10)
def log10_vjp(grad: Value, *, x: Value) -> Value:
    return grad / (x * math.log(10))


@vjp(ops.atan2)
def atan2_vjp(grad: Value, *, x: Value, y: Value) -> Pair:
    scaled = grad / (x * x + y * y)
    return scaled * y, -(scaled * x)


@vjp(ops.tanh)
def tanh_vjp(grad: Value, *, out: Value) -> Value:
    return grad * (1 - out * out)


@vjp(ops.erf)
def erf_vjp(grad: Value, *, x: Value) -> Value:
    return grad * (2 / math.sqrt(math.pi)) * ops.exp(-(x * x))


@vjp(ops.sin)
def sin_vjp(grad: Value, *, x: Value) -> Value:
    return grad * ops.cos(x)


@vjp(ops.cos)
def cos_vjp(grad: Value, *, x: Value) -> Value:
    return -grad * ops.sin(x)


@vjp(ops.select)
def where_vjp(grad: Value, *, condition: Value) -> tuple[None, Value, Value]:
    return None, ops.where(condition, grad, 0), ops.where(condition, 0, grad)


@vjp(ops.gate)
def gate_vjp(grad: Value, *, present: Value) -> tuple[None, Value]:
    return None, ops.gate(present, grad)
