"""Arithmetic between int64 and float64 scalars that rounds as Python's does: never the operands, once the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .. import ops
from ..builder import cond, for_loop
from ..dispatch import Value
from ..types import FLOAT64, INT64, dtype_kind

FLOAT_BITS = 53  # A float64 holds every integer of so many bits.
_GUARDED = 2 ** (FLOAT_BITS + 2)  # A quotient this large has bits to spare below those that a float keeps.


def equals(integer: Value, other: Value) -> Value:
    """Whether an int64 has the very value of a scalar of any dtype."""
    if dtype_kind(other.dtype) != "f":
        return integer.equals(ops.cast(other, INT64))
    return compare(Value.equals, integer, ops.cast(other, FLOAT64))


def compare(relation: Callable[[Value, Value], Value], integer: Value, real: Value) -> Value:
    """Rounding keeps the order, but may make a tie. The float is then a whole number."""
    rounded = ops.cast(integer, FLOAT64)
    is_beyond = real >= 2.0**63
    as_integers = relation(ops.where(is_beyond, 0, integer), ops.where(is_beyond, 1, ops.cast(real, INT64)))
    return ops.select(rounded.equals(real), as_integers, relation(rounded, real))


def quotient(x: Value, y: Value) -> Value:
    """`x / y` for two int64s, of which `y` is not zero."""
    a, b = ops.cast(x, FLOAT64), ops.cast(y, FLOAT64)
    are_small = ops.maximum(ops.absolute(a), ops.absolute(b)) < 2.0**FLOAT_BITS
    return cond(are_small, lambda: [a / b], lambda: [_long_division(x, y) * ops.sign(a) * ops.sign(b)])[0]


def _long_division(x: Value, y: Value) -> Value:
    """The quotient of the magnitudes. They are kept negative, since the lowest int64 has no opposite."""
    x, y = (ops.where(each > 0, -each, each) for each in (x, y))

    def next_bit(_: Value, state: Sequence[Value]) -> list[Value]:
        whole, rest, scale = state
        is_one = rest <= y - rest
        following = whole * 2 + ops.cast(is_one, INT64), ops.where(is_one, rest - y, rest) + rest, scale * 0.5
        is_short = (whole >= 0) & (whole < _GUARDED)
        return [ops.select(is_short, new, old) for new, old in zip(following, state, strict=True)]

    whole, rest, scale = for_loop(64 + FLOAT_BITS + 2, [x // y, x % y, ops.scalar(1.0, FLOAT64)], next_bit)
    # The lowest bit stands for all that follow, so that the cast rounds a near tie the right way.
    return ops.absolute(ops.cast(whole | ops.cast(rest.differs(0), INT64), FLOAT64)) * scale
