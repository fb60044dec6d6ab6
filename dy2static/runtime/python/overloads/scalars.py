"""Numbers and text."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from dy2static.ir import ops
from dy2static.ir.types import FLOAT64, INT64, DType

from ....core.box import Box
from ....core.indexing import as_size
from ....core.number import Number, number_value
from ...control.conditions import truth
from ...evaluation import special_method
from ...merging import widening
from ...objects.values import Deferred
from .. import operators, untransformed
from .table import overload


def _number(value: Any, dtype: DType) -> Any:
    return value._item_for(dtype) if isinstance(value, Box) else value


@overload(bool)
def _bool(value: Any = False) -> Any:
    return truth(value)


@overload(float, coercion=widening.for_float)
def _float(*args: Any) -> Any:
    if len(args) == 1 and (method := special_method(args[0], "__float__")) is not None:
        return method()
    value = _number(args[0], FLOAT64) if len(args) == 1 else None
    return Number(number_value(value, FLOAT64)) if isinstance(value, Number) else float(*args)


def as_float(value: Any) -> Any:
    """An argument of a function of `math`, which unlike `float` takes no text."""
    if isinstance(value, (str, bytes)):
        raise TypeError(f"must be real number, not {type(value).__name__}")
    return _float(value)


@overload(int, abs, round, math.floor, math.ceil, math.trunc, operator.index)
def _numeric(original: Any, *args: Any, **kwargs: Any) -> Any:
    args += tuple(kwargs.values())  # Only the last parameter is ever named: `ndigits`, or `base`.
    if args and (method := special_method(args[0], f"__{original.__name__}__")) is not None:
        return method(*args[1:])
    is_own = original is abs or (original is round and args and isinstance(args[0], Box))
    value = args and (args[0] if is_own else _number(args[0], INT64))
    if not isinstance(value, Number):
        untransformed.expose_operands(args)
        return original(*args)
    if original is round and len(args) > 1 and args[1] is not None:
        return Deferred(round, [value, args[1]], value.kind)
    if original is operator.index:
        return Number(ops.as_index(as_size(value)))
    return math.trunc(value) if original is int else original(value)


@overload(str, repr, ascii, format)
def _text(original: Callable[..., str], *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs) if kwargs else operators.as_text(original, *args)
