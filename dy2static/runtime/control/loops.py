"""`while` and `for`. A loop runs in Python until a tensor decides it, or until unrolling it grows too long."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, GeneratorType
from typing import Any

from dy2static.ir import types
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import BOOL

from ...core.box import clock
from ...core.number import Number, number_value
from ...core.speculation import MERGE_BY_VALUE, ROLL_EARLY, ROLL_LOOPS, Retrace, StaleAlias
from ..merging import flattening, schemas
from ..merging.schemas import Schema
from ..objects.decisions import LoopRun
from ..objects.journal import Elements, Location, variables
from ..objects.values import MISSING, Choice, LazyIterator, Poison
from ..trace import Trace, current
from . import branches, iteration
from .conditions import truth
from .iteration import drain, iterate

UNROLL_LIMIT = 100  # Copies of a loop's body, counting those that enclosing loops make.
_MOST_PASSES = 40

Thunk = Callable[[], Any]


def while_statement(test: Thunk, body: Thunk, cells: FunctionType, stop: Thunk = bool) -> None:
    _Loop(test, body, variables(cells), stop, body.__code__).run()


def for_statement(iterable: Any, body: Callable[[Any], None], cells: FunctionType, stop: Thunk = bool) -> None:
    for_each(iterable, body, variables(cells), stop, body.__code__)


def for_each(iterable: Any, body: Callable[[Any], Any], assigned: Sequence[Location], stop: Thunk, site: Any) -> None:
    if isinstance(iterable, Choice):
        branches.decide(lambda chosen: for_each(chosen, body, assigned, stop, site), iterable)
        return
    items = iteration.iterate(iterable)
    if isinstance(items, Clause) and items.is_untouched:
        items.each(body, assigned, stop)
    elif isinstance(items, iteration.Cursor):
        _Loop(items.has_more, lambda: body(items.take()), assigned, stop, site, items, body).run()
    else:
        _unroll(items, body, assigned, stop, current().decisions.loop_run(site))


def _unroll(
    items: Iterator[Any],
    body: Callable[[Any], Any],
    assigned: Sequence[Location],
    stop: Thunk,
    noted: LoopRun,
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
        trace.aliases.spoil(each, Poison(_overrun_error()))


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
        site: Any,
        cursor: iteration.Cursor | None = None,
        on_item: Any = None,
    ) -> None:
        self.test, self.body, self.assigned, self.stop, self.site = test, body, assigned, stop, site
        self.cursor, self.on_item = cursor, on_item
        self.trace, self.noted = current(), current().decisions.loop_run(site)
        self.may_roll = self.trace.policy.allows(ROLL_LOOPS) and (cursor is None or cursor.rolls_well)

    def _goes_on(self) -> Any:
        return branches.if_expression(truth(self.stop()), lambda: False, self.test)

    def run(self) -> None:
        trace, outer_steps, traced_steps = self.trace, self.trace.unrolled_steps, 0
        is_first = True
        try:
            while (stopped := truth(self.stop())) is not True:
                remaining = self.cursor.remaining() if self.cursor else None
                if stopped is not False and self.cursor and remaining is not None:
                    if not (remaining > 1 and self._try_rolling(self._goes_on)):
                        _unroll(self.cursor, self.on_item, self.assigned, self.stop, self.noted)
                    return
                condition = self._goes_on()
                if isinstance(condition, Number):
                    self._roll(condition.value)
                    self.noted.is_rolled = True
                    return
                if not condition:
                    return
                # Inside a traced loop, one that was rolled before is not unrolled first all over again.
                known = self.site in trace.rolled_loops and trace.is_conditional
                limit = (trace.policy.allows(ROLL_EARLY) and trace.heuristics.early_roll_limit) or UNROLL_LIMIT
                copies = outer_steps * (traced_steps + (remaining or 0))
                is_long = traced_steps and copies > limit
                if (is_long or (known and is_first)) and remaining != 1:
                    may_roll = self.may_roll
                    if self._try_rolling(lambda: True, is_long=True):
                        if limit < UNROLL_LIMIT:
                            trace.guards.speculates(ROLL_EARLY)
                        return
                    # After an iteration or two, its types may have settled.
                    self.may_roll = may_roll and (not is_long or (limit < UNROLL_LIMIT and traced_steps < 3))
                is_first = False
                self.noted.unrolled += 1
                trace.count_step()
                trace.unrolled_steps = outer_steps * (
                    1 if remaining is None or traced_steps + remaining > limit else traced_steps + remaining
                )
                op_count = trace.op_count
                self.body()
                traced_steps += trace.op_count > op_count
        finally:
            trace.unrolled_steps = outer_steps

    def _try_rolling(self, condition: Thunk, is_long: bool = False) -> bool:
        if not self.may_roll:
            return False
        trace = self.trace
        try:
            with trace.journal.tentatively() as transaction, trace.inside(trace.new_block()) as block:
                for location in self.assigned:
                    trace.journal.log(location)
                self._roll(number_value(condition(), BOOL), by_choice=True)
        except ConversionError as error:
            if isinstance(error, StaleAlias) and MERGE_BY_VALUE in trace.guards.relied_on:
                raise Retrace(MERGE_BY_VALUE) from None
            self.may_roll = False
            return False
        for operation in block.ops:
            trace.append(operation)
        trace.journal.redo(transaction)
        trace.guards.speculates(ROLL_LOOPS)
        self.noted.is_rolled, self.noted.is_long = True, is_long
        return True

    def _iteration(self) -> Any:
        self.body()
        return self._goes_on()

    def _roll(self, condition: Value, by_choice: bool = False) -> None:
        trace, outer_steps = self.trace, self.trace.unrolled_steps
        trace.unrolled_steps = 1
        try:
            if trace.sketching:
                trace.skipped_loops += 1
                branches.branch(condition, self.body, branches.nothing, self.assigned)
            else:
                _Rolling(trace, self._iteration, self.assigned).emit(condition, by_choice)
        finally:
            trace.unrolled_steps = outer_steps
        trace.rolled_loops.add(self.site)


class _Rolling:
    """Traces a body again and again, until the places that it writes and their layouts stop changing.

    The passes that only explore *sketch* the loops inside as single branches. Tracing those to
    their own fixed points each time would cost twice as much for every level of nesting.
    """

    def __init__(self, trace: Trace, iteration: Thunk, assigned: Sequence[Location]) -> None:
        self.trace, self.iteration, self.assigned = trace, iteration, assigned
        self.start = next(clock)
        self.initial: dict[Location, Schema] = {}
        self.schemas: dict[Location, Schema] = {}
        self.overlapping = set[
            tuple[Location, Location]
        ]()  # Those that may hold the same tensor when an iteration starts.

    def emit(self, condition: Value, by_choice: bool) -> None:
        trace, sketch, aliasing = self.trace, True, None
        for _ in range(_MOST_PASSES):
            skipped, writes = trace.skipped_loops, trace.aliases.write_count
            arm = self._pass(sketch)
            locations = list(dict.fromkeys([*self.schemas, *arm.transaction.before]))
            ends = [schemas.NOTHING] * len(locations) if arm.raised else arm.snapshots(trace, locations)
            changed = self._widen(locations, ends)
            if trace.aliases.write_count != writes:  # Which objects a write may reach has to settle too.
                aliasing, previous = self._aliasing(), aliasing
                changed = changed or aliasing != previous
            if not changed and (not sketch or trace.skipped_loops == skipped):
                break
            sketch = changed
        else:
            raise ConversionError(
                "The state of this loop does not settle: each iteration changes the structure of what it carries.",
                fix="Keep the same variables, attributes and keys from one iteration to the next.",
            )
        if by_choice and arm.result is True:
            raise ConversionError("This loop never ends.")
        with arm.resumed(trace):
            goes_on = number_value(False if arm.raised else arm.result, BOOL)
            trace.finish([goes_on, *self._flattened(ends)])
        results = iter(trace.append_while(condition, self._flattened(list(self.initial.values())), arm.block))
        for location, schema in self.schemas.items():
            branches.restore(trace, location, schema, results)
        self._keep_apart()

    def _pass(self, sketch: bool) -> branches.Arm:
        trace, block = self.trace, self.trace.new_block()
        leaves = [leaf for schema in self.schemas.values() for leaf in schemas.leaf_types(schema)]
        params = iter([block.add_param(types.instantiate(type_), tracked) for type_, tracked in leaves])

        def run() -> Any:
            for location, schema in self.schemas.items():
                branches.restore(trace, location, schema, params)
            self._keep_apart()
            return self.iteration()

        trace.sketching = sketch
        try:
            return branches.Arm(trace, self.start, self.assigned, run, block)
        finally:
            trace.sketching = False

    def _widen(self, locations: Sequence[Location], ends: Sequence[Schema]) -> bool:
        changed = False
        for location, end in zip(locations, ends, strict=False):
            if location not in self.schemas:
                self.schemas[location] = self.initial[location] = branches.snapshot(self.trace, location, self.start)
                changed = changed or bool(schemas.leaf_types(self.schemas[location]))
            before = self.schemas[location]
            self.schemas[location] = branches.joined(location, before, end)
            changed = changed or self.schemas[location] != before
        count = len(self.overlapping)
        for snapshots in ([self.initial[location] for location in locations], ends):
            held = {
                location: schemas.opened(snapshot) for location, snapshot in zip(locations, snapshots, strict=False)
            }
            self.overlapping.update(
                pair for pair in self._tensor_pairs() if not self._are_distinct(*map(held.get, pair))
            )
        return changed or len(self.overlapping) > count

    def _tensor_pairs(self) -> Iterator[tuple[Location, Location]]:
        """Those that take turns to hold some tensor, as two buffers that are swapped do."""
        origins = {
            location: set(map(id, schema.origins))
            for location, schema in self.schemas.items()
            if isinstance(schema, schemas.TensorLeaf) and not isinstance(location, Elements)
        }
        return ((a, b) for a, b in itertools.combinations(origins, 2) if not origins[a].isdisjoint(origins[b]))

    def _are_distinct(self, a: Schema | None, b: Schema | None) -> bool:
        if not (isinstance(a, schemas.TensorLeaf) and isinstance(b, schemas.TensorLeaf)):
            return False
        return all(self.trace.aliases.are_distinct(x, y) for x in a.origins for y in b.origins)

    def _keep_apart(self) -> None:
        for first, second in self._tensor_pairs():
            if (first, second) not in self.overlapping:
                self.trace.aliases.separate(first.get(), second.get())

    def _aliasing(self) -> list[set[int]]:
        aliases, journal = self.trace.aliases, self.trace.journal
        return [
            {
                key
                for origin in schemas.all_origins(schema)
                for key, each in aliases.origins(origin).items()
                if journal.birth(each) < self.start
            }
            for schema in self.schemas.values()
        ]

    def _flattened(self, snapshots: Sequence[Schema]) -> list[Value]:
        return [
            leaf
            for snap, schema in zip(snapshots, self.schemas.values(), strict=False)
            for leaf in flattening.flatten(snap, schema)
        ]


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
