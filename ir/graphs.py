"""Reachability, for the analyses that follow values through a program."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import TypeVar

Node = TypeVar("Node")


def reachable(starts: Iterable[Node], edges: Iterable[tuple[Node, Node]]) -> set[Node]:
    """`starts`, and every node that a path of `(source, target)` edges leads to from them."""
    targets = collections.defaultdict(list)
    for source, target in edges:
        targets[source].append(target)
    found = set(pending := list(starts))
    while pending:
        for node in targets.get(pending.pop(), ()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found
