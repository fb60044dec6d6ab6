"""The programs of one function, each behind its guard."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

from dy2static.executor import locks
from dy2static.executor.notice import compiling
from dy2static.ir.dispatch import setting
from dy2static.ir.errors import ConversionError

from ..runtime import decisions
from ..runtime.aliases import is_about_staleness
from ..runtime.habits import Habits
from ..runtime.outcome import Outcome, trace_call
from ..runtime.trace import is_about_length
from ..runtime.values import Retrace
from . import recompiles
from .concrete_program import ConcreteProgram
from .names import function_name

MOST_PROGRAMS = 32
_MOST_RECOMPILATIONS = 100  # That are remembered.

# Tracing writes to the user's objects before it undoes that, so one trace runs at a time.
tracing_lock = locks.awaited_by_fork()


class Entry(NamedTuple):
    guard: Callable[..., Any]
    program: ConcreteProgram | ConversionError
    assumptions: recompiles.Assumptions
    decisions: decisions.Decisions


class ProgramCache:
    def __init__(self, backend: str | None) -> None:
        self.backend, self.habits = backend, Habits()
        self.entries: list[Entry] = []  # Most recently used first. Replaced, never changed, so threads can read it.
        self.traced_count = 0
        self.is_on_arrays = False  # Whether the latest trace met arrays, and no tensor.
        self.recompilations = collections.deque[recompiles.Recompilation](maxlen=_MOST_RECOMPILATIONS)
        self.latest_spec: list[Any] | None = None
        self.latest: ConcreteProgram | None = None

    def find(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any] | None:
        """A program whose guard passes, and what the guard found."""
        entries = self.entries
        for entry in entries:
            found = entry.guard(function, args, kwargs)
            if found is not None:
                if entry is not entries[0]:
                    self.entries = [entry, *(other for other in entries if other is not entry)]
                return entry.program, found
        return None

    def add(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], open_sizes: dict[int, Any]) -> Outcome:
        """Trace and compile. An error that is not a refusal is not remembered: it may be the arguments' fault."""
        cause = recompiles.cause([entry.assumptions for entry in self.entries], function, args, kwargs)
        if cause is not None:
            self.recompilations.append(cause)
            recompiles.log(cause)
        with compiling(function_name(function)):
            outcome, decided = self._trace(function, args, kwargs, open_sizes)
            self.is_on_arrays = outcome.has_arrays and not outcome.has_tensors
            assumptions = recompiles.Assumptions(outcome.guard, function, args, kwargs)
            program: ConcreteProgram | ConversionError
            if outcome.error is None:
                for param in outcome.program.body.params:
                    param.name = assumptions.names(param.name)
                program = self.latest = ConcreteProgram(outcome, self.backend)
                self.traced_count += 1
            elif isinstance(error := outcome.error, ConversionError):
                program = ConversionError(error.problem, error.why, error.fix, error.at)  # Without the trace's frames.
            else:
                return outcome
        self.entries = [Entry(outcome.guard, program, assumptions, decided), *self.entries[: MOST_PROGRAMS - 1]]
        if cause is not None and outcome.error is None and self.traced_count == MOST_PROGRAMS + 1:
            recompiles.warn_of_many(MOST_PROGRAMS, cause)
        return outcome

    def stop_promoting_numbers(self) -> bool:
        """Python can do more with a number than a program can, such as `10 ** -n`. False if none was promoted."""
        if not self.habits.promotes_numbers or all(len(seen) < 3 for seen in self.habits.numbers.values()):
            return False
        self.habits.promotes_numbers, self.entries = False, []
        return True

    def _trace(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], open_sizes: dict[int, Any]
    ) -> tuple[Outcome, decisions.Decisions]:
        """NumPy's arrays are traced, unless the function turns out to be one on tensors."""
        self.habits.traces_arrays = True
        first = self._trace_with_liberties(function, args, kwargs, open_sizes)
        if first[0].error is None or not first[0].has_arrays:
            return first
        self.habits.traces_arrays = False  # It may have been refused before it came to its first tensor.
        second = self._trace_with_liberties(function, args, kwargs, open_sizes)
        return second if second[0].has_tensors else first

    def _trace_with_liberties(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], open_sizes: dict[int, Any]
    ) -> tuple[Outcome, decisions.Decisions]:
        """If the trace is refused, each liberty that it took is given up in turn."""
        habits, given_up = self.habits, []
        while True:
            try:
                with setting(decisions.recording, decided := decisions.Decisions()):
                    outcome = trace_call(function, args, kwargs, habits, open_sizes)
            except Retrace as signal:
                signal.correction()
                continue
            liberties = {
                "merges_arrays": habits.merges_arrays and outcome.has_arrays and is_about_staleness(outcome.error),
                "rolls_early": outcome.rolled_early,
                "rolls_loops": outcome.rolled_by_choice,
                "promotes_numbers": outcome.promoted_numbers,
                "promotes_sizes": outcome.promoted_sizes,
            }
            taken = next((name for name, used in liberties.items() if used), None)
            if outcome.error is None or taken is None or (outcome.has_arrays and is_about_length(outcome.error)):
                break
            setattr(habits, taken, False)
            given_up.append(taken)
        habits.answers.clear()
        if outcome.error is not None:  # They were not the cause.
            for name in given_up:
                setattr(habits, name, True)
        return outcome, decided
