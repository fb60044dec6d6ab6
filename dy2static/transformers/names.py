"""Which names a piece of a function binds and reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import gast

from .syntax import Node

FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)


def is_scope(node: Node) -> bool:
    return isinstance(node, (*FUNCTIONS, gast.ClassDef)) and not getattr(node, "is_thunk", False)


def walk_scope(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes and their descendants, but not the insides of nested functions and classes."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, gast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not is_scope(node):
            pending += gast.iter_child_nodes(node)


def bound_names(nodes: Iterable[Node]) -> set[str]:
    names = set()
    for node in walk_scope(nodes):
        if isinstance(node, gast.Name) and isinstance(node.ctx, (gast.Store, gast.Del)):
            names.add(node.id)
        elif isinstance(node, (gast.FunctionDef, gast.AsyncFunctionDef, gast.ClassDef, gast.MatchAs, gast.MatchStar)):
            names.add(node.name)
        elif isinstance(node, gast.MatchMapping):
            names.add(node.rest)
        elif isinstance(node, gast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names - {None}


def target_names(target: Node) -> set[str]:
    return {node.id for node in gast.walk(target) if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Store)}


def parameter_names(function: Node) -> list[str]:
    given = function.args
    return [each.id for each in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if each]


def declared(function: Node, kind: Node) -> set[str]:
    """The names in the function's `global` or `nonlocal` statements."""
    return {name for node in walk_scope(function.body) if isinstance(node, kind) for name in node.names}


def mentioned_names(nodes: Iterable[Node]) -> set[str]:
    return {each.id for node in nodes for each in gast.walk(node) if isinstance(each, gast.Name)}


def escaping_names(function: Node) -> set[str]:
    """Those that other code may read at any time: globals, nonlocals, and what nested scopes and generators mention."""
    nested = [node for node in walk_scope(function.body) if is_scope(node) or isinstance(node, gast.GeneratorExp)]
    return mentioned_names(nested) | declared(function, gast.Global) | declared(function, gast.Nonlocal)


def suspends(nodes: Iterable[Node]) -> bool:
    """Whether the nodes yield or await, and so cannot move into a function of their own."""
    return any(isinstance(node, (gast.Yield, gast.YieldFrom, gast.Await)) for node in walk_scope(nodes))
