"""What has to happen when the program runs, not while it is traced: output, exceptions, and host calls."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FunctionType, TracebackType
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value, apply
from dy2static.ir.errors import ConversionError, Span, is_library_module
from dy2static.ir.types import Array, Type

from ..autograd import cuts
from ..autograd.values import EagerValue
from . import copies, recipes
from .trace import Trace, current


@dataclass
class Call:
    """The call of a program that is under way. If `postponed` is a list, output waits there until it has succeeded."""

    objects: Sequence[Any]
    postponed: list[Callable[[], Any]] | None
    has_acted: bool = False  # Whether it has done anything that must not happen twice.
    streams: list[Any] = field(default_factory=list)  # The random generators that it has made.
    locks: list[Any] = field(default_factory=list)  # To be released when it ends.
    undo: dict[int, Callable[[], Any]] = field(default_factory=dict)  # What puts back those that it has drawn from.
    # If a gradient may follow, what each host call returned. A run that repeats this one takes them as its `earlier`.
    answers: dict[object, list[Any]] | None = None
    earlier: dict[object, Iterator[Any]] = field(default_factory=dict)

    def repeated(self) -> Call:
        return Call(
            self.objects, None, answers={}, earlier={key: iter(each) for key, each in (self.answers or {}).items()}
        )


running: ContextVar[Call] = ContextVar("running")


class DetachedTrace(Trace):
    """A trace whose program will run without the user's objects, so that its effects must be data."""

    def record_output(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        raise NotImplementedError

    def record_error(self, error: BaseException, at: Span | None) -> None:
        raise NotImplementedError


def now_or_on_success(action: Callable[[], Any]) -> None:
    """Write output from a running program, unless the call may yet be made again eagerly."""
    call = running.get(None)
    if call is None or call.postponed is None:
        action()
        if call is not None:
            call.has_acted = True
    else:
        call.postponed.append(action)


def on_host(
    action: Callable[[Any], Any],
    value: Any,
    results: Sequence[Type] = (),
    can_repeat: bool = False,
    what: str = "a call to Python",
    fix: str = "Compute it with array or tensor functions, or detach what it is given.",
) -> Sequence[Value]:
    """Emit an op that makes `value` again, as it is at this point, and passes it to `action`.

    With `can_repeat`, no one could tell if the whole call were made a second time.
    `what` and `fix` are for the error if `value_and_grad` needs the derivative of the results.
    """
    trace = current()
    if isinstance(trace, DetachedTrace):
        raise ConversionError(
            "This line calls Python while the program runs, which an exported model cannot do.",
            fix="Compute it with tensor functions, or move it out of the model.",
        )
    exporter = recipes.Exporter(trace, snapshot=True)
    recipe = exporter.recipe(value)
    trace.calls_host = True
    trace.has_lasting_effects |= not can_repeat
    trace.effect_count += 1

    site = object()

    def callback(*arrays: Array) -> Any:
        call = running.get()
        call.has_acted |= not can_repeat
        found = next(call.earlier[site], None) if site in call.earlier else None
        if found is None:
            found = action(recipe([EagerValue(array) for array in arrays], call.objects, {})) or ()
        if results and call.answers is not None:
            call.answers.setdefault(site, []).append([array.copy() for array in found])
        return found

    found = apply(ops.host, *exporter.outputs, callback=callback, results=tuple(results))
    return cuts.without_derivative(found, exporter.tracked, what, fix)


def _caller() -> Callable[..., Any]:
    """`lambda function, args, kwargs: function(*args, **kwargs)`, as if it were written at the user's line."""
    frame = sys._getframe()
    while is_library_module(frame.f_globals.get("__name__")) and frame.f_back:
        frame = frame.f_back
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    place = frame.f_code
    code = code.replace(co_filename=place.co_filename, co_name=place.co_name, co_firstlineno=frame.f_lineno)
    return FunctionType(code, frame.f_globals)


def when_reached(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """`print`, logging and the like."""
    if kwargs.get("exc_info") or kwargs.get("stack_info"):
        raise ConversionError("Logging a traceback cannot be traced.", fix="Log the exception's message instead.")
    trace, call = current(), _caller()
    if isinstance(trace, DetachedTrace):
        trace.effect_count += 1
        return trace.record_output(function, args, kwargs)

    def act(given: Any) -> None:
        now_or_on_success(lambda: call(*given))

    if function is print and sys.stdout is not trace.stdout:
        kwargs = {"file": sys.stdout, **kwargs}
    on_host(act, (function, copies.as_shown(args), kwargs))


def origin(traceback: TracebackType | None) -> Span | None:
    """The innermost line that is neither ours nor the standard library's."""
    found = None
    while traceback is not None:
        frame = traceback.tb_frame
        if not is_library_module(frame.f_globals.get("__name__")) and not is_standard(frame.f_code.co_filename):
            found = Span(frame.f_code.co_filename, traceback.tb_lineno, frame.f_code.co_name)
        traceback = traceback.tb_next
    return found


def is_standard(filename: str) -> bool:
    return filename.startswith(("<frozen ", os.path.dirname(os.__file__))) and "-packages" not in filename


def raise_when_reached(error: BaseException) -> None:
    at = origin(error.__traceback__) or current().here()
    if isinstance(trace := current(), DetachedTrace):
        trace.effect_count += 1
        return trace.record_error(error, at)
    note = f"Raised in a converted function, at\n{at.describe()}" if at and "_reason" not in vars(error) else None

    def act(given: Any) -> None:
        again, again.__cause__ = given
        if note:
            again.add_note(note)
        raise again

    on_host(act, (error, error.__cause__), can_repeat=True)
