"""`print`, logging and warnings, which happen when the program reaches them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType
from typing import Any

from dy2static.ir.errors import ConversionError, is_library_module

from ..control.effects import DetachedTrace, on_host
from ..control.writes import changed_locations
from ..objects.journal import Entry
from ..trace import current
from . import copies

# While it holds a list, what would be called is only noted there.
withheld: ContextVar[list[object] | None] = ContextVar("withheld", default=None)


def _caller() -> Callable[..., Any]:
    """`lambda function, args, kwargs: function(*args, **kwargs)`, as if it were written at the user's line."""
    frame = sys._getframe()
    while is_library_module(frame.f_globals.get("__name__")) and frame.f_back:
        frame = frame.f_back
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    users = frame.f_code
    code = code.replace(co_filename=users.co_filename, co_name=users.co_name, co_firstlineno=frame.f_lineno)
    return FunctionType(code, frame.f_globals)


def when_reached(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """`print`, logging and the like."""
    if kwargs.get("exc_info") or kwargs.get("stack_info"):
        raise ConversionError("Logging a traceback cannot be traced.", fix="Log the exception's message instead.")
    if (noted := withheld.get()) is not None:
        return noted.append(function)
    trace, call = current(), _caller()
    if isinstance(trace, DetachedTrace):
        trace.effect_count += 1
        if function is print:
            kwargs = {"file": Entry(vars(sys), "stdout").get(), **kwargs}
        return trace.record_output(function, args, kwargs)

    def act(given: Any) -> None:
        call(*given)

    is_redirected = any(isinstance(each, Entry) and each.owner is vars(sys) for each in changed_locations(trace))
    on_host(act, (function, copies.as_shown(args), kwargs), is_output=not is_redirected)
