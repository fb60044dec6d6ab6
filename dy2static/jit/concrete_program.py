"""One compiled version of a function."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol, TypeAlias, final

from dy2static import executor
from dy2static.executor import locks, places
from dy2static.executor.cpu.direct import is_native
from dy2static.executor.cuda.device import open_gpu
from dy2static.executor.places import CPU, Place
from dy2static.executor.plan.loads import lent_arrays
from dy2static.ir import passes
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Program

from ..autograd.traced import late_reads
from ..autograd.traced.tape import tape_of
from ..core.eager.placement import owner_of_memory, program_place
from ..core.eager.values import EagerValue
from ..core.front import IN_USE, Recipe
from ..runtime.capture.tracing import FunctionTrace
from ..runtime.control import safepoints
from ..runtime.control.effects import Call, running
from ..runtime.control.identities import Objects
from ..runtime.control.recipes import RecipeBuilder
from ..runtime.control.writes import Write, commit, result_and_writes
from ..runtime.objects.journal import Transaction
from ..runtime.objects.lineages import Site
from ..runtime.objects.signals import HeldSignals
from ..runtime.python import calling_out, kept_arrays
from ..tensor.front import TensorFront
from . import worth
from .partial_program import PartialProgram
from .program_node import node_of
from .restarting import Restart
from .sharing import refuse_lost_sharing
from .shortcuts import Ending, Entrance, Shortcut, shortcut

Found: TypeAlias = tuple[Sequence[EagerValue], Sequence[Any]]  # By a guard: the inputs, and the outside objects.
Guard: TypeAlias = Callable[..., Found | None]

_MOST_OPS_ON_A_BUDGET = 8_000  # The C compiler takes about a millisecond for each.
_origin = operator.attrgetter("origin")
_compiling = locks.awaited_by_fork()  # One for all programs, since a compilation uses every core.


class ProgramFailed(Exception):
    """The run raised before it had done anything observable, so the call can be made eagerly instead."""

    refusal: ConversionError | None = None  # Why there is no program, should the eager call succeed.
    reason = ""  # Why a program on arrays failed, if the function has no `except` that would explain that.


class CallTrace(FunctionTrace):
    """The trace of a call. Recipes turn its outputs back into the result, and the writes to the user's objects."""

    recipes_kind = RecipeBuilder

    def add_outputs(self, builder: RecipeBuilder) -> None:
        """Beyond those of the result and the writes."""

    def conclude(self, returned: object, transaction: Transaction) -> None:
        builder, tensors = self.recipes_kind(self), self.fronts[TensorFront.name]
        assert isinstance(tensors, TensorFront)
        with self.unchecked():
            values = self.guards.box_values
            self.steady = [i for i, box in tensors.parameters.items() if values[id(box)] is self.root.params[i]]
            calling_out.conclude(self)
            self.result, self.writes = result_and_writes(builder, returned, transaction)
            if self.policy.sequel:
                refuse_lost_sharing(builder, self.policy.sequel.writes)
            self.late_reads = late_reads.conclude(self, tensors.late_reads, transaction, builder)
            self.add_outputs(builder)
        self.finish(list(builder.outputs))
        if self.budget and sum(1 for _ in self.root.walk()) > _MOST_OPS_ON_A_BUDGET:
            raise self.over_budget()
        for front in self.fronts.values():
            front.finish()
        self.restart = Restart(self, bool(self.writes))
        self.holds_signals |= self.has_observable_effects and (self.handles_errors or bool(self.writes))
        if self.holds_signals:
            safepoints.complete(self.root)

    def guard(self, has_failed: bool) -> Guard:
        """The guard of a failed trace gives no inputs. It only recognises the calls that would fail alike."""
        if has_failed:
            self.guards.inputs.clear()
        else:
            late_reads.guard_custom_ops(self, tape_of(self).late_reads, self.late_reads)
        return self.guards.compile([] if has_failed else list(self.exposed))


class Taping(Protocol):
    """What a program does besides, as a piece of a function that is being differentiated."""

    def inputs(self, given: Sequence[EagerValue], objects: Sequence[Any], lent: set[int]) -> list[EagerValue]: ...
    def outputs(self, outputs: Sequence[EagerValue], objects: Sequence[Any]) -> None: ...
    def filled(self, view: Any, source: Any) -> None: ...
    def failed(self, error: BaseException) -> None: ...


@final
class ConcreteProgram:
    """`main_program` is the forward program as traced; `partial_program` runs it, and its backward."""

    def __init__(self, trace: CallTrace, backend: str | None, taping: Taping | None = None) -> None:
        self.main_program, self._taping = Program(trace.root), taping
        passes.verify_if_asked(self.main_program)
        passes.remove_dead_code(self.main_program.body)
        self._backend, self._compiled = backend, dict[Place, PartialProgram]()
        self._steady = trace.steady
        self._is_swept_twice = bool(trace.policy.sequel and trace.policy.sequel.differentiates_twice)
        self._calls_host, self._holds_signals, self._restart = trace.calls_host, trace.holds_signals, trace.restart
        used = [front for front in trace.fronts.values() if front.is_used]
        self.fronts = {front.name for front in used}
        self._place = next(filter(None, (front.place() for front in used)), None)
        self._boundary = next(filter(None, (front.boundary() for front in used)), None)
        self._needs_call = trace.calls_host or trace.holds_signals or bool(self._restart.backed_up)
        sites = trace.lineages.sites if trace.lineages.are_carried else None
        gives_arrays = bool(self._place) and not taping
        self._ending = _Ending(trace.result, trace.writes, trace.late_reads or None, gives_arrays, sites, taping)
        is_direct = self._place == CPU and not (self._needs_call or trace.late_reads or taping)
        self._entrance = Entrance.of(trace.guards, list(trace.exposed)) if is_direct else None
        self.is_on_arrays, self._guard_lines = not used or self._place is not None, len(trace.guards.lines)

    @property
    def size(self) -> int:
        return sum(1 for _ in self.main_program.body.walk())

    @property
    def pays(self) -> bool:
        """Whether it is likely to beat Python."""
        is_eager_slow = not self.is_on_arrays or self._place not in (None, CPU)
        return worth.pays(self.main_program.body, self._guard_lines, self._entrance is not None, is_eager_slow)

    @functools.cached_property
    def loses(self) -> bool:
        """Whether its calls to Python cost more than it saves, so that a function had better run as it is written."""
        is_free = self._backend is None and not os.environ.get("DY2STATIC_EXECUTOR")
        return is_free and self._calls_host and not self.pays

    @functools.cached_property
    def shortcut(self) -> Shortcut | None:
        """For a native program on NumPy's arrays alone, which neither calls Python nor records gradients."""
        if self._entrance is None:
            return None
        program, body = self._compiled_for(CPU), self.main_program.body
        if program.targets or not is_native(program.run) or lent_arrays(body, only_strided=True):
            return None
        finish, fail = functools.partial(self._ending, ()), functools.partial(_fail, self._restart, None)
        ending = Ending(self._ending.result, self._ending.writes, finish, fail)
        return shortcut(self._entrance, program.run, body, ending)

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
        if not self._needs_call:
            return self._run(program, inputs, objects, None)
        origins = [each.origin for each in inputs if each.origin] if program.sources else ()
        call = Call(objects, origins, answers={} if program.targets else None, undo=self._restart.backups(objects))
        token = running.set(call)
        try:
            if not self._holds_signals:
                return self._run(program, inputs, objects, call)
            with HeldSignals() as call.signals:
                return self._run(program, inputs, objects, call)
        finally:
            running.reset(token)

    def _run(
        self, program: PartialProgram, inputs: Sequence[EagerValue], objects: Sequence[Any], call: Call | None
    ) -> Any:
        try:
            given = self._taping.inputs(inputs, objects, program.lent) if self._taping else inputs
            outputs = self._boundary(program, given) if self._boundary else program(given)
        except BaseException as error:
            _fail(self._restart, call, error, self._taping)
        finally:
            if call:
                call.release_locks()
        if self._place and self._place.gpu is not None:  # The caller's library would never raise our bad index.
            open_gpu(self._place.gpu).settle()
        if self._is_swept_twice and (node := node_of(outputs)):
            node.waits_for_all = True
        if self._taping:
            self._taping.outputs(outputs, objects)
        return self._ending(inputs, outputs, objects, call)


@dataclass(frozen=True)
class _Ending:
    """What a call does once its program has run."""

    result: Recipe
    writes: Sequence[Write]
    late_reads: late_reads.LateReads | None
    gives_arrays: bool  # If not, each array is a copy.
    sites: Sequence[Site] | None  # If the recipes go by lineages.
    taping: Taping | None

    def __call__(
        self,
        inputs: Sequence[EagerValue],
        outputs: Sequence[EagerValue],
        objects: Sequence[Any],
        call: Call | None = None,
    ) -> Any:
        memo: dict[int, Any] = {}
        if self.gives_arrays and not all(map(_origin, outputs)):  # One that is on a tape has been given out already.
            memo[IN_USE] = {owner_of_memory(each.elements) for each in inputs}
        if self.sites is not None:
            recipes = [*(write.value for write in self.writes), self.result]
            found = Objects(self.sites, objects, call.kept if call else {})
            found.on_fill = self.taping.filled if self.taping else found.on_fill
            found.join(lambda trial: [recipe(outputs, objects, trial) for recipe in recipes], memo)
        if self.writes:
            commit(self.writes, outputs, objects, memo, call.stored if call else None)
        result = self.result(outputs, objects, memo)
        if call and call.handed:
            kept_arrays.still_held(call, set(map(id, found.made.values())))
        if self.late_reads is not None and (node := node_of(outputs)) is not None:
            node.watched = self.late_reads.record(objects, memo)
        return result


def _fail(restart: Restart, call: Call | None, error: BaseException, taping: Taping | None = None) -> NoReturn:
    if (reason := restart.after(error, call)) is None:
        if taping:
            taping.failed(error)
        raise error
    failure = ProgramFailed()
    failure.reason = reason
    raise failure from None


Compiled: TypeAlias = ConcreteProgram | Exception  # What tracing a call gave.
