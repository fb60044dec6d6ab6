"""Sliding windows are a view. The IR has them as a gather, which every executor and export can run."""

from __future__ import annotations

from collections.abc import Mapping

from dy2static.ir import ops, passes
from dy2static.ir.builder import Builder
from dy2static.ir.program import Operation, Program, Var

from ..plan.strides import only_moves_units, sliding_windows


def view_sliding_windows(program: Program) -> None:
    producers = {var: each for each in program.body.walk() for var in each.results}
    gathers = {each: found for each in program.body.walk() if (found := _ranges(each, producers))}
    for block in program.blocks if gathers else ():
        operations, block.ops = block.ops, []
        for operation in operations:
            if operation not in gathers:
                block.ops.append(operation)
                continue
            x, axis = operation.inputs[0], operation.attributes["axis"]
            with Builder(block, operation.role, operation.location).active():
                count, width = (each.size(0) for each in gathers[operation])
                fits = (ops.as_index(count + width - 1) <= x.size(axis)) | ops.as_index(count * width).equals(0)
                ops.require(fits, IndexError, "a window ends beyond its array")
                shape, sizes = ops.split_sizes([count, width])
                sliding_windows(x, *sizes, axis=axis, shape=shape)
            block.ops[-1].results = operation.results
    if gathers:
        passes.optimize(program)


def _ranges(operation: Operation, producers: Mapping[Var, Operation]) -> tuple[Var, Var] | None:
    """The two ranges, if it takes the positions `arange(count)[:, None] + arange(width)`."""
    total = producers.get(operation.inputs[1]) if operation.op is ops.take else None
    if total is None or total.op is not ops.add or total.checked or [var.rank for var in total.inputs] != [2, 1]:
        return None
    column, row = total.inputs
    reshape = producers.get(column)
    if reshape is None or not only_moves_units(reshape) or column.shape[1] != 1:
        return None
    pair = reshape.inputs[0], row
    return pair if all(var in producers and producers[var].op is ops.iota for var in pair) else None
