"""Finding the versions of tensors that are updated in place. A view of one must not outlive the next write."""

from __future__ import annotations

from .. import ops
from ..graphs import reachable
from ..program import Block, Var
from ..types import TensorType


def rewritten_tensors(block: Block) -> set[Var]:
    pairs: list[tuple[Var, Var]] = []
    written = []
    for operation in block.walk_executed():
        op = operation.op
        if op.writes or op in (ops.load, ops.load_copy):
            written.append(operation.result)
        if op.writes or op.marker or op in (ops.reshape_op, ops.transpose_op):
            pairs.append((operation.inputs[0], operation.result))
        elif op is ops.replace_data:
            pairs.append((operation.inputs[1], operation.result))
        elif operation.blocks:
            pairs += [edge[:2] for edge in operation.edges() if isinstance(edge.target.type, TensorType)]
    return reachable(written, [*pairs, *((b, a) for a, b in pairs)])
