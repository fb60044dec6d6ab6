"""Which variables a function may still read, before and after each of its statements."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import gast

from .names import bound_names, target_names
from .syntax import Node

Names: TypeAlias = frozenset[str]

_COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)


class Exits(NamedTuple):
    """What is live where each way out of a statement leads."""

    following: Names = frozenset()
    after_loop: Names = frozenset()
    loop_head: Names = frozenset()
    handlers: Names = frozenset()  # Where an error may lead, or a `finally` block. These are live throughout.


def read_names(node: Node) -> set[str]:
    """A library such as numexpr finds its caller's variables by the names in a string, so those count too."""
    if isinstance(node, gast.Name):
        return set() if isinstance(node.ctx, gast.Store) else {node.id}
    found: set[str] = set().union(*map(read_names, gast.iter_child_nodes(node)))
    if isinstance(node, _COMPREHENSIONS):
        own = {name for clause in node.generators for name in target_names(clause.target)}
        return (found - own) | read_names(node.generators[0].iter)
    if isinstance(node, gast.AugAssign):
        found |= target_names(node.target)
    for each in node.args[:1] if isinstance(node, gast.Call) else ():
        is_text = isinstance(each, gast.Constant) and isinstance(each.value, str)
        found.update(re.findall(r"\w+", each.value) if is_text else ())
    return found


class Liveness:
    def __init__(self, function: Node) -> None:
        self.before: dict[Node, Names] = {}
        self.exits: dict[Node, Exits] = {}
        self._block(function.body, Exits())

    def _block(self, statements: Sequence[Node], exits: Exits) -> Names:
        live = exits.following | exits.handlers
        for statement in reversed(statements):
            self.exits[statement] = own = exits._replace(following=live)
            live = self.before[statement] = self._statement(statement, own) | exits.handlers
        return live

    def _statement(self, node: Node, exits: Exits) -> Names:
        if isinstance(node, gast.If):
            return self._block(node.body, exits) | self._block(node.orelse, exits) | read_names(node.test)
        if isinstance(node, (gast.For, gast.While)):
            return self._loop(node, exits)
        if isinstance(node, (gast.Try, gast.TryStar)):
            return self._try(node, exits)
        if isinstance(node, gast.With):  # Its manager may suppress an error.
            live = self._block(node.body, exits._replace(handlers=exits.following))
            return live.union(*map(read_names, node.items))
        if isinstance(node, gast.Match):
            return exits.following.union(read_names(node), *(self._block(case.body, exits) for case in node.cases))
        jumps = {gast.Break: exits.after_loop, gast.Continue: exits.loop_head, gast.Return: (), gast.Raise: ()}
        live = frozenset(jumps.get(type(node), exits.following))
        if isinstance(node, gast.Assign):
            live = live.difference(*map(target_names, node.targets))
        elif isinstance(node, gast.AnnAssign) and node.value is not None:
            live -= bound_names([node.target])
        return live | read_names(node)

    def _loop(self, node: Node, exits: Exits) -> Names:
        is_for = isinstance(node, gast.For)
        head = self._block(node.orelse, exits) | read_names(node.target if is_for else node.test)
        while True:
            live = self._block(node.body, Exits(head, exits.following, head, exits.handlers))
            if (live := live - target_names(node.target) if is_for else live) <= head:
                return head | read_names(node.iter) if is_for else head
            head |= live

    def _try(self, node: Node, exits: Exits) -> Names:
        if node.finalbody:
            onward = exits.following | exits.after_loop | exits.loop_head
            exits = exits._replace(handlers=self._block(node.finalbody, exits._replace(following=onward)))
        handled = exits.handlers.union(*(self._block(each.body, exits) | read_names(each) for each in node.handlers))
        return self._block(node.body, exits._replace(following=self._block(node.orelse, exits), handlers=handled))
