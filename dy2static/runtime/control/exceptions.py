"""`try` and `with`. The paths that raise are in unwinding.py; here they meet the one that does not."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

from dy2static.ir.errors import ConversionError
from dy2static.ir.lib.jumps import jump, lower_jumps
from dy2static.ir.program import Block, Operation, Var
from dy2static.ir.types import FLAG

from ...core.eager import cuts
from ...core.number import Condition, Number
from ..merging import flattening, schemas, snapshots
from ..objects.handlers import Handler
from ..objects.journal import Location, variables
from ..objects.values import SIGNALS, Caught, Deferred, Unreachable
from ..trace import Trace, current
from . import branches, effects
from .unwinding import Arrival, may_catch, unwind

Thunk = Callable[[], object]

_CLOSED = Block()


def try_statement(
    body: Thunk, clauses: Callable[[BaseException], None], orelse: Thunk | None, cells: FunctionType
) -> None:
    """`clauses` raises the error again unless one of them takes it."""
    protected(body, Handler(as_handling(clauses), True, variables(cells)), orelse or branches.nothing)


def finally_statement(body: Thunk, cleanup: Thunk, cells: FunctionType) -> None:
    def clean_up(error: BaseException) -> None:
        cleanup()
        raise error

    protected(body, Handler(as_handling(clean_up), False, variables(cells)), cleanup)


def as_handling(handle: Callable[[BaseException], None]) -> Callable[[BaseException], None]:
    """So that a bare `raise`, and `sys.exc_info`, find the error."""

    def handling(error: BaseException) -> None:
        try:
            raise error
        except BaseException:
            handle(error)

    return handling


def protected(body: Thunk, handler: Handler, orelse: Thunk) -> None:
    trace = current()

    def run() -> None:
        for location in handler.assigned:
            trace.journal.log(location)
        try:
            with trace.handling(handler):
                body()
        except SIGNALS:
            raise
        except BaseException as error:  # Every path that gets this far raises it.
            assert handler.handle is not None
            handler.handle(error)
        else:
            orelse()

    _joining_jumps(trace, handler, run) if handler.catches else run()


def _jumps_to(handler: Handler, block: Block) -> list[Operation]:
    return [each for each in block.walk_executed() if each.op is jump and each.attributes["arrival"].handler is handler]


def _joining_jumps(trace: Trace, handler: Handler, run: Thunk) -> None:
    block, normal = trace.new_block(), None
    escaping: BaseException | None = None
    with trace.inside(block), trace.journal.tentatively(handler.start) as transaction:
        handler.transaction, transaction.is_certain = transaction, True
        try:
            run()
        except Unreachable as signal:
            escaping = signal
        except SIGNALS:
            raise
        except BaseException as error:
            escaping = error
        if (jumps := _jumps_to(handler, block)) and escaping is None:
            normal = Arrival.now(trace, handler)
        elif jumps and escaping and not isinstance(escaping, Unreachable):
            unwind(trace, escaping)
    if jumps:
        return _join(trace, block, jumps, normal)
    for operation in block.ops:
        trace.append(operation)
    trace.journal.redo(transaction)
    if escaping is not None:
        raise escaping


def _defined_after(block: Block, target: Operation) -> list[Var] | None:
    """In the block, and in those between it and the op. None if the op is not in it."""
    for position, operation in enumerate(block.ops):
        inner = (_defined_after(nested, target) for nested in operation.executed_blocks)
        if (
            found := [] if operation is target else next((each for each in inner if each is not None), None)
        ) is not None:
            return found + [var for each in block.ops[position:] for var in each.results]
    return None


@contextlib.contextmanager
def _resumed(trace: Trace, arrival: Arrival, later: Sequence[Var], tail: Block) -> Iterator[None]:
    """Go back to where a path arrives from. What is defined `later` must not be found in any cache."""
    with contextlib.ExitStack() as stack:
        for var in later:
            stack.callback(setattr, var, "scope", var.scope)
            var.scope = _CLOSED
        for block in (*arrival.blocks, tail):
            stack.enter_context(trace.inside(block))
        stack.enter_context(trace.journal.tentatively(arrival.handler.start))
        for location, value in arrival.values.items():
            trace.journal.log(location)
            location.set(value)
        yield


def _join(trace: Trace, block: Block, jumps: Sequence[Operation], normal: Arrival | None) -> None:
    arrivals: list[Arrival] = [each.attributes["arrival"] for each in jumps] + ([normal] if normal else [])
    tails = [trace.new_block() for _ in arrivals]
    ways = list(zip(arrivals, [*(_defined_after(block, each) or [] for each in jumps), []], tails, strict=False))
    locations = list(dict.fromkeys(location for each in arrivals for location in each.values))
    for arrival, later, tail in ways:
        with _resumed(trace, arrival, later, tail), trace.unchecked():
            missing = (location for location in locations if location not in arrival.snapshots)
            arrival.snapshots |= {each: snapshots.of_location(each, arrival.handler.start) for each in missing}

    def joined(location: Location) -> schemas.Schema:
        return functools.reduce(
            functools.partial(branches.joined, location), (each.snapshots[location] for each in arrivals)
        )

    merged = {location: joined(location) for location in locations}
    for arrival, later, tail in ways:
        with _resumed(trace, arrival, later, tail), trace.unchecked():
            trace.finish(
                [leaf for at, each in merged.items() for leaf in flattening.flatten(arrival.snapshots[at], each)]
            )
    if normal:
        block.ops, block.yields = block.ops + tails[-1].ops, tails[-1].yields
    state = [leaf for schema in merged.values() for leaf in schemas.leaf_types(schema)]
    lower_jumps(block, dict(zip(jumps, tails, strict=False)), state, normal is not None)
    for operation in block.ops:
        trace.append(operation)
    results = iter(block.yields)
    for location, schema in merged.items():
        branches.restore(trace, location, schema, results)


def catches(error: BaseException, classes: Any) -> Condition:
    """Whether an `except` clause takes the error."""
    if not isinstance(error, Caught) or not may_catch(classes, error):
        return may_catch(classes, error)
    return classes is BaseException or is_instance(error.error, classes)


def is_instance(value: Any, classes: Any, test: Callable[[Any, Any], bool] = isinstance) -> Number:
    (answer,) = effects.on_host(
        lambda given: [test(*given)], (value, classes), [FLAG], can_repeat=True, may_raise=False
    )
    return Number(answer)


def caught(error: BaseException) -> BaseException | Deferred:
    """What `except ... as` binds."""
    if isinstance(error, Caught):
        return error.error
    if "_is_reworded" in vars(error) and current().can_restart and not cuts.is_marking():
        raise ConversionError("Only the library has this error's own words.")  # So the call is made again.
    has_own_words = any(front.reruns_on_error and front.is_used for front in current().fronts.values())
    if "_is_reworded" in vars(error) or ("_reason" in vars(error) and has_own_words):
        # Our wording may be shown, but nothing may be decided by it.
        error.args = tuple(Deferred(str, [each]) if isinstance(each, str) else each for each in error.args)
    return error


def throwable(value: object) -> object:
    """The operand of a `raise`."""
    return Caught(value, False) if isinstance(value, Deferred) and value.kind is BaseException else value


def suspended(caught: Callable[[], object] | None = None) -> contextlib.AbstractContextManager[None]:
    """Around the body of a statement that has stayed Python's."""
    return current().handling(Handler(None, caught is not None, caught=caught))


def anything() -> type[BaseException]:
    return BaseException
