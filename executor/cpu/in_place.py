"""Keeping writes in place. A buffer that something else still reads has to be copied whole before each one."""

from __future__ import annotations

import collections
from collections.abc import Iterable

from dy2static.ir import ops
from dy2static.ir.passes.rewritten import rewritten_tensors
from dy2static.ir.program import IF, Block, Operation, Program, Var
from dy2static.ir.types import is_scalar

from ..plan.strides import copy
from .elements import keep_elements_in_registers


def keep_writes_in_place(program: Program) -> None:
    rewritten = rewritten_tensors(program.body)
    _read_sizes_early(program, rewritten)
    for block in program.blocks if rewritten else ():
        _clear_late(block)
    if keep_elements_in_registers(program.body):
        rewritten = rewritten_tensors(program.body)
    _copy_escaping_slices(program, rewritten)


def _read_sizes_early(program: Program, rewritten: set[Var]) -> None:
    """Each `dim` goes right after the definition of its tensor, which it then does not keep alive."""
    early: dict[Var, list[Operation]] = collections.defaultdict(list)
    for operation in program.body.walk():
        if operation.op is ops.dim and operation.inputs[0] in rewritten:
            early[operation.inputs[0]].append(operation)
    moved = {operation for group in early.values() for operation in group}
    for block in program.blocks if moved else ():
        operations, block.ops = block.ops, [each for param in block.params for each in early[param]]
        for operation in operations:
            if operation not in moved:
                block.ops += [operation, *(each for var in operation.results for each in early[var])]


def _clear_late(block: Block) -> None:
    """A window of a gradient is cleared only when the rest is next needed. What it held is often used up by then."""
    operations, block.ops, waiting = block.ops, [], dict[Var, Operation]()
    fills = {each.result for each in operations if each.op.fills and each.role and each.result.shape}
    computed = {var for each in operations for var in each.results} - fills
    cleared = {
        each: each.inputs[1]
        for each in operations
        if each.op is ops.update_slice_op and each.role and not each.attributes["accumulate"]
        if each.inputs[1].shape and each.inputs[1] not in computed
    }
    late = fills.intersection(cleared.values())

    def place(needed: Iterable[Var]) -> None:
        for var in needed:
            if operation := waiting.pop(var, None):
                place(operation.inputs)
                block.ops.append(operation)

    for operation in operations:
        if operation in cleared or not late.isdisjoint(operation.results):
            place(operation.inputs[:1])
            waiting[operation.result] = operation
        else:
            place(operation.reads() if waiting else ())
            block.ops.append(operation)
    place(list(waiting))


def _copy_escaping_slices(program: Program, rewritten: set[Var]) -> None:
    """A slice that is still needed when its tensor is written to, or that leaves its block, is copied instead."""
    for block in program.blocks if rewritten else ():
        escaping = _escaping_slices(block, rewritten, block is program.body)
        operations, block.ops = block.ops, []
        for operation in operations:
            block.ops.append(operation)
            if operation in escaping:
                copied, operation.results = operation.results, [operation.result.twin()]
                block.ops.append(Operation(copy, operation.results, copied, {}, (), operation.location, operation.role))


def _escaping_slices(block: Block, rewritten: set[Var], is_root: bool) -> set[Operation]:
    bases: dict[Var, Var] = {}
    slices: dict[Var, Operation] = {}  # The slice that each view goes back to.
    written: set[Var] = set()
    escaping: set[Operation] = set()
    for operation in block.ops:
        reads = operation.reads()
        targets = operation.inputs[:1] if operation.op.writes else reads if operation.blocks else ()
        if operation.op.writes or any(each.op.writes for nested in operation.blocks for each in nested.walk()):
            written.update(bases.get(var, var) for var in targets if var not in slices)
        kept = reads if operation.op is ops.list_set else _given_back(operation) if slices else ()
        escaping.update(slices[var] for var in reads if var in slices and (var in kept or bases[var] in written))
        if operation.op.view and operation.result.shape:
            source = operation.inputs[0]
            bases[operation.result] = bases.get(source, source)
            if source in slices or (operation.op is ops.slice_op and bases[operation.result] in rewritten):
                slices[operation.result] = slices.get(source, operation)
    return escaping | {slices[var] for var in block.yields if var in slices and not is_root}


def _given_back(operation: Operation) -> set[Var]:
    """What a branch may have for a result, as it is or as a view."""
    found: set[Var] = set()
    for arm in operation.blocks if operation.op is IF else ():
        found.update(var for var in arm.yields if not is_scalar(var.type))
        for each in reversed(arm.ops):
            if not found.isdisjoint(each.results):
                found.update(each.inputs[:1] if each.op.view else _given_back(each))
    return found
