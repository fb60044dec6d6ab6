"""Dead code elimination, of ops, branch results and loop state."""

from __future__ import annotations

from itertools import compress
from typing import TypeAlias

from ..graphs import reachable
from ..program import Block, Loop, Operation, Var

_Node: TypeAlias = Var | Operation


def remove_dead_code(root: Block) -> None:
    """One backward sweep, linear in the size of the program."""
    wanted, kept = set(root.yields), []
    for operation in reversed(root.ops):
        if operation.executed_blocks:
            is_live = _prune_control_flow(operation, wanted)
        else:
            is_live = not wanted.isdisjoint(operation.results) or operation.has_effects()
        if is_live:
            kept.append(operation)
            wanted.difference_update(operation.results)
            wanted.update(operation.reads())
    root.ops = kept[::-1]


def _prune_control_flow(operation: Operation, wanted: set[Var]) -> bool:
    """A loop's state can depend on itself, so liveness is marked through a dependence graph."""
    alone, needs = Block((), [operation]), list[tuple[_Node, _Node]]()
    roots: list[_Node] = [result for result in operation.results if result in wanted]
    for each in alone.walk_executed():
        needs += [(result, each) for result in each.results]
        if each.executed_blocks:
            needs += [(each, var) for var in each.controls()]
            needs += [(edge.target, edge.source) for edge in each.edges()]
            needs += [(inner, each) for block in each.blocks for inner in block.ops]
        else:
            needs += [(each, var) for var in each.inputs]
            roots += [each] * each.has_effects()
    _sweep(alone, reachable(roots, needs))
    return bool(alone.ops)


def _sweep(block: Block, live: set[_Node]) -> None:
    block.ops = [operation for operation in block.ops if operation in live]
    for operation in block.ops:
        if not operation.executed_blocks:
            continue
        if operation.op.loops:
            loop = Loop(operation)
            carried = [param in live or final in live for param, final in zip(loop.params, loop.final, strict=True)]
            _filter(carried, loop.initial, loop.params, loop.next, loop.final)
            _filter([var in live for var in loop.lists], loop.collected, loop.lists)
            loop.store()
        else:
            arms = (arm.yields for arm in operation.blocks)
            _filter([var in live for var in operation.results], operation.results, *arms)
        for nested in operation.blocks:
            _sweep(nested, live)


def _filter(keep: list[bool], *lists: list[Var]) -> None:
    for variables in lists:
        variables[:] = compress(variables, keep)
