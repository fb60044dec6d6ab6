"""Comparing and dividing uint64, which is stored as the int64 with the same bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.types import INT64, DType

from .dtypes import UINT64

_TOP_BIT = -(2**63)


def flipped(x: Value) -> Value:
    """Its own inverse, which turns the unsigned order into the signed one."""
    return x + _TOP_BIT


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


FORMULAS: dict[str, Callable[[Value, Value], Value | tuple[Value, Value]]] = {
    **dict.fromkeys(("maximum", "fmax"), lambda x, y: flipped(ops.maximum(flipped(x), flipped(y)))),
    **dict.fromkeys(("minimum", "fmin"), lambda x, y: flipped(ops.minimum(flipped(x), flipped(y)))),
    **dict.fromkeys(("remainder", "fmod"), lambda x, y: _divmod(x, y)[1]),
    "floor_divide": lambda x, y: _divmod(x, y)[0],
    "divmod": _divmod,
}
