"""Noting the stretches of a trace that a `try` or a `with` protects."""

from __future__ import annotations

import contextlib
import dis
import inspect
from collections.abc import Callable
from types import FunctionType

from ..trace import Protected, current


def protected(caught: Callable[[], object] | None = None) -> Protected:
    trace = current()
    trace.handles_errors = True
    trace.protected.append(Protected(caught, trace.here(), trace.block, len(trace.block.ops)))
    return trace.protected[-1]


def anything() -> type[BaseException]:
    return BaseException


def by_manager(manager: object) -> Protected | None:
    """None for a generator's manager: its own `try` statements stay open while it is suspended."""
    if isinstance(manager, contextlib._GeneratorContextManager):
        return None
    return protected(anything if _looks_at_the_error(getattr(type(manager), "__exit__", None)) else None)


def _looks_at_the_error(method: object) -> bool:
    if not isinstance(method, FunctionType):
        return True
    code = method.__code__
    has_star = bool(code.co_flags & inspect.CO_VARARGS)
    names = set(code.co_varnames[min(code.co_argcount, 1) : code.co_argcount + code.co_kwonlyargcount + has_star])
    used = [each.argval for each in dis.get_instructions(code) if each.opcode in (*dis.haslocal, *dis.hasfree)]
    return any(not names.isdisjoint(each if isinstance(each, tuple) else [each]) for each in used)
