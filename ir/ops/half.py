"""A dtype such as float16 only stores numbers: every op computes in a wider one, and rounds its result once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..dispatch import Attributes, Op, Value, as_tuple
from ..types import WIDENED, TensorType, compute_dtype
from .elementwise import barrier, cast, convert


def has_half(values: Sequence[Value]) -> bool:
    return any(isinstance(value.type, TensorType) and value.dtype in WIDENED for value in values)


def must_widen(op: Op, inputs: Sequence[Value], attributes: Attributes) -> bool:
    """Whether this primitive would compute on float16, rather than only move it."""
    if op in (convert, barrier) or not (has_half(inputs) or attributes.get("dtype") in WIDENED):
        return False
    return op.computes or bool(attributes.get("accumulate"))


def in_float32(function: Callable[..., Any], *inputs: Value, **attributes: Any) -> list[Value]:
    """`function` on the compute dtype in place of the narrow one."""
    narrow = next(dtype for dtype in (attributes.get("dtype"), *(x.dtype for x in inputs)) if dtype in WIDENED)
    if attributes.get("dtype") in WIDENED:
        attributes["dtype"] = WIDENED[narrow]
    results = as_tuple(function(*[cast(x, compute_dtype(x.dtype)) for x in inputs], **attributes))
    return [cast(result, narrow) if result.dtype == WIDENED[narrow] else result for result in results]
