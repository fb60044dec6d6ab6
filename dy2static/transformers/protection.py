"""Marking what a `try` statement protects."""

from __future__ import annotations

import copy

import gast

from .syntax import Node, Transformer, heading, is_runtime, parameters, runtime, runtime_call, tuple_of


class MarkProtected(Transformer):
    """Tell the runtime which ops an error would leave for a handler, or for a `finally`.

    Before::

        try: body
        except KeyError: handler
        finally: cleanup

    After::

        with _d2s.protected():
            try:
                with _d2s.protected(lambda: (KeyError,)): body
            except KeyError: handler
            finally: cleanup

    Expects jumps to be lowered already, since that pass takes a `with` for cleanup that may raise.
    """

    def visit_Try(self, node: Node) -> Node:
        self.generic_visit(node)
        named = [handler.type for handler in node.handlers if not is_runtime(handler.type)]
        if named:
            caught = runtime("anything") if None in named else gast.Lambda(parameters(), tuple_of(copy.deepcopy(named)))
            node.body = [_protected(node, node.body, caught)]
        return _protected(node, [node]) if node.finalbody else node

    visit_TryStar = visit_Try


def _protected(origin: Node, body: list[Node], *caught: Node) -> Node:
    return heading(origin, gast.With([gast.withitem(runtime_call("protected", *caught), None)], body, None))
