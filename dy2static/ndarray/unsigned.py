"""The ufuncs that look at the sign, for uint64, which is stored as the int64 with the same bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2static.ir import ops
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Value
from dy2static.ir.types import INT64, DType

from .dtypes import UINT64, ordered

_TOP_BIT = -(2**63)
_EUCLID_STEPS = 94  # What two consecutive Fibonacci numbers below 2**64 take.


def flipped(x: Value) -> Value:
    """Its own inverse, which turns the unsigned order into the signed one."""
    return ordered(x, UINT64)


def compared(compare: Callable[[Value, Value], Value], values: Sequence[Value], dtypes: Sequence[DType]) -> Value:
    """Either may be signed. Two values on the same side of 2**63 are in the order of their bits."""
    a, b = (ops.cast((x < 0) & (dtype == UINT64), INT64) for x, dtype in zip(values, dtypes, strict=False))
    return ops.where(a.equals(b), compare(*values), compare(a, b))


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Half of `x` is a signed number, and twice its quotient is at most one short."""
    half = ops.where(x < 0, x // 2 + _TOP_BIT, x // 2)
    quotient = ops.where(y > 0, half // ops.maximum(y, y.like(1)) * 2, 0)
    quotient = quotient + ops.cast(flipped(x - quotient * y) >= flipped(y), INT64)
    return ops.where(y.equals(0), 0, quotient), ops.where(y.equals(0), 0, x - quotient * y)


def _gcd(x: Value, y: Value) -> Value:
    def step(_: Value, pair: Sequence[Value]) -> list[Value]:
        return [ops.where(pair[1].equals(0), *pair), _divmod(*pair)[1]]

    return for_loop(_EUCLID_STEPS, [ops.broadcast_to(each, (x + y).sizes) for each in (x, y)], step)[0]


def _power(x: Value, y: Value) -> Value:
    """Modulo 2**64, the power 2**63 of an odd number is 1, and that of an even one is 0."""
    return ops.where((y < 0) & (x & 1).equals(0), 0, x ** (y & ~_TOP_BIT))


FORMULAS: dict[str, Callable[..., Value | tuple[Value, Value]]] = {
    "power": _power,
    "gcd": _gcd,
    "lcm": lambda x, y: _divmod(x, _gcd(x, y))[0] * y,
    **dict.fromkeys(("maximum", "fmax"), lambda x, y: flipped(ops.maximum(flipped(x), flipped(y)))),
    **dict.fromkeys(("minimum", "fmin"), lambda x, y: flipped(ops.minimum(flipped(x), flipped(y)))),
    **dict.fromkeys(("remainder", "fmod"), lambda x, y: _divmod(x, y)[1]),
    "floor_divide": lambda x, y: _divmod(x, y)[0],
    "divmod": _divmod,
}
FORMULAS |= dict.fromkeys(("absolute", "floor", "ceil", "trunc"), ops.identity)
FORMULAS["sign"] = lambda x: ops.cast(x.differs(0), INT64)
FORMULAS["reciprocal"] = lambda x: ops.cast(x.equals(1), INT64)
