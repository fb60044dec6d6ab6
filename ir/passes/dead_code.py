"""Removing ops, branch results and loop state that nothing needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ..program import IF, WHILE, Block, Operation, Var

T = TypeVar("T")


def remove_dead_code(root: Block) -> None:
    """One backward sweep, linear in the size of the program."""
    wanted, kept = set(root.yields), []
    for operation in reversed(root.ops):
        if operation.blocks:
            is_live = _prune_control_flow(operation, wanted)
        else:
            is_live = not wanted.isdisjoint(operation.results) or operation.has_effects()
        if is_live:
            kept.append(operation)
            wanted.difference_update(operation.results)
            wanted.update(operation.reads())
    root.ops = kept[::-1]


def _prune_control_flow(operation: Operation, wanted: set[Var]) -> bool:
    """A loop's state can need itself, so here what is live is marked through a graph of who needs whom."""
    alone = Block((), [operation])
    needs: dict[Var | Operation, list[Var | Operation]] = {}
    pending: list[Var | Operation] = [result for result in operation.results if result in wanted]
    _link(alone, None, needs, pending)
    live: set[Var | Operation] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
    _sweep(alone, live)
    return bool(alone.ops)


def _link(
    block: Block,
    owner: Operation | None,
    needs: dict[Var | Operation, list[Var | Operation]],
    roots: list[Var | Operation],
) -> None:
    for operation in block.ops:
        needs[operation] = [*(operation.inputs[:1] if operation.blocks else operation.inputs)]
        if owner is not None:
            needs[operation].append(owner)
        for result in operation.results:
            needs[result] = [operation]
        if operation.op is IF:
            for arm in operation.blocks:
                for result, yielded in zip(operation.results, arm.yields, strict=True):
                    needs[result].append(yielded)
        elif operation.op is WHILE:
            body = operation.blocks[0]
            needs[operation].append(body.yields[0])
            for i, (result, yielded) in enumerate(zip(operation.results, body.yields[1:], strict=True)):
                if i < len(body.params):
                    needs[result].append(body.params[i])
                    needs[body.params[i]] = [operation.inputs[i + 1], yielded]
                else:
                    needs[result].append(yielded)
        elif operation.has_effects():
            roots.append(operation)
        for nested in operation.blocks:
            _link(nested, operation, needs, roots)


def _kept(items: Sequence[T], keep: Sequence[bool]) -> list[T]:
    return [item for item, wanted in zip(items, keep, strict=False) if wanted]


def _sweep(block: Block, live: set[Var | Operation]) -> None:
    block.ops = [operation for operation in block.ops if operation in live]
    for operation in block.ops:
        if not operation.blocks:
            continue
        keep = [result in live for result in operation.results]
        if operation.op is IF:
            for arm in operation.blocks:
                arm.yields = _kept(arm.yields, keep)
        else:
            body = operation.blocks[0]
            keep[: len(body.params)] = [param in live for param in body.params]
            operation.inputs[1:] = _kept(operation.inputs[1:], keep)
            body.params, body.yields[1:] = _kept(body.params, keep), _kept(body.yields[1:], keep)
        operation.results = _kept(operation.results, keep)
        for nested in operation.blocks:
            _sweep(nested, live)
