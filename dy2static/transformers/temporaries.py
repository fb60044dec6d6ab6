"""Marking dead the variables that live only inside a block, so that the runtime does not carry them out.

Before::

    for i in range(n):
        step = i * h
        x = x + step

After::

    for i in range(n):
        step = i * h
        x = x + step
        i = step = _d2s.DEAD

A name qualifies if every mention of it lies in some block that assigns it before anything else.
This only saves work: an unmarked variable is merged, and failing to merge is no error until it is
read. Expects jumps to be lowered.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

import gast

from .names import escaping_names, is_scope, mentioned_names, target_names, walk_scope
from .syntax import Node, Transformer, assign, heading, runtime


def _assigned_first(statements: Sequence[Node], given: set[str]) -> set[str]:
    first, seen = set(given), set[str]()
    for statement in statements:
        if isinstance(statement, gast.Assign):
            stores = {name for target in statement.targets for name in target_names(target)}
            reads = {n.id for n in gast.walk(statement) if isinstance(n, gast.Name) and isinstance(n.ctx, gast.Load)}
            first |= stores - reads - seen
        seen.update(mentioned_names([statement]))
    return first


def _blocks(statements: Sequence[Node], taken: set[str]) -> Iterator[tuple[list[Node], set[str], list[Node]]]:
    """Each block of a branch or loop, the names that it is the outermost to assign first, and its loop target."""
    for statement in statements:
        if is_scope(statement):
            continue
        for part in ("body", "orelse", "handlers", "finalbody"):
            block = getattr(statement, part, [])
            own: set[str] = set()
            if block and isinstance(statement, (gast.If, gast.For, gast.While)):
                target = [statement.target] if isinstance(statement, gast.For) and part == "body" else []
                own = _assigned_first(block, target_names(*target) if target else set()) - taken
                yield block, own, target
            yield from _blocks(block, taken | own)


class MarkTemporaries(Transformer):
    def visit_FunctionDef(self, node: Node) -> Node:
        self.generic_visit(node)
        blocks = list(_blocks(node.body, escaping_names(node)))
        outside = collections.Counter(each.id for each in walk_scope(node.body) if isinstance(each, gast.Name))
        for block, own, target in blocks:
            if own:
                inside = (each.id for each in walk_scope([*target, *block]) if isinstance(each, gast.Name))
                outside.subtract(name for name in inside if name in own)
        for block, own, _ in blocks:
            if dead := sorted(name for name in own if not outside[name]):
                block.append(heading(block[-1], assign(dead, runtime("DEAD"))))
        return node
