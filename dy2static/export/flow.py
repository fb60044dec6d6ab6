"""Where the values of a saved program can go. It may not have been verified yet, so nothing here assumes its form."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from dy2static.ir import ops, types
from dy2static.ir.program import IF, WHILE, Block, Operation, Var

Node: TypeAlias = Var | Operation


def all_operations(root: Block) -> list[Operation]:
    """Those in the block of a `custom_gradient` too."""
    found = list(root.ops)
    for operation in found:
        blocks = [*operation.blocks, *(each for each in operation.attributes.values() if isinstance(each, Block))]
        found += [inner for block in blocks for inner in block.ops]
    return found


def reached_by_gradients(root: Block, sources: Sequence[Var]) -> set[Var]:
    """The variables that wanted a gradient when they were saved, and still come from something that does."""
    operations, starts = all_operations(root), list(sources)
    for operation in operations:
        starts += operation.results * (operation.op is ops.watch)
        if isinstance(inner := operation.attributes.get("block"), Block):
            starts += inner.params
    return reached(
        operations,
        starts,
        lambda node: isinstance(node, Operation) or (node.requires_grad and types.is_float(node.type)),
    )


def maybe_undefined(root: Block) -> set[Var]:
    """The variables that can be the result of an `undefined`, or a list that holds one."""
    operations = all_operations(root)
    starts = [var for operation in operations if operation.op is ops.undefined for var in operation.results]
    return (
        reached(
            operations,
            starts,
            lambda node: isinstance(node, Var) or node.op.moves_items or node.op.marker,
        )
        if starts
        else set()
    )


def reached(operations: Sequence[Operation], starts: Sequence[Var], passes: Callable[[Node], bool]) -> set[Var]:
    feeds: dict[Node, list[Node]] = collections.defaultdict(list)
    for operation in operations:
        pairs: list[Iterable[tuple[Node, Node]]] = []
        if operation.op is IF:
            pairs += [zip(arm.yields, operation.results, strict=False) for arm in operation.blocks]
        elif operation.op is WHILE:
            for body in operation.blocks:
                pairs += [zip(each[1:], body.params, strict=False) for each in (operation.inputs, body.yields)]
                pairs += [zip(each, operation.results, strict=False) for each in (body.params, body.yields[1:])]
        else:
            pairs += [((var, operation) for var in operation.inputs), ((operation, var) for var in operation.results)]
        for source, target in (pair for each in pairs for pair in each):
            feeds[source].append(target)
    found, pending = set[Node](), list[Node](starts)
    while pending:
        node = pending.pop()
        if node not in found and passes(node):
            found.add(node)
            pending += feeds[node]
    return {node for node in found if isinstance(node, Var)}
