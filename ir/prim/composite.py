"""Defining an op by a rule that spells it in simpler ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..dispatch import Op, Value
from ..ops import half
from ..ops.library import Routine


def composite(rule: Callable[..., Value | Sequence[Value]]) -> Op:
    """Make an op of a function on values. Its positional parameters are operands; keywords are attributes."""
    return Op(rule.__name__, rule=rule)


def _widening(rule: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(rule)
    def widening(*inputs: Value, **attributes: Any) -> Value:
        if half.has_half(inputs[:1]):
            return half.in_float32(rule, *inputs, **attributes)[0]
        return rule(*inputs, **attributes)

    return widening


def pointwise(rule: Callable[..., Value]) -> Op:
    """A composite that works element by element. Like a primitive, it rounds to float16 only once."""
    return Op(rule.__name__, rule=_widening(rule), pointwise=True)


def pointwise_function(rule: Callable[..., Value]) -> Op:
    """A pointwise composite whose rule is an approximation or has special cases, and is never differentiated."""
    return Op(rule.__name__, rule=rule, pointwise=True, keeps_vjp=True)


def from_scipy(ufunc: str) -> Callable[[Callable[..., Value]], Op]:
    """As `pointwise_function`, for one that `scipy.special` has. The rule serves where SciPy cannot be called."""
    return lambda rule: Op(rule.__name__, rule=rule, pointwise=True, keeps_vjp=True, routine=Routine(ufunc))


def accumulating(rule: Callable[..., Value]) -> Op:
    """A composite with a sum inside, which float16 could not hold, so that all of it computes in float32."""
    return composite(_widening(rule))
