"""`while` and `for`. A loop runs in Python until a tensor decides it, or until unrolling it grows too long."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

from dy2static.ir import types
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import BOOL

from ..tensor.box import clock
from ..tensor.number import Number, number_value
from . import branches, decisions, flattening, iteration, layouts
from .aliases import is_about_staleness
from .journal import Elements, Place
from .layouts import Layout
from .trace import Trace, current
from .values import MISSING, Choice, Retrace, Unusable

UNROLL_LIMIT = 100  # Copies of a loop's body, counting those that enclosing loops make.
_EARLY_LIMIT = 8  # The same among arrays, whose loops mostly work on single elements.
_MOST_PASSES = 40

Thunk = Callable[[], Any]


def while_statement(test: Thunk, body: Thunk, cells: FunctionType, stop: Thunk = bool) -> None:
    _Loop(test, body, branches.variables(cells), stop, body.__code__).run()


def for_statement(iterable: Any, body: Callable[[Any], None], cells: FunctionType, stop: Thunk = bool) -> None:
    for_each(iterable, body, branches.variables(cells), stop, body.__code__)


def for_each(iterable: Any, body: Callable[[Any], Any], assigned: Sequence[Place], stop: Thunk, site: Any) -> None:
    if isinstance(iterable, Choice):
        branches.decide(lambda chosen: for_each(chosen, body, assigned, stop, site), iterable)
        return
    items = iteration.iterate(iterable)
    if isinstance(items, iteration.Clause) and items.is_untouched:
        items.each(body, assigned, stop)
    elif isinstance(items, iteration.Cursor):
        _Loop(items.has_more, lambda: body(items.take()), assigned, stop, site, items, body).run()
    else:
        _unroll(items, body, assigned, stop, decisions.loop_run(site))


def _unroll(
    items: Iterator[Any], body: Callable[[Any], Any], assigned: Sequence[Place], stop: Thunk, noted: decisions.LoopRun
) -> None:
    """Trace every item that Python gives. Once a tensor may have ended the loop, each goes under a condition."""
    trace, overran = current(), False
    while (stopped := branches.truth(stop())) is not True:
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
        trace.aliases.spoil(each, Unusable(_overrun_error()))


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
        assigned: Sequence[Place],
        stop: Thunk,
        site: Any,
        cursor: iteration.Cursor | None = None,
        on_item: Any = None,
    ) -> None:
        self.test, self.body, self.assigned, self.stop, self.site = test, body, assigned, stop, site
        self.cursor, self.on_item = cursor, on_item
        self.trace, self.noted = current(), decisions.loop_run(site)
        self.may_roll = self.trace.guards.habits.rolls_loops and (cursor is None or cursor.rolls_well)

    def _goes_on(self) -> Any:
        return branches.if_expression(branches.truth(self.stop()), lambda: False, self.test)

    def run(self) -> None:
        trace, outer_steps, traced_steps = self.trace, self.trace.unrolled_steps, 0
        is_first = True
        try:
            while (stopped := branches.truth(self.stop())) is not True:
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
                known = self.site in trace.rolled_loops and len(trace.journal.regions) > 1
                limit = _EARLY_LIMIT if trace.arrays.is_used and trace.guards.habits.rolls_early else UNROLL_LIMIT
                copies = outer_steps * (traced_steps + (remaining or 0))
                is_long = traced_steps and copies > limit
                if (is_long or (known and is_first)) and remaining != 1:
                    may_roll = self.may_roll
                    if self._try_rolling(lambda: True, is_long=True):
                        trace.rolled_early |= limit < UNROLL_LIMIT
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
            with trace.journal.tentatively() as region, trace.inside(trace.new_block()) as block:
                for place in self.assigned:
                    trace.journal.log(place)
                self._roll(number_value(condition(), BOOL), by_choice=True)
        except ConversionError as error:
            if is_about_staleness(error) and trace.arrays.is_used and trace.guards.habits.merges_arrays:
                trace.guards.habits.merges_arrays = False
                raise Retrace from None
            self.may_roll = False
            return False
        for operation in block.ops:
            trace.append(operation)
        trace.journal.redo(region)
        self.trace.rolled_by_choice = self.noted.is_rolled = True
        self.noted.is_long = is_long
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

    def __init__(self, trace: Trace, iteration: Thunk, assigned: Sequence[Place]) -> None:
        self.trace, self.iteration, self.assigned = trace, iteration, assigned
        self.start = next(clock)
        self.initial: dict[Place, Layout] = {}
        self.layouts: dict[Place, Layout] = {}
        self.overlapping = set[tuple[Place, Place]]()  # Those that may hold the same tensor when an iteration starts.

    def emit(self, condition: Value, by_choice: bool) -> None:
        trace, sketch, aliasing = self.trace, True, None
        for _ in range(_MOST_PASSES):
            skipped, writes = trace.skipped_loops, trace.aliases.write_count
            arm = self._pass(sketch)
            places = list(dict.fromkeys([*self.layouts, *arm.region.before]))
            ends = [layouts.NOTHING] * len(places) if arm.raised else arm.snapshots(trace, places)
            changed = self._widen(places, ends)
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
        for place, layout in self.layouts.items():
            branches.restore(trace, place, layout, results)
        self._keep_apart()

    def _pass(self, sketch: bool) -> branches.Arm:
        trace, block = self.trace, self.trace.new_block()
        leaves = [leaf for layout in self.layouts.values() for leaf in layouts.leaf_types(layout)]
        params = iter([block.add_param(types.instantiate(type_), tracked) for type_, tracked in leaves])

        def run() -> Any:
            for place, layout in self.layouts.items():
                branches.restore(trace, place, layout, params)
            self._keep_apart()
            return self.iteration()

        trace.sketching = sketch
        try:
            return branches.Arm(trace, self.start, self.assigned, run, block)
        finally:
            trace.sketching = False

    def _widen(self, places: Sequence[Place], ends: Sequence[Layout]) -> bool:
        changed = False
        for place, end in zip(places, ends, strict=False):
            if place not in self.layouts:
                self.layouts[place] = self.initial[place] = branches.snapshot(self.trace, place, self.start)
                changed = changed or bool(layouts.leaf_types(self.layouts[place]))
            before = self.layouts[place]
            self.layouts[place] = branches.joined(place, before, end)
            changed = changed or self.layouts[place] != before
        count = len(self.overlapping)
        for snapshots in ([self.initial[place] for place in places], ends):
            held = {place: layouts.opened(snapshot) for place, snapshot in zip(places, snapshots, strict=False)}
            self.overlapping.update(
                pair for pair in self._tensor_pairs() if not self._are_distinct(*map(held.get, pair))
            )
        return changed or len(self.overlapping) > count

    def _tensor_pairs(self) -> Iterator[tuple[Place, Place]]:
        """Those that take turns to hold some tensor, as two buffers that are swapped do."""
        origins = {
            place: set(map(id, layout.origins))
            for place, layout in self.layouts.items()
            if isinstance(layout, layouts.Array) and not isinstance(place, Elements)
        }
        return ((a, b) for a, b in itertools.combinations(origins, 2) if not origins[a].isdisjoint(origins[b]))

    def _are_distinct(self, a: Layout | None, b: Layout | None) -> bool:
        if not (isinstance(a, layouts.Array) and isinstance(b, layouts.Array)):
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
                for origin in layouts.all_origins(layout)
                for key, each in aliases.origins(origin).items()
                if journal.birth(each) < self.start
            }
            for layout in self.layouts.values()
        ]

    def _flattened(self, snapshots: Sequence[Layout]) -> list[Value]:
        return [
            leaf
            for snap, layout in zip(snapshots, self.layouts.values(), strict=False)
            for leaf in flattening.flatten(snap, layout)
        ]
