"""Calling our tensor functions on boxes that stand for arrays, without an error that eager mode would not raise."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from dy2static.ir.errors import ConversionError

from ..core.box import is_stand_in
from ..core.number import unknown_value_error
from ..core.structures import SEQUENCES, flattened
from ..runtime.python.native_calls import call_library

P = ParamSpec("P")
T = TypeVar("T")

_ABOUT_TYPES = (TypeError, AttributeError, ValueError)


def _example(given: Any) -> Any:
    """`given`, with a real array or scalar of ones for each stand-in."""
    if type(given) in SEQUENCES:
        return type(given)(map(_example, given))
    if not is_stand_in(given):
        return given
    ones = np.ones([size if isinstance(size, int) else 1 for size in given.shape], given.dtype)
    return ones[()] if given._is_scalar else ones


def _is_genuine(error: Exception, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether real arrays, of the same types, meet the very same error."""
    try:
        function(*_example(args), **{key: _example(value) for key, value in kwargs.items()})
    except (*_ABOUT_TYPES, ConversionError) as again:
        return type(again) is type(error) and again.args == error.args
    return False


def taking_stand_ins(function: Callable[P, T]) -> Callable[P, T]:
    """An error in a branch is compiled as a `raise`, so one that only a stand-in causes has to be a refusal."""

    def _checked(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except ConversionError:
            raise
        except _ABOUT_TYPES as error:
            has_stand_ins = any(map(is_stand_in, flattened([args, *kwargs.values()])))
            if not has_stand_ins or _is_genuine(error, function, args, kwargs):
                raise
            raise unknown_value_error(f"`{function.__name__}` needs the elements of an array") from error

    return functools.partial(call_library, _checked)
