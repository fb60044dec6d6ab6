"""Reducing `try` and `with` to their simplest forms, and marking those that have to stay Python's."""

from __future__ import annotations

import copy

import gast

from .names import suspends
from .syntax import Node, Transformer, at, heading, parameters, runtime, runtime_call, tuple_of


class SplitProtected(Transformer):
    """Each `with` gets one manager, and each `try` either clauses or a `finally`.

    One that yields cannot move into functions, nor can an `except*`. The runtime is told what such a statement covers::

        try:
            with _d2s.suspended(lambda: (KeyError,)): body
        except _d2s.SIGNALS: raise
        except KeyError: handler

    Expects jumps to be lowered already, since that pass takes a `with` for cleanup that may raise.
    """

    def visit_With(self, node: Node) -> Node:
        if len(node.items) > 1:
            node.items, node.body = node.items[:1], [at(node, gast.With(node.items[1:], node.body, None))]
        self.generic_visit(node)
        if suspends(node.body):
            (item,), node.is_native = node.items, True
            item.context_expr = at(item.context_expr, runtime_call("context", item.context_expr))
        return node

    def visit_Try(self, node: Node) -> Node:
        if node.finalbody and node.handlers:
            node = at(
                node,
                gast.Try([at(node, type(node)(node.body, node.handlers, node.orelse, []))], [], [], node.finalbody),
            )
        self.generic_visit(node)
        if isinstance(node, gast.Try) and not suspends([node]):
            return node
        named = [handler.type for handler in node.handlers]
        caught = runtime("anything") if None in named else gast.Lambda(parameters(), tuple_of(copy.deepcopy(named)))
        marker = gast.With([gast.withitem(runtime_call("suspended", *[caught][: len(named)]), None)], node.body, None)
        node.body, node.is_native, marker.is_native = [heading(node, marker)], True, True
        if named and isinstance(node, gast.Try):  # The user's handlers must not catch the runtime's own signals.
            node.handlers.insert(
                0, heading(node, gast.ExceptHandler(runtime("SIGNALS"), None, [gast.Raise(None, None)]))
            )
        return node

    visit_TryStar = visit_Try

    def visit_Raise(self, node: Node) -> Node:
        node.exc, node.cause = (each and at(each, runtime_call("throwable", each)) for each in (node.exc, node.cause))
        return node


class InlineYields(Transformer):
    """For a context manager's generator: `yield value` becomes a call of a new parameter."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.function = name, None

    def visit_FunctionDef(self, node: Node) -> Node:
        if self.function is None:
            self.function = node
            node.body = self.visit_all(node.body)
            node.args.kwonlyargs.append(at(node, gast.Name(self.name, gast.Param(), None, None)))
            node.args.kw_defaults.append(None)
        return node

    def visit_Lambda(self, node: Node) -> Node:
        return node

    def visit_Yield(self, node: Node) -> Node:
        callee = gast.Name(self.name, gast.Load(), None, None)
        callee.is_thunk = True
        return at(node, gast.Call(callee, [self.visit(node.value)] if node.value else [], []))
