"""The programs of one function, each behind its guard."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from dy2static.executor import locks
from dy2static.ir.errors import ConversionError

from ..runtime.guards import Habits
from ..runtime.outcome import Outcome, trace_call
from ..runtime.values import Retrace
from .concrete_program import ConcreteProgram

MOST_PROGRAMS = 32

# Tracing writes to the user's objects before it undoes that, so one trace runs at a time.
tracing_lock = locks.awaited_by_fork()


class Entry(NamedTuple):
    guard: Callable[..., Any]
    program: ConcreteProgram | ConversionError


class ProgramCache:
    def __init__(self, backend: str | None) -> None:
        self.backend, self.habits = backend, Habits()
        self.entries: list[Entry] = []  # Most recently used first. Replaced, never changed, so threads can read it.
        self.traced_count = 0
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
        outcome = self._trace(function, args, kwargs, open_sizes)
        if outcome.error is None:
            program: ConcreteProgram | ConversionError
            program = self.latest = ConcreteProgram(outcome, self.backend)
            self.traced_count += 1
        elif isinstance(outcome.error, ConversionError):
            error = outcome.error
            program = ConversionError(error.problem, error.why, error.fix, error.at)  # Without the trace's frames.
        else:
            return outcome
        self.entries = [Entry(outcome.guard, program), *self.entries[: MOST_PROGRAMS - 1]]
        return outcome

    def _trace(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], open_sizes: dict[int, Any]
    ) -> Outcome:
        """If the trace is refused, each liberty that it took is given up in turn."""
        habits, given_up = self.habits, []
        while True:
            try:
                outcome = trace_call(function, args, kwargs, habits, open_sizes)
            except Retrace as signal:
                signal.correction()
                continue
            liberties = {
                "rolls_loops": outcome.rolled_by_choice,
                "promotes_numbers": outcome.promoted_numbers,
                "promotes_sizes": outcome.promoted_sizes,
            }
            taken = next((name for name, used in liberties.items() if used), None)
            if outcome.error is None or taken is None:
                break
            setattr(habits, taken, False)
            given_up.append(taken)
        habits.answers.clear()
        if outcome.error is not None:  # They were not the cause.
            for name in given_up:
                setattr(habits, name, True)
        return outcome
