"""Building the nodes that the passes emit. They take the position of whatever they end up in."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import gast

Node: TypeAlias = Any  # gast makes its classes at run time, so there is nothing to check against.

RUNTIME = "_d2s"
PREFIX = "_d2s_"  # Of every name that a pass makes up.


class Transformer(gast.NodeTransformer):  # type: ignore[misc]
    """Classes and coroutines inside the function are left as they are: a method is converted when it is called."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)

    def fresh(self, *labels: str) -> list[str]:
        number = next(self._numbers)
        return [f"{PREFIX}{label}_{number}" for label in labels]

    def visit_ClassDef(self, node: Node) -> Node:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_all(self, statements: Iterable[Node]) -> list[Node]:
        results = map(self.visit, statements)
        return [each for result in results for each in (result if isinstance(result, list) else [result])]


def load(identifier: str) -> Node:
    return gast.Name(identifier, gast.Load(), None, None)


def store(identifier: str) -> Node:
    return gast.Name(identifier, gast.Store(), None, None)


def constant(value: object) -> Node:
    return gast.Constant(value, None)


def tuple_of(elements: Iterable[Node]) -> Node:
    return gast.Tuple(list(elements), gast.Load())


def negated(test: Node) -> Node:
    return gast.UnaryOp(gast.Not(), test)


def runtime(name: str) -> Node:
    return gast.Attribute(load(RUNTIME), name, gast.Load())


def is_runtime(node: Node) -> bool:
    return isinstance(node, gast.Attribute) and isinstance(node.value, gast.Name) and node.value.id == RUNTIME


def runtime_call(name: str, *arguments: Node, **keywords: Node) -> Node:
    return gast.Call(runtime(name), list(arguments), [gast.keyword(key, value) for key, value in keywords.items()])


def parameters(*names: str) -> Node:
    return gast.arguments([gast.Name(name, gast.Param(), None, None) for name in names], [], None, [], [], None, [])


def thunk(body: Node, *names: str) -> Node:
    """A lambda that only delays `body`: unlike the user's own, it is not a scope."""
    node = gast.Lambda(parameters(*names), body)
    node.is_thunk = True
    return node


def cells(names: Iterable[str]) -> Node:
    """A lambda that is never called. Its closure hands the variables themselves to the runtime."""
    return thunk(tuple_of(map(load, sorted(names))))


def function(name: str, arguments: Node, body: Sequence[Node]) -> Node:
    return gast.FunctionDef(name, arguments, list(body) or [gast.Pass()], [], None, None, [])


def assign(names: str | Sequence[str], value: Node) -> Node:
    return gast.Assign([store(name) for name in ([names] if isinstance(names, str) else names)], value, None)


def declaration(name: str) -> Node:
    """`name: None` makes a local variable without binding it."""
    return gast.AnnAssign(store(name), constant(None), None, 1)


def at(origin: Node, node: Node) -> Node:
    return gast.copy_location(node, origin)


def heading(origin: Node, node: Node) -> Node:
    """Position `node` on the first line of the compound statement `origin`."""
    at(origin, node)
    node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return node
