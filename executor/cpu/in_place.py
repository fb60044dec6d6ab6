"""Keeping writes in place. A buffer that something else still reads has to be copied whole before each one."""

from __future__ import annotations

import collections

from dy2static.ir import ops
from dy2static.ir.passes.rewritten import rewritten_tensors
from dy2static.ir.program import Block, Operation, Program, Var

from ..plan.strides import copy


def read_sizes_early(root: Block) -> None:
    """Each `dim` goes right after the definition of its tensor, which it then does not keep alive."""
    early: dict[Var, list[Operation]] = collections.defaultdict(list)
    rewritten = rewritten_tensors(root)
    for operation in root.walk():
        if operation.op is ops.dim and operation.inputs[0] in rewritten:
            early[operation.inputs[0]].append(operation)
    moved = {operation for group in early.values() for operation in group}
    for block in Program(root).blocks if moved else ():
        operations, block.ops = block.ops, [each for param in block.params for each in early[param]]
        for operation in operations:
            if operation not in moved:
                block.ops += [operation, *(each for var in operation.results for each in early[var])]


def copy_lasting_slices(root: Block) -> None:
    """A slice that is still needed when its tensor is written to, or that leaves its block, is copied instead."""
    rewritten = rewritten_tensors(root)
    for block in Program(root).blocks if rewritten else ():
        lasting = _lasting_slices(block, rewritten, block is root)
        operations, block.ops = block.ops, []
        for operation in operations:
            block.ops.append(operation)
            if operation in lasting:
                (result,), operation.results = operation.results, [operation.result.twin()]
                block.ops.append(
                    Operation(copy, operation.results, [result], None, (), operation.location, operation.role)
                )


def _lasting_slices(block: Block, rewritten: set[Var], is_root: bool) -> set[Operation]:
    bases: dict[Var, Var] = {}
    slices: dict[Var, Operation] = {}  # The slice that each view goes back to.
    written: set[Var] = set()
    lasting: set[Operation] = set()
    for operation in block.ops:
        reads = operation.reads()
        targets = operation.inputs[:1] if operation.op.writes else reads if operation.blocks else ()
        if operation.op.writes or any(each.op.writes for nested in operation.blocks for each in nested.walk()):
            written.update(bases.get(var, var) for var in targets if var not in slices)
        is_stored = operation.op is ops.list_set
        lasting.update(slices[var] for var in reads if var in slices and (is_stored or bases[var] in written))
        if operation.op.view and operation.result.shape:
            source = operation.inputs[0]
            bases[operation.result] = bases.get(source, source)
            if source in slices or (operation.op is ops.slice_op and bases[operation.result] in rewritten):
                slices[operation.result] = slices.get(source, operation)
    return lasting | {slices[var] for var in block.yields if var in slices and not is_root}
