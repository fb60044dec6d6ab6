"""Defining an op by a rule that spells it in simpler ops."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..dispatch import Op, Value
from ..ops import half


def composite(rule: Callable[..., Any]) -> Op:
    """Make an op of a function on values. Its positional parameters are operands; keywords are attributes."""
    return Op(rule.__name__, rule=rule)


def accumulating(rule: Callable[..., Value]) -> Op:
    """A composite with a sum inside, which float16 could not hold, so that all of it computes in float32."""

    @functools.wraps(rule)
    def widening(*inputs: Value, **attributes: Any) -> Value:
        return (
            half.in_float32(rule, *inputs, **attributes)[0]
            if half.has_half(inputs[:1])
            else rule(*inputs, **attributes)
        )

    return composite(widening)
