"""A loop whose cuts are all under an `if` is still one piece. It leaves at a cut, and Python ends that iteration::

for step in range(n):                 _d2s_items_0 = range(n)
    u = diffuse(u)                    while True:
    if step % 1000 == 0:                  if not (_d2s.on[0] and (_d2s_exit := _d2s.loop(0, ..., _d2s_items_0))):
        plot(u)                               ...  # The loop as it was, over those items; then `break`.
    t += dt                               _d2s_items_0 = _d2s_exit[2]
                                          if _d2s_exit[0] == 4:
                                              plot(u)
                                              t += dt
                                              continue
                                          ...  # Return if the piece did, or else `break`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Container, Sequence
from typing import TypeAlias

import gast

from .syntax import PREFIX, Node, assign, at, constant, heading, load, runtime, store

Stays: TypeAlias = Callable[[Node], bool]  # Whether Python must run some of a statement.

COUNT = f"{PREFIX}count"  # What a side exit returns: the item of a range, or else the number of iterations.
BOUNDS = (f"{PREFIX}start", f"{PREFIX}stop", f"{PREFIX}step")


def remainders(loop: Node, stays: Stays, cuts: Container[Node]) -> list[list[list[Node]]]:
    """For each side exit, the rest of each block that it is in, innermost first. Empty unless the loop suits them."""
    if not isinstance(loop, (gast.For, gast.While)) or loop.orelse:
        return []
    found = _remainders(loop.body, [], stays, cuts)
    return found if all(len(each) > 1 for each in found) else []


def _remainders(
    block: list[Node], outer: list[list[Node]], stays: Stays, cuts: Container[Node]
) -> list[list[list[Node]]]:
    found: list[list[list[Node]]] = []
    for position, statement in enumerate(block):
        if not stays(statement):
            continue
        rest = [block[position + 1 :], *outer]
        arms = (statement.body, statement.orelse) if isinstance(statement, gast.If) and statement not in cuts else ()
        if not (inner := [each for arm in arms for each in _remainders(arm, rest, stays, cuts)]):
            return [*found, [block[position:], *outer]]
        found += inner
    return found


def without_cuts(loop: Node, exits: Sequence[Node]) -> list[Node]:
    """A copy in which each of the `exits` is a `return` that has its position among them as `side`."""

    def pruned(block: Sequence[Node]) -> list[Node]:
        made = []
        for statement in block:
            if statement in exits:
                made.append(heading(statement, gast.Return(load(COUNT))))
                made[-1].side = exits.index(statement)
                break
            if isinstance(statement, gast.If):
                arms = pruned(statement.body), pruned(statement.orelse)
                made.append(at(statement, gast.If(copy.deepcopy(statement.test), *arms)))
            else:
                made.append(copy.deepcopy(statement))
        return made

    if isinstance(loop, gast.For):
        item = heading(loop, gast.Assign([copy.deepcopy(loop.target)], load(COUNT), None))
        items = heading(loop, gast.Call(runtime("range_of"), list(map(load, BOUNDS)), []))
        return [at(loop, gast.For(store(COUNT), items, [item, *pruned(loop.body)], [], None))]
    counted = heading(loop, assign(COUNT, heading(loop, gast.BinOp(load(COUNT), gast.Add(), constant(1)))))
    again = at(loop, gast.While(copy.deepcopy(loop.test), [counted, *pruned(loop.body)], []))
    return [heading(loop, assign(COUNT, constant(0))), again]


def is_while(loop: Node) -> bool:
    return isinstance(loop, gast.While)
