"""What has to happen when the program runs, not while it is traced: output, exceptions, and host calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value, apply
from dy2static.ir.errors import Location, is_library_module
from dy2static.ir.types import Array, Type

from ..autograd.tape import EagerValue
from . import export
from .trace import current


@dataclass
class Call:
    """The call of a program that is under way. If `postponed` is a list, output waits there until it has succeeded."""

    objects: Sequence[Any]
    postponed: list[Callable[[], Any]] | None


running: ContextVar[Call] = ContextVar("running")


def on_host(action: Callable[[Any], Any], value: Any, results: Sequence[Type] = ()) -> Sequence[Value]:
    """Emit an op that makes `value` again, as it is at this point, and passes it to `action`."""
    trace = current()
    exporter = export.Exporter(trace, snapshot=True)
    recipe = exporter.recipe(value)
    trace.calls_host = True
    trace.effect_count += 1

    def callback(*arrays: Array) -> Any:
        return action(recipe([EagerValue(array) for array in arrays], running.get().objects, {})) or ()

    return apply(ops.host, *exporter.outputs, callback=callback, results=tuple(results))


def when_reached(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """`print`, logging and the like."""

    def act(given: Any) -> None:
        postponed = running.get().postponed
        if postponed is None:
            function(*given[0], **given[1])
        else:
            postponed.append(lambda: function(*given[0], **given[1]))

    on_host(act, (args, kwargs))


def origin(traceback: TracebackType | None) -> Location | None:
    found = None
    while traceback is not None:
        frame = traceback.tb_frame
        if not is_library_module(frame.f_globals.get("__name__")):
            found = Location(frame.f_code.co_filename, traceback.tb_lineno, frame.f_code.co_name)
        traceback = traceback.tb_next
    return found


def raise_when_reached(error: Exception) -> None:
    at = origin(error.__traceback__) or current().here()
    note = f"Raised in a converted function, at\n{at.describe()}" if at and "_reason" not in vars(error) else None

    def act(again: Exception) -> None:
        if note:
            again.add_note(note)
        raise again

    on_host(act, error)
