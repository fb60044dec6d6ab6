"""The plan of a fusion group: one kernel, and a second, small one for each total that several teams share."""

from __future__ import annotations

import math
from collections.abc import Mapping

from dy2static.ir import dims, ops
from dy2static.ir.dims import Symbol
from dy2static.ir.program import Operation, Var

from ..plan.fusion import Kind, data_operands
from ..plan.kernel import KernelPlan, Step, literal
from ..plan.strides import StridePlan
from .kernel_text import KernelText, Tiling, spans_columns
from .launch import team_for
from .plan import Plan, Ref, Scalar, Sizes
from .reductions import reduce

_LONG_ROW = 1 << 16  # One block would take a good part of a millisecond.
_LEAST_BLOCKS = 32
_FEW_ROWS = 32  # A team walks them sooner than a second kernel could start.


class Group:
    """`operands` are those that a run passes. The `constants` among the rest are compiled in."""

    def __init__(self, operation: Operation, strides: StridePlan, constants: Mapping[Var, float]) -> None:
        self.operation, self.kernel, self.strides = operation, KernelPlan(operation, strides), strides
        self.members, inside = operation.blocks[0].ops, operation.blocks[0].producers()
        read = dict.fromkeys(var for each in self.members for var in data_operands(each) if var not in inside)
        self.constants = {var: constants[var] for var in read if var in constants}
        self.operands = [var for var in read if var not in constants]

    def plan(self, plan: Plan, sizes: Mapping[Symbol, int]) -> bool:
        """False if its ops had better run one by one: it has no elements, or a few long rows for a block each."""
        kernel, row_shape = self.kernel, _evaluated(self.kernel.row_shape, sizes)
        n, reductions = dims.evaluate(kernel.length, sizes), [step for step in kernel.steps if step.reduces]
        needs_rows = any(step.kind is Kind.ROW and step.readers for step in reductions)
        if not math.prod(row_shape) * n or (needs_rows and n >= _LONG_ROW and math.prod(row_shape) < _LEAST_BLOCKS):
            return False
        places: dict[Var, Ref | Scalar | str] = {var: literal(x, var.dtype) for var, x in self.constants.items()}
        for var in self.operands:
            places[var] = plan.operand(var.dtype, _evaluated(var.shape, sizes)) if var.shape else plan.scalar(var.dtype)
        tiling = _tile(reductions, row_shape, n, needs_rows, plan.busy_threads) if reductions else None
        stage = plan.stage("fused", tiling.units * tiling.team if tiling else math.prod(row_shape) * n)
        results: dict[Var, Ref] = {}
        for step in (each for each in kernel.steps if each.store):
            assert step.store is not None
            var, shape = step.store.var, _evaluated(step.store.var.shape, sizes)
            partial, axes = _partial_results(step, row_shape, n, tiling) if tiling and step.reduces else (shape, ())
            is_complete = math.prod(partial) == math.prod(shape)
            results[var] = places[var] = written = plan.new(shape if is_complete else partial, var.dtype)
            if not is_complete:
                assert isinstance(step.operation.op, ops.Reduction)
                results[var] = reduce(plan, written, op=step.operation.op, result=shape, axes=axes)
        KernelText(kernel, stage, places, sizes, tiling)
        plan.results = [results[var] for var in self.operation.results]
        return True


def _evaluated(shape: dims.Shape, sizes: Mapping[Symbol, int]) -> Sizes:
    return tuple(dims.evaluate(dim, sizes) for dim in shape)


def _tile(reductions: list[Step], row_shape: Sizes, n: int, needs_rows: bool, busy: int) -> Tiling:
    team, rows, last = team_for(n), math.prod(row_shape), row_shape[-1] if row_shape else 1
    columns = [step.store for step in reductions if step.store and spans_columns(step)]
    if needs_rows or (not columns and rows * team >= busy):
        span = n
    else:
        span = team if len(columns) == len(reductions) else 16 * team
    segments, chunk_rows = -(-n // span), 1
    if columns and row_shape and all(store.outer[-1] == 0 for store in columns):
        chunk_rows = last if last <= _FEW_ROWS else max(rows * segments * team // busy, 2 if needs_rows else 4)
    chunks = -(-last // chunk_rows)
    return Tiling(team, rows // last * chunks * segments, segments, span, chunks)


def _partial_results(step: Step, row_shape: Sizes, n: int, tiling: Tiling) -> tuple[Sizes, Sizes]:
    """The shape of what the kernel writes for a reduction, and the axes of that which are still to be reduced."""
    assert step.store is not None
    axes = tuple(axis for axis, stride in enumerate(step.store.outer) if stride == 0)
    if spans_columns(step):
        return (*row_shape[:-1], tiling.chunks, n), axes
    return (*row_shape, tiling.segments), (*axes, len(row_shape))
