"""Where the values of a saved program can go. It need only have passed `opset.validate_blocks`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from dy2static.ir import ops, types
from dy2static.ir.graphs import reachable
from dy2static.ir.program import Block, Operation, Var

Node: TypeAlias = Var | Operation


def reached_by_gradients(root: Block, sources: Sequence[Var]) -> set[Var]:
    """The variables that wanted a gradient when they were saved, and still come from something that does."""
    operations, starts = list(root.walk()), list(sources)
    for operation in operations:
        starts += operation.results * (operation.op is ops.watch)
        if operation.op.deferred:
            starts += operation.blocks[0].params
    return reached(
        operations,
        starts,
        lambda node: isinstance(node, Operation) or (node.requires_grad and types.is_differentiable(node.type)),
    )


def maybe_undefined(root: Block) -> set[Var]:
    """The variables that can be the result of an `undefined`, or a list that holds one."""
    operations = list(root.walk())
    starts = [var for operation in operations if operation.op is ops.undefined for var in operation.results]
    if not starts:
        return set()
    return reached(operations, starts, lambda node: isinstance(node, Var) or node.op.moves_items or node.op.marker)


def reached(operations: Sequence[Operation], starts: Sequence[Var], passes: Callable[[Node], bool]) -> set[Var]:
    edges: list[tuple[Node, Node]] = []
    for operation in operations:
        if operation.executed_blocks:
            edges += [edge[:2] for edge in operation.edges()]
        else:
            edges += [*((var, operation) for var in operation.inputs), *((operation, var) for var in operation.results)]
    found = reachable(filter(passes, starts), (edge for edge in edges if passes(edge[1])))
    return {node for node in found if isinstance(node, Var)}
