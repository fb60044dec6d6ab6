"""What happens on a path that raises: each handler around it is traced right there, innermost first.

If one lets the error end, the path jumps to the end of that statement. Otherwise the error leaves the program.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dy2static.ir.dispatch import apply, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.lib.jumps import jump
from dy2static.ir.program import Block

from ...core.precision import precision
from ...core.structures import same_members
from ..merging import snapshots
from ..merging.schemas import Schema
from ..objects.handlers import OPERATION_ERRORS, Handler
from ..objects.journal import Location, holds
from ..objects.values import SIGNALS, Caught, Unreachable
from ..trace import Trace
from . import effects

_MOST_JUMPS = 100  # To one statement. Each nests the rest of it one level deeper.


@dataclass
class Arrival:
    """One way to the end of a statement, with what it has written since the statement began."""

    handler: Handler
    blocks: list[Block]
    values: dict[Location, Any]
    snapshots: dict[Location, Schema]

    @classmethod
    def now(cls, trace: Trace, handler: Handler) -> Arrival:
        transactions = trace.journal.transactions
        inner = transactions[next(i for i, each in enumerate(transactions) if each is handler.transaction) :]
        written = [each for t in inner for each in t.before if trace.journal.birth(each.owner) < handler.start]
        values = {location: location.get() for location in written}
        described = {location: snapshots.of_location(location, handler.start) for location in values}
        return cls(handler, list(trace.block_stack), values, described)


def unwind(trace: Trace, error: BaseException, raises_itself: bool = False) -> None:
    """End the current block with `error`. With `raises_itself`, an op that follows will raise it if nothing has."""
    is_signal = isinstance(error, Caught) and error.is_signal
    may_restart, first = trace.can_restart and not is_signal, len(trace.block.ops)
    had_acted, outer = trace.has_observable_effects, (trace.handlers, trace.text_settings, trace.locations_polled)
    trace.locations_polled = None  # What a handler reads is no part of the condition that failed.
    logged = set(trace.journal.transactions[-1].before)
    args, attributes = error.args, dict(vars(error))
    try:
        last = _through_handlers(trace, error)
    except ConversionError:
        if not may_restart:
            raise
        last, error.args, error.__dict__ = error, args, attributes
    else:
        if last is None:
            return
        may_restart &= not any(each.op is jump for each in Block((), trace.block.ops[first:]).walk())
    finally:
        trace.handlers, trace.text_settings, trace.locations_polled = outer
    is_changed = error.args is not args or not same_members(vars(error), attributes)
    published = []
    if may_restart and not is_changed:  # Python itself will then run the handlers, and make the writes.
        del trace.block.ops[first:]
        trace.has_observable_effects, last = had_acted, error
        trace.rely_on_restart()
    elif trace.is_detached:
        _refuse_lost_cleanup(trace, [each for each in trace.journal.transactions[-1].before if each not in logged])
    else:
        published = trace.flush()
    if last is not error or is_changed or not raises_itself:
        effects.raise_when_reached(last, error, published)


def _through_handlers(trace: Trace, error: BaseException) -> BaseException | None:
    """The error that gets past them all."""
    while trace.handlers:
        *trace.handlers, handler = trace.handlers
        if handler.handle is None:
            _refuse_suspended(trace, handler, error)
            continue
        trace.text_settings = trace.text_settings[: handler.text_settings]
        for location in handler.assigned:
            trace.journal.log(location)
        try:
            with setting(grad_enabled, handler.grad_mode), setting(precision, handler.casting):
                handler.handle(error)
                _jump(trace, handler)
            return None
        except Unreachable:
            return None
        except SIGNALS:
            raise
        except BaseException as following:
            error = following
    return error


def _refuse_lost_cleanup(trace: Trace, written: Sequence[Location]) -> None:
    for location in filter(lambda each: trace.is_outside(each.owner), written):
        if not holds(
            location, next(each.before[location] for each in trace.journal.transactions if location in each.before)
        ):
            raise ConversionError(
                "This line may raise, and a `try` or `with` would then clean up, which an exported model cannot keep.",
                why="A call of a model that fails leaves its state and its arguments as they were.",
                fix="Test for the case with `if`, or clean up where the model is called.",
            )


def _jump(trace: Trace, handler: Handler) -> None:
    if handler.transaction is None:
        raise ConversionError(
            "This `__exit__` suppresses an error, which its code did not show.",
            fix="Use `try` and `except`.",
        )
    handler.transaction.is_certain = False
    if sum(each.op is jump for block in trace.block_stack for each in block.walk()) >= _MOST_JUMPS:
        raise ConversionError(
            f"More than {_MOST_JUMPS} operations may raise an error that one `try` or `with` handles.",
            fix="Put only the lines that may fail inside it.",
        )
    apply(jump, arrival=Arrival.now(trace, handler))


def may_catch(classes: Any, error: BaseException) -> bool:
    if not isinstance(error, Caught):
        return isinstance(error, classes)
    if isinstance(classes, tuple):
        return any(may_catch(each, error) for each in classes)
    return not (error.is_signal and issubclass(classes, OPERATION_ERRORS))


def _refuse_suspended(trace: Trace, handler: Handler, error: BaseException) -> None:
    if may_catch(handler.caught(), error) if handler.caught else not trace.is_detached:
        raise ConversionError(
            "This line may raise an error that a `try` or `with` around a `yield`, or an `except*`, would meet.",
            why="A generator cannot be resumed once for each way in which the program may go.",
            fix="Move the `try` out of the generator.",
        )
