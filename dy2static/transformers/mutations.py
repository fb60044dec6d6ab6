"""What a function's source shows that it changes, by the names that it uses for those things."""

from __future__ import annotations

import re
from typing import NamedTuple

import gast

from .syntax import Node

# Methods that change their object, and functions that change their first argument.
_METHODS = """append(left)?|extend(left)?|insert|pop(left|item)?|remove|clear|update|add|discard|setdefault|sort|reverse
    |rotate|move_to_end|fill|put|set_value|__(set|del)item__|[a-z][a-z_]*_"""
_FUNCTIONS = "copyto|shuffle|fill_diagonal|putmask|place|at|heap[a-z]+|insort[a-z_]*"


class Mutations(NamedTuple):
    assigned: set[str]  # Attributes and variables that it assigns to.
    mutated: set[str]  # Those that hold what it changes in place.


def is_mutating(name: str) -> bool:
    return bool(re.fullmatch(f"{_METHODS}|{_FUNCTIONS}", name, re.VERBOSE))


def changes_argument(name: str) -> bool:
    return bool(re.fullmatch(_FUNCTIONS, name))


def mutations(tree: Node) -> Mutations:
    found = Mutations(set(), set())
    for node in gast.walk(tree):
        changed: list[Node] = []
        if isinstance(node, (gast.Global, gast.Nonlocal)):
            found.assigned.update(node.names)
        elif isinstance(getattr(node, "ctx", None), (gast.Store, gast.Del)):
            found.assigned.update([node.attr] if isinstance(node, gast.Attribute) else [])
            changed = [node] if isinstance(node, gast.Subscript) else []
        elif isinstance(node, gast.AugAssign):
            changed = [node.target]
        elif isinstance(node, gast.Call):
            changed = [each.value for each in node.keywords if each.arg == "out"]
            if changes_argument(name := _name(node.func)):
                changed += node.args[:1]
            elif isinstance(node.func, gast.Attribute) and is_mutating(name):
                changed.append(node.func.value)
        found.mutated.update(map(_name, changed))
    return found


def _name(node: Node) -> str:
    while isinstance(node, gast.Subscript):
        node = node.value
    return str(node.attr if isinstance(node, gast.Attribute) else getattr(node, "id", ""))
