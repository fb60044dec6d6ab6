"""Cutting a long `elif` chain into short ones, so that neither the trace nor the program nests as deep as it is long.

Before::

    if a: ...
    elif b: ...
    elif c: ...

After, if chains had two links::

    undecided = False
    if a: ...
    elif b: ...
    else: undecided = True
    if undecided:
        if c: ...
"""

from __future__ import annotations

import gast

from .jumps import always_returns
from .syntax import Node, Transformer, assign, constant, heading, load

LONGEST_CHAIN = 16


class SplitChains(Transformer):
    def visit_If(self, node: Node) -> Node:
        links = [node]
        while len(links[-1].orelse) == 1 and isinstance(links[-1].orelse[0], gast.If):
            links.append(links[-1].orelse[0])
        for link in links:
            link.body = self.visit_all(link.body)
        links[-1].orelse = self.visit_all(links[-1].orelse)
        if len(links) <= LONGEST_CHAIN:
            return node
        starts, ends = links[::LONGEST_CHAIN], links[LONGEST_CHAIN - 1 : -1 : LONGEST_CHAIN]
        if all(always_returns(link.body) for link in links):
            for end in ends:
                end.orelse = []
            return starts
        (flag,) = self.fresh("undecided")
        for end in ends:
            end.orelse = [heading(end, assign(flag, constant(True)))]
        first, *rest = ([heading(start, assign(flag, constant(False))), start] for start in starts)
        return [*first, *(heading(part[1], gast.If(load(flag), part, [])) for part in rest)]
