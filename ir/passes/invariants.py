"""Loop-invariant code motion."""

from __future__ import annotations

from .. import dims, ops
from ..dispatch import Op
from ..program import Block, Operation, Var
from ..types import TensorType

_SURELY_FITS = 2**20  # Elements. Two unknown sizes count as this many.


def hoist_loop_invariants(block: Block) -> None:
    reordered: list[Operation] = []
    for operation in block.ops:
        for nested in operation.executed_blocks:
            hoist_loop_invariants(nested)
        if operation.op.loops:
            body = operation.blocks[0]
            varying: set[Var] = set(body.params)
            changed = {each.inputs[0] if each.op.stores else each.op for each in body.walk() if each.op.effect}
            staying = []
            for inner in body.ops:
                if _is_steady_load(inner, changed) or (_safe_to_run_early(inner) and varying.isdisjoint(inner.inputs)):
                    reordered.append(inner)
                else:
                    staying.append(inner)
                    varying.update(inner.results)
            body.ops = staying
        reordered.append(operation)
    block.ops = reordered


def _is_steady_load(operation: Operation, changed: set[Var | Op]) -> bool:
    """A single element may be a flag that another thread sets."""
    if operation.op is not ops.load or not changed.isdisjoint((ops.fence, *operation.inputs)):
        return False
    return dims.static_size(operation.result.shape) > 1


def _safe_to_run_early(operation: Operation) -> bool:
    """The loop may run no iteration at all, so the op must be unable to fail."""
    if operation.blocks or operation.checked or operation.op.effect or operation.op.trusts_operands:
        return False
    if operation.op.volatile or _may_be_huge(operation):
        return False
    if operation.op in (ops.slice_op, ops.update_slice_op):
        # A check in the loop may be what keeps an unknown window inside its tensor.
        shapes_known = all(dims.is_static(var.shape) for var in (*operation.inputs, *operation.results))
        return shapes_known and None not in operation.attributes["starts"]
    return None not in operation.attributes.get("shape", ()) and isinstance(operation.results[0].type, TensorType)


def _may_be_huge(operation: Operation) -> bool:
    """Running out of memory is a failure too, and an outer product of vectors can do it."""
    shapes = [
        [var.shape for var in group if isinstance(var.type, TensorType)]
        for group in (operation.results, operation.inputs)
    ]
    made, given = (max(map(dims.static_size, group), default=0) for group in shapes)
    return made > given and made >= _SURELY_FITS and operation.op is not ops.broadcast_op
