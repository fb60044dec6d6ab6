"""VJPs of the ops on complex numbers. That of an analytic function multiplies by the conjugate of its slope."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.prim.complex import complex_function, complex_power, times_i

from ..registry import Pair, vjp


@vjp(ops.real_part, discards=True)
def real_vjp(grad: Value, *, zero: float = 0.0) -> Value:
    return ops.from_parts(grad, grad.like(zero))


@vjp(ops.imaginary_part, discards=True)
def imag_vjp(grad: Value, *, zero: float = 0.0) -> Value:
    return ops.from_parts(grad.like(zero), grad)


@vjp(ops.from_parts, moves=True)
def complex_vjp(grad: Value) -> Pair:
    return ops.parts(grad)


def _of(function: str, z: Value) -> Value:
    return complex_function(z, function=function)


# From the operand and the result. Where there is a cut, the result says which side of it the operand is on.
_SLOPES: dict[str, Callable[[Value, Value], Value]] = {
    "exp": lambda z, out: out,
    "log": lambda z, out: 1 / z,
    "sqrt": lambda z, out: 0.5 / out,
    "sin": lambda z, out: _of("cos", z),
    "cos": lambda z, out: -_of("sin", z),
    "tan": lambda z, out: 1 / (cosine := _of("cos", z)) / cosine,
    "sinh": lambda z, out: _of("cosh", z),
    "cosh": lambda z, out: _of("sinh", z),
    "tanh": lambda z, out: 1 / (cosine := _of("cosh", z)) / cosine,
    "arcsin": lambda z, out: 1 / _of("cos", out),
    "arccos": lambda z, out: -1 / _of("sin", out),
    "arctan": lambda z, out: 1 / (1 + times_i(z)) / (1 - times_i(z)),
    "arcsinh": lambda z, out: 1 / _of("cosh", out),
    "arccosh": lambda z, out: 1 / _of("sinh", out),
    "arctanh": lambda z, out: 1 / (1 + z) / (1 - z),
}


@vjp(complex_function)
def complex_function_vjp(grad: Value, *, z: Value, out: Value, function: str) -> Value:
    return grad * ops.conj(_SLOPES[function](z, out))


@vjp(complex_power)
def complex_power_vjp(grad: Value, *, z: Value, w: Value, out: Value, needs: Sequence[bool]) -> Pair:
    """As for reals, `z ** 0` is flat in z, and `0 ** w` in w."""
    by_base = grad * ops.conj(w * z ** ops.where(w.equals(0) & z.equals(0), 0, w - 1)) if needs[0] else None
    return by_base, grad * ops.conj(out * ops.log(ops.where(z.equals(0), 1, z))) if needs[1] else None
