"""Watching a call: which programs it runs, what it is refused, and what each program measures of itself."""

from __future__ import annotations

import copy
from dataclasses import dataclass

from dy2static.executor import meter
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.program import Program

from ..jit import watching
from ..jit.concrete_program import Compiled, ConcreteProgram
from ..jit.differentiation import Derivative
from ..jit.parts import Cut, Part, State
from ..jit.program_cache import Entry, ProgramCache
from ..jit.static_function import StaticFunction
from .tables import counted, duration


@dataclass(frozen=True)
class Fallback:
    """A refusal. `cut` is the statement that ran eagerly for it, with what that cost."""

    function: str
    error: ConversionError
    cut: Cut | None = None

    @property
    def at(self) -> Span | None:
        return self.error.at

    def __str__(self) -> str:
        if (cut := self.cut) is None:
            return f"`{self.function}` is not converted: {self.error}"
        cost = f"it ran {counted(cut.runs, 'time')}, and took {duration(cut.seconds)}"
        loops = f", and keeps {counted(len(cut.loops), 'loop')} in Python" * bool(cut.loops)
        return f"`{self.function}` is cut at line {cut.at.line}: {self.error}\n  Cost: {cost}{loops}."


class Eager(watching.Watcher):
    def converts(self, function: StaticFunction) -> bool:
        return isinstance(function, Derivative)  # That has no eager form.


class Observer(watching.Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.caches: dict[ProgramCache, None] = {}
        self.programs: dict[ConcreteProgram, tuple[str, Entry | None]] = {}
        self.fallbacks: dict[tuple[str, str, Span | None], Fallback] = {}
        self.runs: list[tuple[str, meter.Run]] = []  # Of metered programs, each with its function's name.
        self.busy = 0  # Nanoseconds in those, and in reading their meters.

    def program_for(self, cache: ProgramCache, name: str, program: Compiled) -> Compiled:
        self.caches[cache] = None
        if isinstance(program, ConcreteProgram) and program not in self.programs:
            entry = next((each for each in cache.entries if each.program is program), None)
            self.programs[program] = name, entry
        return program

    @property
    def has_run_python(self) -> bool:
        """Whether any of the user's code has run outside a trace."""
        return bool(self.fallbacks) or any(program._calls_host for program in self.programs)

    def refused(self, name: str, error: ConversionError, cut: Cut | None) -> None:
        self.fallbacks.setdefault((name, str(error), cut.at if cut else None), Fallback(name, error, cut))

    def parts(self) -> list[Part]:
        """The pieces and callees that have been reached, but for those that were cut up."""
        found = (part for each in self.fallbacks_by_cache.values() for part in each.parts())
        return sorted(
            (part for part in found if part.runs and part.state is not State.CUT), key=lambda part: part.at[:2]
        )


class MeteringObserver(Observer):
    """Runs an instrumented clone of each program, so the program itself stays as it was."""

    def __init__(self, measures_memory: bool) -> None:
        super().__init__()
        self._measures_memory = measures_memory
        self._fused: dict[tuple[ConcreteProgram, bool], Program] = {}
        self._clones: dict[ConcreteProgram, ConcreteProgram] = {}

    def program_for(self, cache: ProgramCache, name: str, program: Compiled) -> Compiled:
        super().program_for(cache, name, program)
        if not isinstance(program, ConcreteProgram):
            return program
        if program not in self._clones:

            def report(run: meter.Run) -> None:
                self.runs.append((name, run))
                self._fused[program, run.is_backward] = run.program.program
                self.busy += meter.now() - run.start

            clone = self._clones[program] = copy.copy(program)
            clone._backend, clone._compiled = meter.Metered(program._backend or "", report, self._measures_memory), {}
        return self._clones[program]

    def what_ran(self, program: ConcreteProgram) -> tuple[Program | None, Program | None]:
        """Its forward and its backward, after fusion."""
        return self._fused.get((program, False)), self._fused.get((program, True))

    def executors(self) -> str:
        used = {str(each.executor_name) for clone in self._clones.values() for each in clone._compiled.values()}
        return " and ".join(sorted(used))
