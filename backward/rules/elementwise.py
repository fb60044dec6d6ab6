"""VJPs of elementwise primitives."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.ops.elementwise import barrier
from dy2static.ir.prim import chain_rule
from dy2static.ir.prim.elementary import is_finite
from dy2static.ir.types import float_info

from ..registry import Pair, gated, is_discarded, vjp


@vjp(ops.identity, barrier, ops.convert, ops.replace_data, moves=True)
def identity_vjp(grad: Value) -> Value:
    """The engines cast each gradient to the dtype of its operand."""
    return grad


@vjp(ops.add, moves=True)
def add_vjp(grad: Value) -> Pair:
    return grad, grad


@vjp(ops.subtract, poles=False)
def subtract_vjp(grad: Value, *, needs: Sequence[bool]) -> Pair:
    return grad, -grad if needs[1] else None


@vjp(ops.multiply, poles=False)
def multiply_vjp(grad: Value, *, x: Value, y: Value, needs: Sequence[bool]) -> Pair:
    return grad * y if needs[0] else None, grad * x if needs[1] else None


@vjp(prim.absorbing_multiply, poles=False)
def absorbing_multiply_vjp(grad: Value, *, x: Value, y: Value) -> Pair:
    return grad * y, grad * ops.where(is_finite(x), x, math.nan)


@vjp(chain_rule.unless_zero, discards=True)
def unless_zero_vjp(grad: Value, *, incoming: Value, product: Value, signed: bool, zero: float = 0.0) -> Pair:
    """A gradient that merely happens to be zero has a derivative like any other."""
    is_absorbed = incoming.equals(0) & product.differs(product)
    return None, ops.where(is_absorbed | is_discarded(incoming) if signed else is_absorbed, zero, grad)


@vjp(ops.divide, poles=lambda position, given: position == 1 and given["y"].equals(0))
def divide_vjp(grad: Value, *, y: Value, out: Value, needs: Sequence[bool]) -> Pair:
    """The quotient is reused: `y * y` can overflow where the gradient does not."""
    scaled = grad / y
    return scaled, -(scaled * out) if needs[1] else None


@vjp(ops.remainder, poles=False)
def remainder_vjp(grad: Value, *, x: Value, y: Value) -> Pair:
    return grad, -grad * (x // y)


@vjp(ops.power, poles=lambda position, given: position == 0 and given["x"].equals(0))
def power_vjp(grad: Value, *, x: Value, y: Value, out: Value, needs: Sequence[bool]) -> Pair:
    """`x ** 0` is flat in x, and `0 ** y` in y, although the formulas give NaN at x = 0."""
    by_base = by_exponent = None
    if needs[0]:
        is_flat = y.equals(0) & ~(ops.absolute(x) >= float(float_info(x.dtype).tiny))
        by_base = grad * y * x ** ops.where(is_flat, 0, y - 1)
    if needs[1]:
        by_exponent = grad * out * ops.log(ops.where(x.equals(0), 1, x))
    return by_base, by_exponent


def _share(grad: Value, x: Value, y: Value, x_wins: Value, y_wins: Value, zero: float) -> Pair:
    tied = ops.where(x.equals(y), grad * 0.5, zero)
    return ops.where(x_wins, grad, tied), ops.where(y_wins, grad, tied)


@vjp(ops.maximum, discards=True)
def maximum_vjp(grad: Value, *, x: Value, y: Value, zero: float = 0.0) -> Pair:
    return _share(grad, x, y, x > y, y > x, zero)


@vjp(ops.minimum, discards=True)
def minimum_vjp(grad: Value, *, x: Value, y: Value, zero: float = 0.0) -> Pair:
    return _share(grad, x, y, x < y, y < x, zero)


@vjp(ops.floor, ops.rint, ops.sign, discards=True)
def step_vjp(grad: Value, *, zero: float = 0.0) -> Value:
    return ops.full(grad.sizes, zero, grad.dtype)


@vjp(ops.floor_divide, discards=True)
def floor_divide_vjp(grad: Value, *, zero: float = 0.0) -> Pair:
    return (step_vjp(grad, zero=zero),) * 2


@vjp(ops.neg, poles=False)
def neg_vjp(grad: Value) -> Value:
    return -grad


@vjp(ops.absolute, poles=False)
def abs_vjp(grad: Value, *, x: Value) -> Value:
    return chain_rule.times_sign(grad, x)


@vjp(chain_rule.times_sign, poles=False)
def times_sign_vjp(grad: Value, *, factor: Value, x: Value) -> Pair:
    """If the gradient vanishes at the kink, as that of `abs(x) ** 2` does, there is a second derivative, but not 0."""
    is_hidden = x.equals(0) & factor.equals(0) & grad.differs(0)
    return grad * ops.where(is_hidden, math.nan, ops.sign(ops.detach(x))), ops.zeros_like(grad)


@vjp(ops.copysign, poles=False)
def copysign_vjp(grad: Value, *, x: Value, y: Value) -> Pair:
    return chain_rule.times_sign(grad * ops.copysign(x.like(1), ops.detach(y)), x), ops.zeros_like(grad)


@vjp(ops.sqrt, prim.sqrt)
def sqrt_vjp(grad: Value, *, out: Value) -> Value:
    return grad * 0.5 / out


@vjp(ops.exp, poles=False)
def exp_vjp(grad: Value, *, out: Value) -> Value:
    return grad * out


@vjp(ops.log, ops.careful_log)
def log_vjp(grad: Value, *, x: Value) -> Value:
    return grad / x


@vjp(ops.expm1, poles=False)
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
    length = prim.hypot(x, y)  # Its square can be out of range.
    scaled = grad / length
    return scaled * (y / length), -(scaled * (x / length))


@vjp(ops.tanh, poles=False)
def tanh_vjp(grad: Value, *, out: Value) -> Value:
    return grad * (1 - out * out)


@vjp(ops.erf, poles=False)
def erf_vjp(grad: Value, *, x: Value) -> Value:
    return grad * (2 / math.sqrt(math.pi)) * ops.exp(-(x * x))


@vjp(ops.sin, poles=False)
def sin_vjp(grad: Value, *, x: Value) -> Value:
    return grad * ops.cos(x)


@vjp(ops.cos, poles=False)
def cos_vjp(grad: Value, *, x: Value) -> Value:
    return -grad * ops.sin(x)


@vjp(ops.select, discards=True)
def where_vjp(grad: Value, *, condition: Value, zero: float = 0.0) -> tuple[None, Value, Value]:
    return None, ops.where(condition, grad, zero), ops.where(condition, zero, grad)


@vjp(ops.gate, moves=True)
def gate_vjp(grad: Value, *, present: Value, zero: float = 0.0) -> tuple[None, Value]:
    return None, gated(present, grad, zero)
