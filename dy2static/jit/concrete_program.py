"""One compiled version of a function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

from dy2static import executor
from dy2static.executor import locks, places
from dy2static.executor.places import CPU, Place
from dy2static.ir import passes
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Program

from ..autograd.traced import late_reads
from ..autograd.traced.tape import tape_of
from ..core.eager.placement import apart_from, program_place
from ..core.eager.values import EagerValue
from ..core.front import IN_USE
from ..core.number import limit_behind
from ..core.speculation import PROMOTE_NUMBERS, PROMOTE_SIZES, ROLL_LOOPS
from ..runtime.capture.tracing import FunctionTrace
from ..runtime.capture.writes import result_and_writes
from ..runtime.control.effects import Call, running
from ..runtime.control.recipes import RecipeBuilder
from ..runtime.objects.journal import Transaction
from ..tensor.front import TensorFront
from .partial_program import PartialProgram
from .program_node import node_of

Found: TypeAlias = tuple[Sequence[EagerValue], Sequence[Any]]  # By a guard: the inputs, and the outside objects.
Guard: TypeAlias = Callable[..., Found | None]

_compiling = locks.awaited_by_fork()  # One for all programs, since a compilation uses every core.


class ProgramFailed(Exception):
    """The run raised before it had changed anything, so the call can be made eagerly instead."""

    refusal: ConversionError | None = None  # Why there is no program, should the eager call succeed.
    reason = ""  # Why a program on arrays failed, if the function has no `except` that would explain that.


class CallTrace(FunctionTrace):
    """The trace of a call. Recipes turn its outputs back into the result, and the writes to the user's objects."""

    def conclude(self, returned: object, writes: Transaction) -> None:
        builder, tensors = RecipeBuilder(self), self.fronts[TensorFront.name]
        assert isinstance(tensors, TensorFront)
        self.result, self.writes = result_and_writes(builder, returned, writes)
        values = self.guards.box_values
        self.steady = [i for i, box in tensors.parameters.items() if values[id(box)] is self.root.params[i]]
        self.late_reads = late_reads.conclude(self, tensors.late_reads, writes, builder)
        self.finish(list(builder.outputs))

    def guard(self, has_failed: bool) -> Guard:
        """The guard of a failed trace gives no inputs. It only recognises the calls that would fail alike."""
        if has_failed:
            self.guards.inputs.clear()
        else:
            late_reads.guard_custom_ops(self, tape_of(self).late_reads, self.late_reads)
        return self.guards.compile([] if has_failed else list(self.exposed))


@final
class ConcreteProgram:
    """`main_program` is the forward program as traced; `partial_program` runs it, and its backward."""

    def __init__(self, trace: CallTrace, backend: str | None) -> None:
        self.main_program = Program(trace.root)
        passes.verify_if_asked(self.main_program)
        passes.remove_dead_code(self.main_program.body)
        self._backend, self._compiled = backend, dict[Place, PartialProgram]()
        self._result, self._writes, self._steady = trace.result, trace.writes, trace.steady
        self._calls_host, self._handles_errors = trace.calls_host, trace.handles_errors
        self._late_reads = trace.late_reads or None
        used = [front for front in trace.fronts.values() if front.is_used]
        self.fronts = {front.name for front in used}
        self._place = next(filter(None, (front.place() for front in used)), None)
        self._library_raises = any(front.reruns_on_error for front in used)
        # Python's arithmetic on a number that we chose to trace may pass the limits of a traced one.
        may_overflow = not trace.guards.relied_on.isdisjoint((PROMOTE_NUMBERS, PROMOTE_SIZES, ROLL_LOOPS))
        # A failed run is repeated eagerly where eager mode would get further, or would have had effects by then.
        self._reruns_on_error = (
            trace.handles_errors
            or bool(trace.writes)
            or (may_overflow and not trace.calls_host)
            or (self._library_raises and not trace.has_observable_effects)
        )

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

    def __call__(self, inputs: Sequence[EagerValue], objects: Sequence[Any]) -> Any:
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
        postponed: list[Callable[[], None]] = []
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
                if self._library_raises and not self._handles_errors:
                    failure.reason = f"{type(error).__name__}: {error}"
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
            if self._place:  # An executor may give a view of an input, which is about to be written to.
                pairs = zip(outputs, apart_from([each.array for each in outputs], inputs), strict=True)
                outputs = [each if each.array is new else EagerValue(new) for each, new in pairs]
            # Every value is made before any is stored, since making a view reads its base.
            pending = [(write, write.value(outputs, objects, memo)) for write in self._writes]
            for write, value in pending:
                write.store(write.owner(outputs, objects, memo), value)
        for action in postponed:
            action()
        result = self._result(outputs, objects, memo)
        if self._late_reads is not None and (node := node_of(outputs)) is not None:
            node.watched = self._late_reads.record(objects, memo)
        return result


Compiled: TypeAlias = ConcreteProgram | Exception  # What tracing a call gave.
