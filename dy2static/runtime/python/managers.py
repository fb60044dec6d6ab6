"""`with`."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from dy2static import transformers
from dy2static.ir.errors import ConversionError, is_library_module

from ...core.stand_ins import Opaque
from ..control import branches, exceptions
from ..control.conditions import decided, truth
from ..evaluation import call, usable
from ..objects.callees import is_left_alone
from ..objects.handlers import Handler
from ..objects.journal import Attribute, Location, variables
from ..objects.values import SIGNALS, Caught, Deferred
from ..trace import current
from . import accesses


def _method(manager: Any, name: str) -> Callable[..., Any]:
    if not hasattr(type(usable(manager)), "__enter__"):
        if isinstance(manager, Opaque):
            raise manager.refusal()
        raise TypeError(f"'{type(manager).__name__}' object does not support the context manager protocol")
    return call(accesses.get_attribute(manager, name))


def _is_ours(manager: object) -> bool:
    """Those only set how the body is traced."""
    return is_library_module(type(manager).__module__)


def with_statement(manager: Any, body: Callable[[Any], None], cells: FunctionType) -> None:
    if _is_ours(manager):
        with context(manager) as entered:
            return body(entered)
    assigned = variables(cells)
    if isinstance(manager, contextlib._GeneratorContextManager) and _run_inlined(manager, body, assigned):
        return
    entered, leave = _method(manager, "__enter__")(), _method(manager, "__exit__")

    def handle(error: BaseException) -> None:
        shown = exceptions.caught(error) if isinstance(error, Caught) else error
        kind = Deferred(type, [shown], type) if isinstance(shown, Deferred) else type(error)

        def reraise() -> None:
            raise error

        branches.if_expression(truth(leave(kind, shown, error.__traceback__)), branches.nothing, reraise)

    handler = Handler(exceptions.as_handling(handle), _may_suppress(type(manager).__exit__), assigned)
    exceptions.protected(functools.partial(body, entered), handler, lambda: leave(None, None, None))


def _may_suppress(method: object) -> bool:
    if not isinstance(method, FunctionType):
        return False
    pairs = itertools.pairwise(dis.get_instructions(method))
    returned = [step if step.opname == "RETURN_CONST" else before for before, step in pairs if "RETURN" in step.opname]
    return not all("CONST" in step.opname and not step.argval for step in returned)


def _run_inlined(manager: Any, body: Callable[[Any], None], assigned: Sequence[Location]) -> bool:
    """`contextlib.contextmanager` means the generator's code, with the body in place of its `yield`."""
    trace = current()
    function, args, kwargs = (Attribute(manager, name).get() for name in ("func", "args", "kwds"))
    is_plain = isinstance(function, FunctionType) and not is_left_alone(function) and not trace.is_outside(manager)
    if not is_plain or (converted := transformers.convert_inlining(function)) is None:
        return False
    count = 0

    def at_yield(value: object = None) -> None:
        nonlocal count
        count += 1
        for location in assigned:
            trace.journal.log(location)
        body(value)

    converted.bind(function, sys.modules["dy2static.runtime"])(*args, **kwargs, **{transformers.YIELD: at_yield})
    if count != 1:
        raise ConversionError(f"The context manager `{function.__name__}` does not yield exactly once.")
    return True


class context:
    """For a `with` that has stayed Python's: its `__enter__` and `__exit__` are converted."""

    def __init__(self, manager: Any) -> None:
        self.manager, self.stack = manager, contextlib.ExitStack()

    def __enter__(self) -> Any:
        entered = _method(self.manager, "__enter__")()
        if not _is_ours(self.manager):
            self.stack.enter_context(exceptions.suspended(exceptions.anything))
        return entered

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        self.stack.close()
        if isinstance(error, SIGNALS) and not _is_ours(self.manager):
            return False
        return decided(_method(self.manager, "__exit__")(kind, error, traceback))
