"""Elementwise functions that have no op of their own."""

from __future__ import annotations

from .. import ops, prim
from ..dispatch import Value


def fmod(x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        rest = ops.copysign(ops.absolute(x) % ops.absolute(y), x)
        return ops.valued(x - ops.detach(ops.rint((x - rest) / y)) * y, rest)
    rest = x % y
    return ops.where(rest.differs(0) & ((x < 0) ^ (y < 0)), rest - y, rest)


def logistic_tail(x: Value) -> Value:
    """The logistic function less its nearer limit. Its derivatives keep their digits where the function rounds to 1."""
    side = ops.where(x > 0, -1, x.like(1))
    return side * prim.sigmoid(side * x)


def atanh(x: Value) -> Value:
    return 0.5 * (ops.log1p(x) - ops.log1p(-x))
