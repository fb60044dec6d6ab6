"""The programs of one function, each behind its guard."""

from __future__ import annotations

import collections
import gc
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dy2static.executor.notice import compiling
from dy2static.ir.errors import ConversionError

from ..core.speculation import PROMOTE_NUMBERS
from ..core.structures import Invocation
from ..runtime.capture.driver import Capture, capture, tracing_lock
from ..runtime.objects.callees import origin, trail_of
from ..runtime.objects.decisions import Decisions
from ..runtime.objects.overlay import is_alone
from ..runtime.objects.policy import History, Policy
from . import batches, recompiles, specs, watching, worth
from .concrete_program import CallTrace, Compiled, ConcreteProgram, Found, Guard
from .names import function_name
from .shortcuts import MISS, Shortcut
from .specs import Spec

MOST_PROGRAMS = 32
_MOST_SHORTCUTS, _CALLS_PER_GUARD = 3, 64
_MOST_REFUSALS, _MOST_FALLBACKS, _MOST_WASTED_STEPS = 4, 16, 5_000  # Before a function with a fallback gives up.
_MOST_FLOATS = 3  # That are compiled in as constants, one after another, since they could not be inputs.
_FLOAT = re.compile(r"np\.float|-?\d+[.e]")  # As a `Recompilation` shows one.
_MOST_RECOMPILATIONS = 100  # That are remembered.
UNSTABLE_READS = "Something that this function reads is different each time that it is read."


class Entry(NamedTuple):
    guard: Guard
    program: Compiled
    assumptions: recompiles.Assumptions
    decisions: Decisions


class ProgramCache:
    warns = True  # Of many recompilations.

    def __init__(self, backend: str | None, has_fallback: bool = False) -> None:
        self.backend, self.policy, self.history = backend, Policy(has_fallback=has_fallback), History()
        self.entries: list[Entry] = []  # Most recently used first. Replaced, never changed, so threads can read it.
        self.shortcuts: tuple[Shortcut, ...] = ()  # Those of a few of their programs.
        self.traced_count = 0
        self.refusals: list[ConversionError] = []
        self.has_given_up = False  # On tracing the whole function.
        self._fallbacks = self._losses = self._wasted_steps = 0
        self.fronts: set[str] = set()  # Those that the latest trace used.
        self.recompilations = collections.deque[recompiles.Recompilation](maxlen=_MOST_RECOMPILATIONS)
        self.latest_spec: list[Spec] | None = None
        self.latest: ConcreteProgram | None = None

    def find(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Compiled, Found] | None:
        """A program whose guard passes, and what the guard found."""
        entries = self.entries
        for entry in entries:
            found = entry.guard(function, args, kwargs)
            if found is not None:
                if entry is not entries[0]:
                    self.entries = [entry, *(other for other in entries if other is not entry)]
                return entry.program, found
        return None

    def run(self, program: ConcreteProgram, found: Found, *call: Any) -> Any:
        """For a call that none of `shortcuts` has taken."""
        if (shortcut := program.shortcut) and shortcut not in self.shortcuts:
            self.shortcuts = (shortcut, *self.shortcuts[: _MOST_SHORTCUTS - 1])
            if (result := shortcut(*call)) is not MISS:
                return result
        return program(*found)

    def note_refusal(self, refusal: ConversionError) -> None:
        """The latest capture has been in vain."""
        self.refusals = [*self.refusals[-_MOST_REFUSALS:], refusal]
        self._wasted_steps += self.history.steps

    def run_in_python(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For a call whose program would be slower. Once that is usual, most that are no larger skip the guard."""
        limit, count = worth.GROWTH * worth.scale(args, kwargs), itertools.count(1)

        def shortcut(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            is_like_it = next(count) % _CALLS_PER_GUARD and worth.scale(args, kwargs) <= limit
            return function(*args, **kwargs) if is_like_it else MISS

        self._losses += 1
        if self._losses > _MOST_FALLBACKS and all(getattr(each.program, "loses", False) for each in self.entries):
            self.shortcuts = (shortcut,)
        return function(*args, **kwargs)

    def note_fallback(self, run: Shortcut) -> None:
        """A call has been refused. After enough of those, any that has no program goes straight to `run`."""
        self._fallbacks += 1
        is_dear = self._fallbacks > _MOST_FALLBACKS or self._wasted_steps > _MOST_WASTED_STEPS
        if self.refusals and (is_dear or len(self.refusals) >= _MOST_REFUSALS) and watching.current.get() is None:
            self.has_given_up = True
            self.entries = [each for each in self.entries if not isinstance(each.program, ConversionError)]
            self.shortcuts = self.shortcuts if self.entries else (run,)

    def compile(self, call: Invocation, input_spec: Sequence[Spec] | None, attempts: int = 8) -> tuple[Compiled, Found]:
        """For a call that `find` has missed. Another thread may have compiled it meanwhile."""
        with tracing_lock:
            if (meanwhile := self.find(*call)) is not None:
                return meanwhile
            error = self._add(call, input_spec)
            if self.history.takes_views:
                gc.collect()  # A buffer cannot be closed or resized while a finished trace holds an array over it.
            if error is not None:
                return error, ((), ())
            self.latest_spec = specs.of_call(call) if input_spec is None else None
            if (found := self.find(*call)) is None and attempts > 1 and not is_alone():
                return self.compile(call, input_spec, attempts - 1)  # Another thread may have changed what it read.
            return found or (ConversionError(UNSTABLE_READS), ((), ()))

    def cause_of_miss(self, call: Invocation) -> recompiles.Recompilation | None:
        return recompiles.cause([entry.assumptions for entry in self.entries], call)

    def forget(self) -> None:
        self.entries, self.shortcuts = [], ()

    def new_trace(self, policy: Policy) -> CallTrace:
        return CallTrace(policy, self.history)

    def new_program(self, trace: CallTrace) -> ConcreteProgram:
        return ConcreteProgram(trace, self.backend)

    def _add(self, call: Invocation, input_spec: Sequence[Spec] | None) -> Exception | None:
        """Trace and compile. An error that is not a refusal is not remembered: it may be the arguments' fault."""
        shapes = specs.open_sizes(input_spec, call)
        cause, earlier_steps, self.history.steps = self.cause_of_miss(call), self.history.steps, 0
        if cause is not None:
            self.recompilations.append(cause)
            recompiles.log(cause)
            self._insist_on_changing_floats(earlier_steps)
        with compiling(function_name(call.function)):
            policy = replace(self.policy, shapes=shapes)
            found = capture(*call, policy, self.new_trace)
            trace, error, self.policy = found.trace, found.error, found.policy
            self.fronts = {name for name, front in trace.fronts.items() if front.is_used}
            guard = trace.guard(has_failed=error is not None)
            assumptions = recompiles.Assumptions(guard, call)
            program: Compiled
            if error is None:
                for param in trace.root.params:
                    param.name = assumptions.names(param.name)
                program = self.latest = self.new_program(trace)
                self.traced_count += 1
            elif self._wants_tensors(call, input_spec, found):
                program = error = batches.TensorsWanted()
            elif isinstance(error, ConversionError):
                program = error._restated(error.at)  # Without the trace's frames.
                self.note_refusal(program)
            else:
                return error
            trace.guards.let_go()
        self.shortcuts = () if self._losses else self.shortcuts
        self.entries = [Entry(guard, program, assumptions, trace.decisions), *self.entries[: MOST_PROGRAMS - 1]]
        if self.warns and cause and error is None and self.traced_count == MOST_PROGRAMS + 1:
            recompiles.warn_of_many(MOST_PROGRAMS, cause)
        return error

    def _insist_on_changing_floats(self, steps_per_trace: int) -> None:
        """A float seldom has the same value twice, so cutting the line that needs it beats a trace for every call."""
        policy = self.policy
        if policy.allows(PROMOTE_NUMBERS) or PROMOTE_NUMBERS in policy.required or not policy.has_fallback:
            return
        count = 2 + _MOST_FLOATS * (steps_per_trace <= _MOST_WASTED_STEPS)  # The first two would have happened anyway.
        if sum(bool(_FLOAT.match(each.new or "")) for each in list(self.recompilations)[-count:]) == count:
            self.policy = replace(policy.allowing(PROMOTE_NUMBERS), required=policy.required | {PROMOTE_NUMBERS})
            self.forget()  # Every later call would try their guards in vain.
            self._wasted_steps += count * steps_per_trace

    def _wants_tensors(self, call: Invocation, input_spec: Sequence[Spec] | None, found: Capture[CallTrace]) -> bool:
        """Whether a trace has failed because a layer was given arrays."""
        is_refused = isinstance(found.error, ConversionError)
        is_about_types = isinstance(found.later_error if is_refused else found.error, batches.ABOUT_TYPES)
        if (is_refused and not is_about_types) or not batches.is_on_batches(call):
            return False
        return is_about_types or isinstance(self.compile(batches.with_tensors(call), input_spec)[0], ConcreteProgram)

    def stop_promoting_numbers(self) -> bool:
        """Python can do more with a number than a program can, such as `10 ** -n`. False if none was promoted."""
        if not self.policy.allows(PROMOTE_NUMBERS) or all(len(seen) < 3 for seen in self.history.numbers.values()):
            return False
        self.policy = self.policy.without(PROMOTE_NUMBERS)
        self.forget()
        return True


def tracer_error(error: Exception) -> ConversionError:
    try:
        message = str(error)
    except ConversionError:
        message = "with a traced value"
    refusal = ConversionError(
        f"Tracing raised {type(error).__name__} ({message}), but eager mode does not.",
        fix="Please report this; meanwhile, move the line out of the converted function.",
        at=origin(error.__traceback__),
    )
    refusal.__cause__, refusal.trail = error, trail_of(error.__traceback__)
    return refusal
