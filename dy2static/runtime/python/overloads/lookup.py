"""Finding what runs in place of a function that needs to know about the trace."""

from __future__ import annotations

import decimal
import functools
import logging
import sys
import warnings
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from ...control import branches, iteration
from ...evaluation import usable
from ...merging import widening
from ...objects.opacity import CLOSED_PACKAGES, home_of
from ...objects.prelude import is_same_object
from ...objects.purity import package_of
from ...objects.values import Choice
from ...trace import current
from .. import context_variables, opaque_objects, queries
from ..native_calls import ACCESSORS, call_native
from ..printing import when_reached
from .objects import dispatch
from .operator_module import accessor
from .table import COERCIONS, TABLE

_ROUTINES = (FunctionType, MethodType, BuiltinFunctionType)
_LOGGING = ("debug", "info", "warning", "error", "critical", "log")
_PRINT = print  # The real one, whatever is patched later.
_DISPATCHER = getattr(functools.singledispatch(len), "__code__", None)


def overload_of(callee: Any) -> Callable[..., Any] | None:
    owner, name = (
        getattr(callee, part, None) if isinstance(callee, _ROUTINES) else None for part in ("__self__", "__name__")
    )
    is_logger = isinstance(owner, (logging.Logger, logging.LoggerAdapter)) or (name and package_of(callee) == "logging")
    is_stream = name in ("write", "flush") and (owner is sys.stdout or owner is sys.stderr)
    if (is_logger and name in _LOGGING) or is_stream or callee is warnings.warn or callee is _PRINT:
        return functools.partial(when_reached, callee)
    if is_logger and name in ("getLogger", "isEnabledFor", "getEffectiveLevel"):
        return functools.partial(queries.ask, callee)
    if callee is decimal.Decimal or isinstance(owner, decimal.Decimal):
        queries.guard_decimal_context()
    if isinstance(callee, functools._lru_cache_wrapper):
        return functools.partial(queries.call_cached, callee)
    if isinstance(callee, FunctionType) and callee.__code__ is _DISPATCHER:
        return functools.partial(_decided, functools.partial(dispatch, callee))
    if name is not None and (method := context_variables.method_of(callee)) is not None:
        return method
    if isinstance(callee, ACCESSORS):
        return accessor(callee)
    if callee is is_same_object:  # It need not branch on a number's kind.
        return TABLE[id(callee)]
    if (overload := TABLE.get(id(callee))) is not None:
        makes_cursor = any(callee is each for each in (iter, zip, enumerate, reversed))
        decided = functools.partial(_over_sequences if makes_cursor else _decided, overload)
        if (coercion := COERCIONS.get(id(callee))) is None:
            return decided
        return lambda *args, **kwargs: decided(*map(coercion, args), **{key: coercion(kwargs[key]) for key in kwargs})
    for front in current().fronts.values():
        if (overload := front.overload(callee)) is not None:
            return overload
    if isinstance(callee, FunctionType) and home_of(callee) in CLOSED_PACKAGES:
        return functools.partial(opaque_objects.call_method, callee)
    if name is not None and package_of(callee) in ("numpy", "re", "scipy"):
        return functools.partial(call_native, callee)
    return None


def _over_sequences(overload: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Two cursors do not merge, so one cursor chooses between the sequences at each step."""
    choices = [argument for argument in args if isinstance(usable(argument), Choice)]
    return overload(*args, **kwargs) if all(map(iteration.indexable, choices)) else _decided(overload, *args, **kwargs)


def _decided(overload: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(usable(argument), Choice) for argument in args):
        return branches.decide(lambda *chosen: _decided(overload, *chosen, **kwargs), *args)
    for name, argument in kwargs.items():
        if widening.is_number(argument):
            return branches.decide(
                lambda chosen, name=name: _decided(overload, *args, **kwargs | {name: chosen}), argument
            )
    return overload(*args, **kwargs)
