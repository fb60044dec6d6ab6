"""Elementwise functions that have no op of their own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from .. import ops, prim
from ..dispatch import Value
from ..types import BOOL, dtype_kind, float_info

T = TypeVar("T")


def fmod(x: Value, y: Value) -> Value:
    if dtype_kind(x.dtype) == "f":
        rest = ops.copysign(ops.absolute(x) % ops.absolute(y), x)
        return ops.valued(x - ops.detach(ops.rint((x - rest) / y)) * y, rest)
    rest = x % y
    return ops.where(rest.differs(0) & ((x < 0) ^ (y < 0)), rest - y, rest)


def logistic_tail(x: Value) -> Value:
    """The logistic function less its nearer limit. Its derivatives keep their digits where the function rounds to 1."""
    side = ops.where(x > 0, -1, x.like(1))
    return side * prim.sigmoid(side * x)


def atanh(x: Value) -> Value:
    if ops.is_complex(x):
        return prim.complex_function(x, function="arctanh")
    return 0.5 * (ops.log1p(x) - ops.log1p(-x))


def on_floats(rounding: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Integers and bools stay as they are."""
    return lambda x: rounding(x) if dtype_kind(x.dtype) == "f" else ops.identity(x)


def ceil(x: Value) -> Value:
    return -ops.floor(-x)


def trunc(x: Value) -> Value:
    return ops.where(x < 0, ceil(x), ops.floor(x))


def logical(combine: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """`combine`, of whether each operand is nonzero."""
    return lambda x, y: combine(ops.cast(x, BOOL), ops.cast(y, BOOL))


def nan_to_num(x: Value, nan: T, posinf: T | None, neginf: T | None, fill: Callable[[T | float], Value]) -> Value:
    """`fill` gives a replacement in the dtype of `x`. By default the infinities become the largest finite numbers."""
    if ops.is_complex(x):
        return ops.by_parts(lambda part: nan_to_num(part, nan, posinf, neginf, lambda y: ops.real(fill(y))), x)
    largest = float(float_info(x.dtype).max)
    result = ops.select(x.differs(x), fill(nan), x)
    result = ops.select(x.equals(math.inf), fill(largest if posinf is None else posinf), result)
    return ops.select(x.equals(-math.inf), fill(-largest if neginf is None else neginf), result)
