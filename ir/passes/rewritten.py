"""Which tensors are versions of one that is written in part. A view of one must not outlive the next write."""

from __future__ import annotations

import collections

from .. import ops
from ..program import IF, WHILE, Block, Var


def rewritten_tensors(block: Block) -> set[Var]:
    links: dict[Var, list[Var]] = collections.defaultdict(list)
    pending: list[Var] = []
    for operation in block.walk():
        pairs: list[tuple[Var, Var]] = []
        if operation.op.writes:
            pending.append(operation.result)
        if operation.op.writes or operation.op in (ops.reshape_op, ops.transpose_op) or operation.op.marker:
            pairs.append((operation.inputs[0], operation.result))
        elif operation.op is IF:
            pairs += [pair for arm in operation.blocks for pair in zip(arm.yields, operation.results, strict=False)]
        elif operation.op is WHILE:
            body = operation.blocks[0]
            for others in (operation.inputs[1:], body.yields[1:], operation.results):
                pairs += zip(body.params, others, strict=False)
        for a, b in pairs:
            links[a].append(b)
            links[b].append(a)
    found = set(pending)
    while pending:
        more = [var for var in links[pending.pop()] if var not in found]
        found.update(more)
        pending += more
    return found
