"""Programs that time their own steps and weigh what they save for backward. Ordinary programs have none of this.

A run is a series of *laps*: the clock is read as each step begins, and the time since the last
reading goes to the step before. So nothing is left out, and a step costs one reading.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dy2static.ir import ops, types
from dy2static.ir.ops.lists import Datum, SparseList
from dy2static.ir.program import FUSION_GROUP, Block, Operation, Program, Role, Var
from dy2static.ir.types import Array

from .base import Executable
from .plan.fusion import writes_one_element

MOST_LAPS = 50_000  # That one run lists. The totals count them all.
_BOOKKEEPING = (ops.dim, ops.constant, ops.undefined)

now = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC)  # The clock that C reads too.


@dataclass(eq=False)
class Step:
    """A kernel, or else neighbouring ops of one line that are too quick to time singly: scalars, views and lists.

    A loop that only reads and writes single elements is one kernel, since the clock would take longer than its body.
    So is one that `is_resident`: a GPU runs all of it in one launch. Spare steps follow that one, for the runs in
    which the GPU leaves the loop to the host.
    """

    operations: list[Operation]
    is_kernel: bool
    is_resident: bool = False
    is_spare: bool = False

    @property
    def members(self) -> list[Operation]:
        if self.is_loop:
            return [*self.operations, *self.operations[0].blocks[0].walk()]
        return [member for each in self.operations for member in _members(each)]

    @property
    def is_loop(self) -> bool:
        return self.is_kernel and self.operations[0].op.loops


def _members(operation: Operation) -> list[Operation]:
    return operation.blocks[0].ops if operation.op is FUSION_GROUP else [operation]


def _read_by_backward(block: Block) -> dict[Operation, list[Var]]:
    """In a program that takes its own gradient, the forward ops whose results wait for that."""
    backward = {each for each in block.ops if any(Role.BACKWARD in member.role for member in _members(each))}
    producers, found = block.producers(), dict[Operation, dict[Var, None]]()
    for var in (var for each in block.ops if each in backward for var in each.reads()):
        base = var
        while (made := producers.get(base)) and made.op.view:
            base = made.inputs[0]
        if made and made not in backward and made.op not in _BOOKKEEPING and not types.is_scalar(base.type):
            found.setdefault(made, {})[base] = None
    return {made: list(results) for made, results in found.items()}


def steps_of(block: Block, resident: Collection[Operation] = (), is_spare: bool = False) -> Iterator[Step]:
    step: Step | None = None
    for operation in block.ops:
        if is_resident := operation in resident:
            yield Step([operation], True, True, is_spare)
            step = None
        is_kernel, last = _is_kernel(operation), step.operations[-1] if step else None
        if step and last and not (is_kernel or step.is_kernel or last.blocks) and _is_alike(operation, last):
            step.operations.append(operation)
        else:
            yield (step := Step([operation], is_kernel, False, is_spare or is_resident))
        for inner in () if is_kernel else operation.blocks:
            yield from steps_of(inner, resident, is_spare or is_resident)


def _is_kernel(operation: Operation) -> bool:
    op, values = operation.op, (*operation.inputs, *operation.results)
    if op is FUSION_GROUP or op.calls_python:
        return True
    if op.loops:
        body = operation.blocks[0]
        return all(each.op.loops or writes_one_element(each) or not _is_kernel(each) for each in body.walk())
    has_lists = any(isinstance(var.type, types.ListType) for var in values)
    return not (operation.blocks or op.view or op in _BOOKKEEPING or has_lists) and any(var.shape for var in values)


def _is_alike(operation: Operation, other: Operation) -> bool:
    line, other_line = (each.location and each.location[:2] for each in (operation, other))
    return line is None or line == other_line


@dataclass
class Run:
    """Times are nanoseconds of `now`."""

    program: MeteredProgram
    is_backward: bool
    start: int
    end: int
    counts: Array  # By step.
    times: Array
    laps: Array  # Rows of a step's number and its start. The last one only ends the one before.
    saved_bytes: list[int]  # Of `program.saved`. Scalars outside lists, and the program's own inputs, take none.
    lap_cost: float  # How much of each lap's time is the reading of the clock.


class MeteredProgram:
    """`program` is what really runs, after fusion. Each subclass is an `Executable` that reports its runs."""

    def __init__(self, program: Program, kept: int, request: Metered, resident: Collection[Operation] = ()) -> None:
        self.program, self.report = program, request.report
        self.kept = program.body.yields[len(program.body.yields) - kept :] if request.weighs else []
        self.waiting = _read_by_backward(program.body) if request.weighs else {}  # Weighed as they are made.
        self.saved = [*self.kept, *(var for results in self.waiting.values() for var in results)]
        self.steps = list(steps_of(program.body, resident))
        self.step_numbers = {step.operations[0]: number for number, step in enumerate(self.steps)}


class Metered(str):
    """An executor's name that asks `prepare` for metered programs. It reaches a backward that is compiled later."""

    report: Callable[[Run], None]
    weighs: bool  # Whether it also weighs what is saved for backward, which would disturb the times.

    def __new__(cls, name: str, report: Callable[[Run], None], weighs: bool) -> Metered:
        made = super().__new__(cls, name)
        made.report, made.weighs = report, weighs
        return made


class _Laps:
    """As runtime/meter.h, for the interpreters."""

    def __init__(self, step_count: int) -> None:
        self.counts, self.times = [0] * (step_count + 1), [0] * (step_count + 1)
        self.laps: list[tuple[int, int]] = []
        self.step, self.start = step_count, now()

    def begin(self, step: int) -> None:
        start = now()
        self.times[self.step] += start - self.start
        self.counts[step] += 1
        self.step, self.start = step, start
        if len(self.laps) < MOST_LAPS:
            self.laps.append((step, start))

    def rename(self, step: int) -> None:
        """The lap that has begun turns out to be of this step."""
        self.counts[self.step] -= 1
        self.counts[step] += 1
        if self.laps[-1] == (self.step, self.start):
            self.laps[-1] = step, self.start
        self.step = step


@functools.cache
def _lap_cost() -> float:
    laps = _Laps(1)
    for _ in range(200):
        laps.begin(0)
    return float(np.median(np.diff([start for _, start in laps.laps])))


class Resident(Protocol):
    """A loop that may run as one kernel. If it does, it calls `on_launch` first."""

    on_launch: Callable[[], object] | None


class Watchable(Executable, Protocol):
    """An executor whose control flow runs in Python."""

    program: Program
    kept: int

    @property
    def synchronize(self) -> Callable[[], None] | None: ...
    def watch(
        self, before: Callable[[Operation], object], after: Callable[[Operation, Sequence[Any]], object]
    ) -> Mapping[Operation, Resident] | None:
        """Returns the loops that may run as one kernel."""


class MeteredInterpreter(MeteredProgram):
    def __init__(self, interpreter: Watchable, request: Metered) -> None:
        resident = interpreter.watch(self._before, self._after) or {}
        super().__init__(interpreter.program, interpreter.kept, request, resident)
        for number, step in enumerate(self.steps):
            if step.is_resident:
                resident[step.operations[0]].on_launch = functools.partial(self._rename, number)
        self._interpreter = interpreter
        self._wait = interpreter.synchronize  # A step has not ended until the device has caught up.

    def _before(self, operation: Operation) -> None:
        if (number := self.step_numbers.get(operation)) is not None:
            self._begin(number)

    def _after(self, operation: Operation, results: Sequence[Datum]) -> None:
        for var in self.waiting.get(operation, ()):
            self._weights[var] = _weight(results[operation.results.index(var)], self._lent, self._weighed)

    def _rename(self, step: int) -> None:
        self._laps.rename(step)

    def _begin(self, step: int) -> None:
        if self._wait:
            self._wait()
        self._laps.begin(step)

    def __call__(
        self, arrays: Sequence[Array], bundle: list[Datum] | None = None, keep_bundle: bool = False, /
    ) -> Sequence[Any]:
        laps = self._laps = _Laps(len(self.steps))
        start = laps.start
        self._lent, self._weighed, self._weights = {id(_base(array)) for array in arrays}, set[int](), dict[Var, int]()
        outputs = self._interpreter(arrays, bundle, keep_bundle)
        self._begin(len(self.steps))
        for var, value in zip(self.kept, outputs[-1], strict=False):
            if not types.is_scalar(var.type) and var not in self._weights:
                self._weights[var] = _weight(value, self._lent, self._weighed)
        saved = [self._weights.pop(var, 0) for var in self.saved]
        counts, times, listed = np.array(laps.counts[:-1]), np.array(laps.times[:-1]), np.array(laps.laps)
        self.report(Run(self, bundle is not None, start, laps.start, counts, times, listed, saved, _lap_cost()))
        return outputs


def _base(array: Array) -> Array:
    return array if array.base is None else array.base


def _weight(value: Datum, lent: set[int], weighed: set[int]) -> int:
    """`weighed` collects addresses, since several saved values may be one buffer."""
    if isinstance(value, SparseList):
        return sum(_weight(item, lent, weighed) for item in value.items().values())
    if value.shape:
        address = value.ctypes.data if isinstance(value, np.ndarray) else id(value)
        if id(_base(value)) in lent or address in weighed:
            return 0
        weighed.add(address)
    return int(value.size * value.dtype.itemsize)
