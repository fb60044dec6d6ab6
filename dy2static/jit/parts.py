"""A piece or a callee of a refused function: compiled for as long as that works, and pays."""

from __future__ import annotations

import contextlib
import enum
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from dy2static.ir.errors import ConversionError, Span

from ..autograd.result_types import NewResultType, run_again
from ..core.structures import Invocation
from ..runtime.capture.driver import tracing_lock
from ..runtime.objects.policy import Sequel
from ..transformers.depth import more_frames
from . import watching
from .concrete_program import Compiled, ConcreteProgram, Found, ProgramFailed
from .program_cache import ProgramCache, tracer_error
from .shortcuts import MISS
from .watching import switch

# In steps of a trace, which take about 0.1 ms each.
_PER_CALL, _PER_TRACE, _PER_PROGRAM, _PER_COMPILED_OP = 90_000, 200, 2_500, 6
_FIRST_TRACES = {False: 4, True: 12}  # By whether it has tensors, whose layers each have their own shapes and modes.
_RUNS_PER_TRACE = 256  # That earn one more.
_MOST_FAILURES = 8
_FRAMES = 500


class State(enum.Enum):
    AWAKE = "compiled"
    ASLEEP = "too little work to compile"
    CUT = "cut"


class Budget:
    """What one call of the outermost function may spend on its parts. The rest wait for a later call."""

    spent = 0


@dataclass
class Cut:
    """A statement that Python runs. It is timed only for the debugging tools."""

    at: Span
    loops: list[int]  # The lines of the loops around it, which Python runs too.
    runs: int = 0
    seconds: float = 0.0
    _starts: list[float] = field(default_factory=list, repr=False)

    def __enter__(self) -> None:
        self._starts.append(time.perf_counter())

    def __exit__(self, *_: object) -> None:
        elapsed = time.perf_counter() - self._starts.pop()
        self.runs, self.seconds = self.runs + 1, self.seconds + elapsed * (not self._starts)


@contextlib.contextmanager
def converting() -> Iterator[None]:
    """A part may first be reached at the bottom of a deep recursion."""
    with tracing_lock, more_frames(_FRAMES):
        yield


class Part:
    def __init__(self, name: str, at: Span, cache: ProgramCache, budget: Budget) -> None:
        self.name, self.at, self.cache, self.budget = name, at, cache, budget
        self.state, self.has_programs = State.AWAKE, False
        self.refusal: ConversionError | None = None  # Until its skeleton has been cut.
        self.runs = self._traces = self._errors = self._failures = 0
        cache.history.patience, cache.policy = 2, replace(cache.policy, sequel=Sequel())

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`MISS` if nothing has been done, and Python is to do it."""
        cache, watcher = self.cache, watching.current.get() if switch.is_diverted else None
        self.runs += 1
        try:
            for shortcut in () if watcher else cache.shortcuts:
                if (result := shortcut(function, args, kwargs)) is not MISS:
                    return result
            program, found = cache.find(function, args, kwargs) or self._compile(Invocation(function, args, kwargs))
            if not isinstance(program, ConcreteProgram) or self.state is not State.AWAKE:
                return MISS
            if watcher:
                program = watcher.program_for(cache, self.name, program)
                assert isinstance(program, ConcreteProgram)
                return self._run(program, found)
            return self._run(program, found, function, args, kwargs)
        except ProgramFailed as failure:
            self._fail(failure)
            return MISS
        except NewResultType as stop:
            answers = stop.answers
        return run_again(Invocation(self.run, (function, args, kwargs), {}), answers)

    def _run(self, program: ConcreteProgram, found: Found, *call: Any) -> Any:
        return self.cache.run(program, found, *call) if call else program(*found)

    def _fail(self, failure: ProgramFailed) -> None:
        self._failures += 1
        if failure.refusal:
            self.refuse(failure.refusal)
        elif self._failures > _MOST_FAILURES:
            self.state = State.ASLEEP

    def _compile(self, call: Invocation) -> tuple[Compiled | None, Found]:
        cache, budget = self.cache, self.budget
        if not self._may_trace(call):
            return None, ((), ())
        with converting():
            program, found = cache.compile(call, None)
        self._traces, budget.spent = self._traces + 1, budget.spent + _PER_TRACE + cache.history.steps
        if isinstance(program, ConcreteProgram):
            self._judge(program)
        elif isinstance(program, ConversionError):
            self.refuse(program)
        elif self._errors:  # The first may have been the user's own.
            self.refuse(tracer_error(program))
        else:
            self._errors += 1
        return program, found

    def _may_trace(self, call: Invocation) -> bool:
        has_tensors = self.cache.latest is not None and not self.cache.latest.is_on_arrays
        if self._traces >= _FIRST_TRACES[has_tensors] + self.runs // _RUNS_PER_TRACE:
            self.refuse(self._restless(call))
        return self.state is State.AWAKE and (has_tensors or self.budget.spent < _PER_CALL)

    def _restless(self, call: Invocation) -> ConversionError:
        cause = self.cache.cause_of_miss(call)
        error = ConversionError(
            f"This would be compiled again and again{f', because {cause.reason}' if cause else ''}.",
            fix="Keep what changes in an array.",
            at=(cause and cause.at) or self.at,
        )
        error.trail = [(error.at.file, [error.at.line])] if error.at else []
        return error

    def _judge(self, program: ConcreteProgram) -> None:
        if self.has_programs or self.pays(program):
            self.has_programs = True
            self.budget.spent += program.is_on_arrays * (_PER_PROGRAM + _PER_COMPILED_OP * program.size)
        else:
            self.state = State.ASLEEP

    def pays(self, program: ConcreteProgram) -> bool:
        return program.pays

    def refuse(self, error: ConversionError) -> None:
        self.state, self.refusal = State.CUT, error._restated(error.at)

    def take_refusal(self) -> ConversionError | None:
        refusal, self.refusal = self.refusal, None
        return refusal

    def wake(self) -> None:
        if self.state is State.ASLEEP and not self._failures:
            self.state, self._traces = State.AWAKE, 0
            self.cache.forget()
            self.cache.history.sizes.clear()
