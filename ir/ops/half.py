"""float16 is a way to store numbers: every op computes in float32, and rounds its result once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..dispatch import Attributes, Op, Value, as_tuple
from ..types import FLOAT16, FLOAT32, TensorType
from .elementwise import barrier, cast, convert


def has_half(values: Sequence[Value]) -> bool:
    return any(isinstance(value.type, TensorType) and value.dtype == FLOAT16 for value in values)


def must_widen(op: Op, inputs: Sequence[Value], attributes: Attributes) -> bool:
    """Whether this primitive would compute on float16, rather than only move it."""
    if op in (convert, barrier) or not (has_half(inputs) or attributes.get("dtype") == FLOAT16):
        return False
    return op.computes or bool(attributes.get("accumulate"))


def in_float32(function: Callable[..., Any], *inputs: Value, **attributes: Any) -> list[Value]:
    """`function` on float32 in place of float16."""
    if attributes.get("dtype") == FLOAT16:
        attributes["dtype"] = FLOAT32
    results = as_tuple(function(*[cast(x, FLOAT32) if x.dtype == FLOAT16 else x for x in inputs], **attributes))
    return [cast(result, FLOAT16) if result.dtype == FLOAT32 else result for result in results]
