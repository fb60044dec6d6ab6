"""A program's steps as a reader knows them: by their ops, their shapes and the user's lines."""

from __future__ import annotations

import collections
from dataclasses import dataclass

from dy2static.executor.meter import MeteredProgram, Step
from dy2static.ir import dims, labels, ops
from dy2static.ir.errors import Span
from dy2static.ir.program import FUSION_GROUP, Operation, Program, Role, Var
from dy2static.ir.types import TensorType, dtype_kind

BOOKKEEPING = "(scalars, views and control flow)"
SCALAR_LOOP = "loop over scalars"
RESIDENT_LOOP = "resident loop"
_ITERATIONS = 10  # That an inner loop is taken to have, where time is shared out by estimate.


@dataclass(frozen=True)
class Kernel:
    """`ops` are what it does in one pass over memory. `phase` is "forward" or "backward"."""

    phase: str
    ops: tuple[str, ...]
    shape: str
    lines: tuple[Span, ...]

    @property
    def name(self) -> str:
        return labels.tally(self.ops) or BOOKKEEPING

    @property
    def where(self) -> str:
        if not self.lines:
            return ""
        first, *rest = self.lines
        others = (str(at.line) if at.file == first.file else labels.place(at) for at in rest)
        return ",".join([labels.place(first), *others])


Shares = dict[tuple[str, Span | None], float]


def located_readers(program: Program) -> dict[Var, Operation]:
    """An op that a pass has added may have no line. It goes with the first op that reads its result."""
    return {var: each for each in reversed(list(program.body.walk())) if each.location for var in each.inputs}


def described(program: MeteredProgram, is_backward: bool) -> list[tuple[Kernel, Shares]]:
    """For each step, its kernel, and the part of its time that each phase and line is estimated to take."""
    steps: list[tuple[Kernel, Shares]] = []
    readers = located_readers(program.program)
    for step in program.steps:
        located = [each for each in step.members if each.location]
        located = located or [readers[var] for each in step.operations for var in each.results if var in readers][:1]
        located = located or step.members
        shares: Shares = collections.defaultdict(float)
        costs = _costs(step, located)
        whole = sum(costs.values())
        for each, cost in costs.items():
            phase = "backward" if is_backward or Role.BACKWARD in each.role else "forward"
            shares[phase, each.location and each.location._replace(api="")] += cost / whole
        phase = max(shares, key=shares.__getitem__)[0]
        lines = tuple(sorted({at for _, at in shares if at}))
        if step.is_resident and (at := step.operations[0].location):
            lines = (at._replace(api=""),)
        steps.append((Kernel(phase, _names(step), _shape(step), lines), shares))
    return steps


def _names(step: Step) -> tuple[str, ...]:
    """A call to a library goes by the name of its routine."""
    if step.is_loop:
        return (RESIDENT_LOOP if step.is_resident else SCALAR_LOOP,)
    members = step.members if step.is_kernel else ()
    return tuple(each.attributes["callback"].name if each.op is ops.library_call else each.type for each in members)


def _costs(step: Step, members: list[Operation]) -> dict[Operation, int]:
    loops = [each for each in step.members if each.op.loops and step.is_loop]
    depths = collections.Counter(inner for loop in loops for inner in loop.blocks[0].walk())
    return {each: getattr(each.op, "cost", 1) * _ITERATIONS ** depths[each] for each in members}


def _shape(step: Step) -> str:
    """Of a fused kernel, that of its largest value. Of another op, those of its operands and result."""
    if not step.is_kernel or step.is_loop:
        return ""
    first = step.operations[0]
    if first.op is FUSION_GROUP:
        values = [var for each in step.members for var in (*each.results, *each.inputs)]
        return str(
            max(values, key=lambda var: (dims.static_size(var.shape), var.rank, dtype_kind(var.dtype) == "f")).type
        )
    operands = [str(list(var.shape)) for var in first.inputs if isinstance(var.type, TensorType) and var.shape]
    if first.type.startswith("matmul") and "shape" in first.attributes:  # Its second operand is packed into a vector.
        operands[1] = str(list(first.attributes["shape"]))
    operands[2:] = ["..."] * (first.type == "concat" and len(operands) > 2)
    return f"{' '.join(operands)} -> {first.results[0].type}".strip() if first.results else ""
