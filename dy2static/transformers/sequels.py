"""What a function's source shows that it does with the results of its pieces."""

from __future__ import annotations

from collections.abc import Sequence

import gast

from .names import bound_names, mentioned_names
from .syntax import Node


def _calls(tree: Node, *names: str) -> list[Node]:
    calls = (each for each in gast.walk(tree) if isinstance(each, gast.Call))
    return [each for each in calls if getattr(each.func, "attr", getattr(each.func, "id", "")) in names]


def gradient_targets(tree: Node) -> set[str]:
    """A run ends where one is assigned, since a piece's backward gives out no gradients for what is inside it."""
    found = [call.func for call in _calls(tree, "register_hook")]
    for call in _calls(tree, "grad"):
        found += [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "inputs")]
    return mentioned_names(found)


def count_of_sweeps(tree: Node) -> int:
    return len(_calls(tree, "backward", "grad"))


def writes_to_results(tree: Node, run: Sequence[Node], is_repeated: bool) -> bool:
    """Whether a statement that may follow the run stores into, or updates, a variable that the run has assigned."""
    first = 0 if is_repeated else run[-1].end_lineno
    later = [each for each in gast.walk(tree) if getattr(each, "lineno", -1) >= first]
    own = set() if is_repeated else {node for each in run for node in gast.walk(each)}
    targets = [each.target for each in later if isinstance(each, gast.AugAssign)]
    targets += [each.value for each in later if isinstance(each, gast.Subscript) and isinstance(each.ctx, gast.Store)]
    return not bound_names(run).isdisjoint(mentioned_names([each for each in targets if each not in own]))
