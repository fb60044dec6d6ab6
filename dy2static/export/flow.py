"""Where the values of a saved program can go. It need only have passed `opset.validate_blocks`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from dy2static.ir import ops, types
from dy2static.ir.graphs import reachable
from dy2static.ir.program import Block, Operation, Var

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
    if not starts:
        return set()
    return reached(operations, starts, lambda node: isinstance(node, Var) or node.op.moves_items or node.op.marker)


def reached(operations: Sequence[Operation], starts: Sequence[Var], passes: Callable[[Node], bool]) -> set[Var]:
    edges: list[tuple[Node, Node]] = []
    for operation in operations:
        if operation.blocks:
            edges += [edge[:2] for edge in operation.edges()]
        else:
            edges += [*((var, operation) for var in operation.inputs), *((operation, var) for var in operation.results)]
    found = reachable(filter(passes, starts), (edge for edge in edges if passes(edge[1])))
    return {node for node in found if isinstance(node, Var)}
