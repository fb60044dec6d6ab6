"""One compiled version of a function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from dy2static import executor
from dy2static.executor import locks, places
from dy2static.executor.places import CPU, Place
from dy2static.ir import passes
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Program

from ..autograd.placement import program_place
from ..runtime.array_results import IN_USE, apart_from
from ..runtime.effects import Call, running
from ..runtime.outcome import Outcome
from ..tensor.number import limit_behind
from .partial_program import PartialProgram
from .program_node import node_of

_compiling = locks.awaited_by_fork()  # One for all programs, since a compilation uses every core.


class ProgramFailed(Exception):
    """The run raised before it had changed anything, so the call can be made eagerly instead."""

    refusal: ConversionError | None = None  # Why there is no program, should the eager call succeed.
    reason = ""  # Why a program on arrays failed, if the function has no `except` that would explain that.


class ConcreteProgram:
    """`main_program` is the forward program as traced; `partial_program` runs it, and its backward."""

    def __init__(self, outcome: Outcome, backend: str | None) -> None:
        self.main_program: Program = outcome.program
        passes.verify_if_asked(self.main_program)
        passes.remove_dead_code(self.main_program.body)
        self._backend, self._compiled = backend, dict[Place, PartialProgram]()
        self._result, self._writes, self._steady = outcome.result, outcome.writes, outcome.steady
        self._place, self.has_arrays = outcome.place, outcome.has_arrays
        self._calls_host, self._reruns_on_error = outcome.calls_host, outcome.reruns_on_error
        self._handles_errors, self._late_reads = outcome.handles_errors, outcome.late_reads or None

    @property
    def partial_program(self) -> PartialProgram:
        """The one for the default device."""
        return self._compiled_for(self._place or places.default())

    def _compiled_for(self, place: Place) -> PartialProgram:
        with _compiling:
            if place not in self._compiled:
                build = functools.partial(PartialProgram, self.main_program, place=place, steady=self._steady)
                self._compiled[place] = executor.with_fallback(build, self._backend, place)
        return self._compiled[place]

    def __call__(self, inputs: Sequence[Any], objects: Sequence[Any]) -> Any:
        try:
            place = CPU if places.state.is_simple else self._place or program_place(inputs)
        except ValueError as mixed:  # Eager mode may move the tensors before they meet, or else names the line.
            failure = ProgramFailed()
            failure.refusal = ConversionError(
                "This function reads tensors that are on different devices.",
                why="A compiled program runs on one device.",
                fix="Move them to one device before the call.",
            )
            raise failure from mixed
        program = self._compiled.get(place) or self._compiled_for(place)
        postponed: list[Callable[[], Any]] = []
        call = Call(objects, postponed if self._reruns_on_error else None) if self._calls_host else None
        if call and program.targets:
            call.answers = {}
        token = call and running.set(call)
        try:
            outputs = program(inputs)
        except (Exception, SystemExit) as error:
            limit = limit_behind(error)
            is_repeatable = self._reruns_on_error or (limit is not None and not (call and call.has_acted))
            # Eager mode would only run out of memory again, and its BLAS may then end the process.
            if self._handles_errors if isinstance(error, MemoryError) else is_repeatable:
                for undo in call.undo.values() if call else ():
                    undo()
                failure = ProgramFailed()
                failure.reason = (
                    "" if self._handles_errors or not self.has_arrays else f"{type(error).__name__}: {error}"
                )
                raise failure from None
            if limit is not None:
                raise ConversionError(
                    f"The program stopped where Python does not: {limit}.",
                    why="It has printed or called Python by now, so the call cannot be made again eagerly.",
                    fix="Compute this number as a float, or outside the converted function.",
                    at=getattr(error, "_location", None),
                ) from error
            raise
        finally:
            if call and token:
                running.reset(token)
                for lock in call.locks:
                    lock.release()
        memo: dict[int, Any] = {IN_USE: [value.array for value in inputs]} if self._place else {}
        if self._writes:
            outputs = apart_from(inputs, outputs) if self._place else outputs
            # Every value is made before any is stored, since making a view reads its base.
            pending = [(write, write.value(outputs, objects, memo)) for write in self._writes]
            for write, value in pending:
                write.store(write.owner(outputs, objects, memo), value)
        for action in postponed:
            action()
        result = self._result(outputs, objects, memo)
        if self._late_reads is not None and (node := node_of(outputs)) is not None:
            node.watch(self._late_reads, objects, memo)
        return result
