"""The programs of one function, each behind its guard."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from dy2static.executor.notice import compiling
from dy2static.ir.errors import ConversionError

from ..core.speculation import PROMOTE_NUMBERS
from ..runtime.capture.driver import capture
from ..runtime.objects.decisions import Decisions
from ..runtime.objects.policy import History, Policy
from . import recompiles
from .concrete_program import CallTrace, ConcreteProgram
from .names import function_name

MOST_PROGRAMS = 32
_MOST_RECOMPILATIONS = 100  # That are remembered.


class Entry(NamedTuple):
    guard: Callable[..., Any]
    program: ConcreteProgram | ConversionError
    assumptions: recompiles.Assumptions
    decisions: Decisions


class ProgramCache:
    def __init__(self, backend: str | None) -> None:
        self.backend, self.policy, self.history = backend, Policy(), History()
        self.entries: list[Entry] = []  # Most recently used first. Replaced, never changed, so threads can read it.
        self.traced_count = 0
        self.fronts: set[str] = set()  # Those that the latest trace used.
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

    def add(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], shapes: Mapping[int, tuple[int, ...]]
    ) -> Exception | None:
        """Trace and compile. An error that is not a refusal is not remembered: it may be the arguments' fault."""
        cause = recompiles.cause([entry.assumptions for entry in self.entries], function, args, kwargs)
        if cause is not None:
            self.recompilations.append(cause)
            recompiles.log(cause)
        with compiling(function_name(function)):
            policy = replace(self.policy, shapes=shapes)
            found = capture(function, args, kwargs, policy, lambda policy: CallTrace(policy, self.history))
            trace, error, self.policy = found.trace, found.error, found.policy
            self.fronts = {name for name, front in trace.fronts.items() if front.is_used}
            guard = trace.guard(has_failed=error is not None)
            assumptions = recompiles.Assumptions(guard, function, args, kwargs)
            program: ConcreteProgram | ConversionError
            if error is None:
                for param in trace.root.params:
                    param.name = assumptions.names(param.name)
                program = self.latest = ConcreteProgram(trace, self.backend)
                self.traced_count += 1
            elif isinstance(error, ConversionError):
                program = error._restated(error.at)  # Without the trace's frames.
            else:
                return error
        self.entries = [Entry(guard, program, assumptions, trace.decisions), *self.entries[: MOST_PROGRAMS - 1]]
        if cause is not None and error is None and self.traced_count == MOST_PROGRAMS + 1:
            recompiles.warn_of_many(MOST_PROGRAMS, cause)
        return error

    def stop_promoting_numbers(self) -> bool:
        """Python can do more with a number than a program can, such as `10 ** -n`. False if none was promoted."""
        if not self.policy.allows(PROMOTE_NUMBERS) or all(len(seen) < 3 for seen in self.history.numbers.values()):
            return False
        self.policy, self.entries = self.policy.without(PROMOTE_NUMBERS), []
        return True
