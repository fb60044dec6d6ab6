"""`while` and `for`. A loop runs in Python until a tensor decides it, or until unrolling it grows too long."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, GeneratorType
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Operation
from dy2static.ir.types import BOOL

from ...core.number import LIMITS, Condition, Number, number_value
from ...core.speculation import ROLL_EARLY, ROLL_LOOPS, ROLL_PLAIN_LOOPS, Retrace, StaleAlias
from ..objects.callees import trail_of
from ..objects.decisions import LoopRun
from ..objects.journal import Attribute, Location, variables
from ..objects.values import MISSING, Choice, LazyIterator, Poison
from ..trace import current
from . import branches, iteration
from .conditions import truth
from .iteration import drain, iterate
from .rolling import Rolling
from .safepoints import after_waiting, safepoint

UNROLL_LIMIT = 100  # Copies of a loop's body, counting those that enclosing loops make.
_NUMBERS_LIMIT = 8  # The same, in code on traced numbers alone, whose checks take many ops.
# The steps that a loop without ops may take in the tracer: as a rule, and once rolling has been blamed for a refusal.
PLAIN_LIMIT, PLAIN_LIMIT_IF_NEEDED = 2_000, 50_000
_LARGE_STEP = 1000  # Ops. Even one more copy of such a step is too many, or a nest of short loops would multiply them.
_PLAIN_TRIAL = 128  # After so many iterations, an integer that outgrows 64 bits has most likely done so.

Thunk = Callable[[], Any]


def while_statement(test: Thunk, body: Thunk, cells: FunctionType, stop: Thunk = branches.nothing) -> None:
    _Loop(test, body, variables(cells), stop, body.__code__).run()


def for_statement(
    iterable: Any, body: Callable[[Any], None], cells: FunctionType, stop: Thunk = branches.nothing
) -> None:
    for_each(iterable, body, variables(cells), stop, body.__code__)


def for_each(
    iterable: Any, body: Callable[[Any], Any], assigned: Sequence[Location], stop: Thunk, site: CodeType | None
) -> None:
    if isinstance(iterable, Choice):
        branches.decide(lambda chosen: for_each(chosen, body, assigned, stop, site), iterable)
        return
    items = iteration.iterate(iterable)
    if isinstance(items, Clause) and items.is_untouched:
        items.each(body, assigned, stop)
    elif isinstance(items, iteration.Cursor):
        if (loop := _Loop(items.has_more, lambda: body(items.take()), assigned, stop, site, items)).run():
            branches.if_expression(not items.parts or truth(stop()), branches.nothing, items.finish)
        else:
            _unroll(items, body, assigned, stop, loop.noted)
    else:
        _unroll(items, body, assigned, stop, current().decisions.loop_run(site))


def _unroll(
    items: Iterator[Any], body: Callable[[Any], Any], assigned: Sequence[Location], stop: Thunk, noted: LoopRun
) -> None:
    """Trace every item that Python gives. Once a tensor may have ended the loop, each goes under a condition."""
    trace, overran = current(), False
    while (stopped := truth(stop())) is not True:
        trace.count_step()
        overran, effects_before = stopped is not False, trace.effect_count
        item = iteration.advance(items, MISSING)
        if overran and trace.effect_count != effects_before:
            raise _overrun_error()
        if item is MISSING:
            break
        noted.unrolled += 1
        if overran:
            branches.branch(stopped.value, branches.nothing, functools.partial(body, item), assigned)
        else:
            body(item)
    for each in iteration.sources(items) if overran else ():
        trace.aliases.poison(each, Poison(_overrun_error()))


def _overrun_error() -> ConversionError:
    return ConversionError(
        "This iterator is advanced after a `break` or `return` that depends on a tensor.",
        why="Tracing runs it to its end, and cannot take back its side effects or its position.",
        fix="Collect its items in a list first.",
    )


class _Loop:
    def __init__(
        self,
        test: Thunk,
        body: Thunk,
        assigned: Sequence[Location],
        stop: Thunk,
        site: CodeType | None,
        cursor: iteration.Cursor | None = None,
    ) -> None:
        self.test, self.body, self.assigned, self.stop, self.site = test, body, assigned, stop, site
        self.cursor, self.trace, self.noted = cursor, current(), current().decisions.loop_run(site)
        self.may_roll = self.trace.policy.allows(ROLL_LOOPS)

    def _goes_on(self) -> Any:
        return branches.if_expression(truth(self.stop()), lambda: False, self.test)

    def run(self) -> bool:
        """False if the rest of a cursor is left for `_unroll`."""
        trace, outer_steps, traced_steps = self.trace, self.trace.unrolled_steps, 0
        first_step, iterations, step_ops = trace.step_count, 0, 0
        try:
            while (stopped := truth(self.stop())) is not True:
                remaining = self.cursor.remaining() if self.cursor else None
                if stopped is not False and self.cursor and remaining is not None:
                    return remaining > 1 and self._try_rolling(self._goes_on)
                condition = self._goes_on()
                if isinstance(condition, Number):
                    self._roll(condition.value)
                    self.noted.is_rolled = True
                if isinstance(condition, Number) or not condition:
                    break
                # Inside a traced loop, one that was rolled before is not unrolled first all over again.
                known = self.site in trace.rolled_loops and trace.is_conditional
                early = _NUMBERS_LIMIT if trace.is_on_numbers else trace.heuristics.early_roll_limit
                limit = (trace.policy.allows(ROLL_EARLY) and early) or UNROLL_LIMIT
                copies = outer_steps * (traced_steps + (remaining or 0))
                is_large = limit < UNROLL_LIMIT and step_ops > _LARGE_STEP and bool(remaining)
                is_long = traced_steps and (copies > limit or is_large)
                if not traced_steps and self._is_slow(trace.step_count - first_step, iterations, remaining):
                    if self._try_rolling(lambda: True, is_long=True, is_plain=True):
                        trace.guards.speculates(ROLL_PLAIN_LOOPS)
                        break
                elif (is_long or (known and not iterations)) and (remaining != 1 or is_large):
                    may_roll = self.may_roll
                    if self._try_rolling(lambda: True, is_long=True):
                        if limit < UNROLL_LIMIT:
                            trace.guards.speculates(ROLL_EARLY)
                        break
                    # After an iteration or two, its types may have settled.
                    self.may_roll = may_roll and (not is_long or (limit < UNROLL_LIMIT and traced_steps < 3))
                iterations += 1
                self.noted.unrolled += 1
                trace.count_step()
                trace.unrolled_steps = outer_steps * (
                    1 if remaining is None or traced_steps + remaining > limit else traced_steps + remaining
                )
                op_count = trace.op_count
                self.body()
                step_ops = trace.op_count - op_count
                traced_steps += step_ops > 0
        finally:
            trace.unrolled_steps = outer_steps
        return True

    def _is_slow(self, steps: int, iterations: int, remaining: int | None) -> bool:
        """Whether running all of it in the tracer would take too long, to judge by the steps so far."""
        if iterations < _PLAIN_TRIAL and steps * 2 < PLAIN_LIMIT:
            return False
        limit = PLAIN_LIMIT if self.trace.policy.allows(ROLL_PLAIN_LOOPS) else PLAIN_LIMIT_IF_NEEDED
        return steps + steps // iterations * (remaining or 0) > limit

    def _try_rolling(self, condition: Thunk, is_long: bool = False, is_plain: bool = False) -> bool:
        self.may_roll = self.may_roll and (self.cursor is None or self.cursor.can_roll())
        if not self.may_roll:
            return False
        trace = self.trace
        try:
            with trace.journal.tentatively() as transaction, trace.inside(trace.new_block()) as block:
                for location in self.assigned:
                    trace.journal.log(location)
                self._roll(number_value(condition(), BOOL), by_choice=True)
                if is_plain and trace.calls_host and any(map(_may_outgrow, block.walk())):
                    raise ConversionError("Its integers may outgrow 64 bits, after the call has had effects.")
        except ConversionError as error:
            if isinstance(error, StaleAlias) and error.blames[0] in trace.guards.relied_on:
                raise Retrace(error.blames[0]) from None
            self.may_roll, self.noted.obstacle = False, error._restated(error.at)
            self.noted.obstacle.trail = trail_of(error.__traceback__)
            return False
        for operation in block.ops:
            trace.append(operation)
        trace.journal.redo(transaction)
        trace.guards.speculates(ROLL_LOOPS)
        self.noted.is_rolled, self.noted.is_long = True, is_long
        return True

    def _iteration(self) -> Any:
        safepoint(self.trace)
        self.body()
        return self._goes_on()

    def _roll(self, condition: Value, by_choice: bool = False) -> None:
        trace, outer_steps = self.trace, self.trace.unrolled_steps
        trace.unrolled_steps, polls = 1, trace.poll_count
        try:
            if trace.sketching:
                trace.skipped_loops += 1
                branches.branch(condition, self.body, branches.nothing, self.assigned)
            elif not self._roll_counted():
                Rolling(self._iteration, self.assigned).emit_while(condition, must_end=by_choice)
        finally:
            trace.unrolled_steps = outer_steps
        trace.rolled_loops.add(self.site)
        if trace.poll_count != polls and not trace.loop_depth:
            after_waiting(trace, next(each for each in reversed(trace.block.ops) if each.op.loops))

    def _roll_counted(self) -> bool:
        """As a `for`, if nothing but the cursor's length ends the loop, and the body leaves the cursor alone."""
        counters = self.cursor.counters() if self.cursor and self.cursor.is_rollable else []
        starts = [each.position for each in counters]
        counts = [_size(each.length()) - _size(each.position) for each in counters if each.length]
        if not counts or truth(self.stop()) is not False:
            return False

        def seek(offset: Size) -> None:
            for counter, start in zip(counters, starts, strict=True):
                position = offset if type(start) is int and start == 0 else offset + _size(start)
                self.trace.write(
                    Attribute(counter, "position"), Number(position) if isinstance(position, Value) else position
                )

        def iteration() -> Condition:
            assert rolling.index is not None
            seek(rolling.index)
            taken = sum(each.taken for each in counters)
            try:
                safepoint(self.trace)
                self.body()
            finally:  # The positions follow from the index, so the loop does not carry them.
                for counter, start in zip(counters, starts, strict=True):
                    counter.position = start
            return sum(each.taken for each in counters) == taken + len(counters) and truth(self.stop()) is False

        rolling, count = Rolling(iteration, self.assigned), functools.reduce(ops.smaller, counts)
        if is_emitted := rolling.emit_for(count):
            seek(count)
        return is_emitted


def _may_outgrow(operation: Operation) -> bool:
    return operation.op is ops.check and operation.attributes["message"] == LIMITS.integer


def _size(number: int | Number) -> Size:
    return number.value if isinstance(number, Number) else number


class Clause(LazyIterator):
    """One `for` of a comprehension. `step(item)` gives two thunks: whether to keep it, and the element."""

    kind = GeneratorType

    def __init__(self, iterable: Any, step: Callable[[Any], Any], is_nested: bool) -> None:
        current().journal.note_birth(self)
        self.items = iterable if isinstance(iterable, Choice) else iterate(iterable)
        self.step, self.is_nested = step, is_nested
        self._elements: Iterator[Any] | None = None

    @property
    def is_untouched(self) -> bool:
        return self._elements is None

    def each(self, body: Callable[[Any], Any], assigned: Sequence[Location], stop: Callable[[], Any]) -> None:
        """Run `body` on the elements, as the nested statements would."""

        def visit(item: Any) -> None:
            keep, element = self.step(item)

            def kept() -> None:
                if self.is_nested:
                    element().each(body, assigned, stop)
                else:
                    body(element())

            condition = keep()
            if isinstance(condition, Number):
                branches.branch(condition.value, kept, branches.nothing, assigned)
            elif condition:
                kept()

        for_each(self.items, visit, assigned, stop, getattr(self.step, "__code__", None))

    def _generate(self) -> Iterator[Any]:
        for item in drain(self.items):
            keep, element = self.step(item)
            if keep():
                yield from element() if self.is_nested else [element()]

    def __next__(self) -> Any:
        self._elements = self._elements or self._generate()
        return next(self._elements)
