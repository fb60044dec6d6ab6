"""Watching a call: which programs it runs, what it is refused, and what each program measures of itself."""

from __future__ import annotations

import copy
from dataclasses import dataclass

from dy2static.executor import meter
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.program import Program

from ..jit import names, watching
from ..jit.concrete_program import Compiled, ConcreteProgram
from ..jit.differentiation import differentiated_by
from ..jit.program_cache import Entry, ProgramCache
from ..jit.static_function import StaticFunction


@dataclass(frozen=True)
class Fallback:
    """A function that ran eagerly, or that raised for its `full_graph`."""

    function: str
    error: ConversionError

    @property
    def at(self) -> Span | None:
        return self.error.at

    def __str__(self) -> str:
        return f"`{self.function}` is not converted: {self.error}"


class Eager(watching.Watcher):
    def converts(self, function: StaticFunction) -> bool:
        return differentiated_by(function) is not None  # That has no eager form.


class Observer(watching.Watcher):
    def __init__(self) -> None:
        self.caches: dict[ProgramCache, None] = {}
        self.programs: dict[ConcreteProgram, tuple[str, Entry | None]] = {}
        self.fallbacks: dict[tuple[str, str], Fallback] = {}
        self.runs: list[tuple[str, meter.Run]] = []  # Of metered programs, each with its function's name.
        self.busy = 0  # Nanoseconds in those, and in reading their meters.

    def program_for(self, function: StaticFunction, program: Compiled) -> Compiled:
        self.caches[function._cache] = None
        if isinstance(program, ConcreteProgram) and program not in self.programs:
            entry = next((each for each in function._cache.entries if each.program is program), None)
            self.programs[program] = names.function_name(function.dygraph_function), entry
        return program

    @property
    def has_run_python(self) -> bool:
        """Whether any of the user's code has run outside a trace."""
        return bool(self.fallbacks) or any(program._calls_host for program in self.programs)

    def refused(self, function: StaticFunction, error: ConversionError) -> None:
        name = names.function_name(function.dygraph_function)
        self.fallbacks.setdefault((name, str(error)), Fallback(name, error))


class MeteringObserver(Observer):
    """Runs an instrumented clone of each program, so the program itself stays as it was."""

    def __init__(self, measures_memory: bool) -> None:
        super().__init__()
        self._measures_memory = measures_memory
        self._fused: dict[tuple[ConcreteProgram, bool], Program] = {}
        self._clones: dict[ConcreteProgram, ConcreteProgram] = {}

    def program_for(self, function: StaticFunction, program: Compiled) -> Compiled:
        super().program_for(function, program)
        if not isinstance(program, ConcreteProgram):
            return program
        if program not in self._clones:
            name = self.programs[program][0]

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
