"""Elements that an index array picks are read inside the kernel that uses them, as for `values @ x[columns]`."""

from __future__ import annotations

from dy2static.ir import ops
from dy2static.ir.builder import Builder
from dy2static.ir.program import Operation, Program
from dy2static.ir.types import WIDENED

from ..plan.strides import look_up


def gather_in_kernels(program: Program) -> None:
    """A kernel cannot fail, so a check goes before it. Unless its result is read, a check makes no copy."""
    sizes = {each.result: _size(each) for each in program.body.walk() if each.op in (ops.fill_constant, ops.dim)}
    for block in program.blocks:
        operations, producers, block.ops = block.ops, block.producers(), []
        for operation in operations:
            if not _takes_from_a_vector(operation):
                block.ops.append(operation)
                continue
            x, index = operation.inputs
            check = producers.get(index)
            with Builder(block, operation.role, operation.location).active():
                size = ops.as_index(x.size(0))
                if check and check.op is ops.check_index and sizes.get(check.inputs[1]) == x.shape[0]:
                    index = check.inputs[0]
                else:
                    ops.checked_index(index, size, wrap=False)
                look_up(index, size, x)
            block.ops[-1].results = operation.results


def _size(operation: Operation) -> object:
    attributes = operation.attributes
    return operation.inputs[0].shape[attributes["axis"]] if operation.op is ops.dim else attributes["value"]


def _takes_from_a_vector(operation: Operation) -> bool:
    if operation.op is not ops.take:
        return False
    x, index = operation.inputs
    return x.rank == 1 and bool(index.shape) and index.shape == operation.result.shape and x.dtype not in WIDENED
