"""The stretches of a trace that a `try` or a `with` protects. A program has no handlers, so its caller must know."""

from __future__ import annotations

import contextlib
import dis
from collections.abc import Callable
from types import FunctionType

from dy2static.ir.program import Operation

from .trace import current


class protected:
    """`caught()` gives what the `except` clauses name. Without it, an error only runs some cleanup on its way out."""

    def __init__(self, caught: Callable[[], object] | None = None) -> None:
        trace = current()
        trace.handles_errors = True
        trace.protected.append(self)
        self.caught, self.at = caught, trace.here()
        self._trace, self._block, self._start = trace, trace.block, len(trace.block.ops)
        self._end: int | None = None

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        if self._trace.block is self._block:  # A generator may be finished in a branch that has yet to be appended.
            self._end = len(self._block.ops)

    @property
    def operations(self) -> list[Operation]:
        return self._block.ops[self._start : self._end]


def anything() -> type[BaseException]:
    return BaseException


def by_manager(manager: object) -> protected | None:
    """None for a generator's manager: its own `try` statements stay open while it is suspended."""
    if isinstance(manager, contextlib._GeneratorContextManager):
        return None
    return protected(anything if _looks_at_the_error(getattr(type(manager), "__exit__", None)) else None)


def _looks_at_the_error(method: object) -> bool:
    if not isinstance(method, FunctionType):
        return True
    code = method.__code__
    has_star = bool(code.co_flags & 0x04)  # CO_VARARGS
    names = set(code.co_varnames[min(code.co_argcount, 1) : code.co_argcount + code.co_kwonlyargcount + has_star])
    used = [each.argval for each in dis.get_instructions(code) if each.opcode in (*dis.haslocal, *dis.hasfree)]
    return any(not names.isdisjoint(each if isinstance(each, tuple) else [each]) for each in used)
