"""`explain`: what conversion made of one call."""

from __future__ import annotations

import collections
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from dy2static.backward import checkpoints
from dy2static.executor.meter import Run
from dy2static.ir import labels, ops
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.program import Operation, Program, Var

from ..core.structures import Invocation
from ..jit.recompiles import Recompilation
from ..jit.tracebacks import hiding_our_frames
from .conditions import Condition, conditions_of
from .dry_run import dry_running, seeds_for
from .kernels import Kernel, described, located_readers
from .observer import Fallback, MeteringObserver
from .state import State
from .tables import counted, size, source, table

_MOST_KERNELS, _MOST_SAVED, _MOST_RECOMPILATIONS = 30, 10, 10  # That are printed.


@dataclass(frozen=True)
class Saved:
    """A value that forward keeps for backward, and the op and line that made it."""

    bytes: int
    type: str
    op: str
    at: Span | None


@dataclass(frozen=True)
class CompiledProgram:
    """`traced` is as the trace made it. `forward` and `backward` are what runs, after fusion."""

    function: str
    traced: Program
    forward: Program | None
    backward: Program | None


@dataclass(frozen=True)
class Piece:
    """Some statements, or a callee, of a function that has been cut."""

    name: str
    at: Span
    is_compiled: bool  # If not, it has too little work to pay for a call.
    runs: int


@dataclass(frozen=True, repr=False)
class Explanation:
    function: str
    executor: str
    programs: list[CompiledProgram]
    conditions: list[Condition]
    fallbacks: list[Fallback]
    recompilations: list[Recompilation]
    kernels: list[Kernel]
    saved: list[Saved]
    pieces: list[Piece]
    checkpointed: list[Span]  # The loops that keep checkpoints once they pass the budget.

    @property
    def saved_bytes(self) -> int:
        return sum(each.bytes for each in self.saved)

    def __repr__(self) -> str:
        conditions = [(labels.place(each.at), each.code, each.kind, each.outcome) for each in self.conditions]
        lines = [self._summary(), *table("Conditions and loops", "line|code|decided in|outcome", conditions)]
        pieces = [
            (each.name, f"compiled, {counted(each.runs, 'run')}" if each.is_compiled else "left to Python")
            for each in self.pieces
        ]
        lines += table("Pieces", "piece|how it runs", pieces)
        loops = [(labels.place(at), source(at)) for at in self.checkpointed]
        lines += table(f"Loops with checkpoints beyond {size(checkpoints.budget())}", "line|code", loops)
        latest = self.recompilations[-_MOST_RECOMPILATIONS:]
        some = f" (the last {len(latest)})" * (len(latest) < len(self.recompilations))
        for title, entries in (("Fallbacks", self.fallbacks), (f"Recompilations{some}", latest)):
            lines += ["", title] * bool(entries) + [textwrap.indent(str(each), "  ") for each in entries]
        for phase in ("forward", "backward"):
            alike = collections.Counter(each for each in self.kernels if each.phase == phase)
            rows = [(each.where, count, each.name, each.shape) for each, count in alike.items()]
            title = f"{phase.title()}: {counted(alike.total(), 'kernel')}"
            lines += table(title, "line|>copies|ops|shape", rows, _MOST_KERNELS, "kernels")
        by_line = collections.defaultdict[tuple[str, str], list[Saved]](list)
        for each in self.saved:
            by_line[labels.place(each.at), source(each.at)].append(each)
        totals = sorted(((sum(each.bytes for each in saved), line) for line, saved in by_line.items()), reverse=True)
        saved_rows = [(size(total), len(by_line[line]), *line) for total, line in totals]
        title = f"Saved for backward: {size(self.saved_bytes)}"
        return "\n".join(lines + table(title, ">size|>values|line|code", saved_rows, _MOST_SAVED, "saved"))

    def _summary(self) -> str:
        where = f"on the {self.executor} executor"
        if not self.programs:
            return f"`{self.function}` has no program."
        if not self.fallbacks:
            return f"`{self.function}` runs as {counted(len(self.programs), 'program')}, {where}."
        compiled = ", ".join(dict.fromkeys(f"`{each.function}`" for each in self.programs))
        return f"`{self.function}` runs partly eagerly. These are compiled, {where}: {compiled}."


@hiding_our_frames
def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What conversion makes of `function(*args, **kwargs)`, line by line.

    The result lists the conditions, fallbacks, recompilations, kernels and values saved for backward.
    The call is made once, with its backward, and its effects are then undone.
    """
    observer = MeteringObserver(measures_memory=True)
    with dry_running("explain", Invocation(function, args, kwargs)) as dry_run, dry_run.from_the_start(observer):
        try:
            results = State({"result": dry_run.call.run()})
            if not dry_run.has_trained():
                dry_run.gradients(seeds_for(results))
        except ConversionError as error:  # The refusal that `full_graph` raises is part of the explanation.
            if all(str(each.error) != str(error) for each in observer.fallbacks.values()):
                raise
    programs, conditions = [], []
    for program, (name, entry) in observer.programs.items():
        programs.append(CompiledProgram(name, program.main_program, *observer.what_ran(program)))
        conditions += conditions_of(entry.decisions, program.main_program) if entry else []
    firsts = {run.program: run for _, run in observer.runs}
    return Explanation(
        dry_run.name,
        observer.executors(),
        programs,
        sorted(dict.fromkeys(conditions), key=lambda each: each.at[:2]),
        list(observer.fallbacks.values()),
        [each for cache in observer.caches for each in cache.recompilations],
        [kernel for run in firsts.values() for kernel in _kernels_of(run)],
        [each for _, run in observer.runs if not run.is_backward for each in _saved_by(run)],
        [Piece(each.name, each.at, each.has_programs, each.runs) for each in observer.parts()],
        sorted({at for each in programs for at in _checkpointed(each.forward or each.traced)}),
    )


def _kernels_of(run: Run) -> Iterator[Kernel]:
    """A resident loop is listed in the form in which it ran."""
    steps = run.program.steps
    for number, (kernel, _) in enumerate(described(run.program, run.is_backward)):
        is_replaced = steps[number].is_spare or (steps[number].is_resident and run.counts[number + 1])
        if kernel.ops and (run.counts[number] or not is_replaced):
            yield kernel


def _checkpointed(program: Program) -> Iterator[Span]:
    for operation in program.body.walk():
        if operation.location and any(var.name == checkpoints.NAME for var in operation.results):
            yield operation.location


def _saved_by(run: Run) -> Iterator[Saved]:
    producers = {var: operation for operation in run.program.program.body.walk() for var in operation.results}
    readers = located_readers(run.program.program)
    for var, count in zip(run.program.saved, run.saved_bytes, strict=True):
        if count:
            made = _producer(var, producers)
            located = made if made and made.location else readers.get(var)
            yield Saved(count, str(var.type), made.type if made else "", located.location if located else None)


def _producer(var: Var, producers: dict[Var, Operation]) -> Operation | None:
    """The innermost op that computes the value, or each item of it."""
    made = producers.get(var)
    if made is None or not made.blocks:
        return made
    inner = (_producer(edge.source, producers) for edge in made.edges() if edge.target is var and edge.taken)
    return next((each for each in inner if each and each.location and each.op is not ops.undefined), made)
