"""Hooks in the statements that a skeleton leaves to Python. A nested function gets its own when it is called."""

from __future__ import annotations

import copy
from collections.abc import Callable

import gast

from .cutting import is_on
from .syntax import Node, Transformer, at, constant, runtime, runtime_call


class Hooks(Transformer):
    def visit_FunctionDef(self, node: Node) -> Node:
        node.args.defaults = self.visit_all(node.args.defaults)
        node.args.kw_defaults = [default and self.visit(default) for default in node.args.kw_defaults]
        return node

    visit_Lambda = visit_FunctionDef


def dotted_name(node: Node) -> list[str] | None:
    if isinstance(node, gast.Attribute):
        return (names := dotted_name(node.value)) and [*names, node.attr]
    return [node.id] if isinstance(node, gast.Name) else None


class WrapCallees(Hooks):
    """`f(x)` becomes `(_d2s.callee(3, f) if _d2s.on[3] else f)(x)`, so that `f` may be compiled."""

    def __init__(self, switch_for: Callable[[Node], int | None]) -> None:
        super().__init__()
        self.switch_for = switch_for

    def visit_Call(self, node: Node) -> Node:
        number = self.switch_for(node)
        self.generic_visit(node)
        if number is not None:
            wrapped = runtime_call("callee", constant(number), node.func)
            is_short = dotted_name(node.func) is not None
            node.func = at(
                node.func, gast.IfExp(is_on(number), wrapped, copy.deepcopy(node.func)) if is_short else wrapped
            )
        return node


def timed(statement: Node) -> Node:
    cut = gast.Subscript(runtime("cuts"), constant(statement.lineno), gast.Load())
    return at(statement, gast.With([gast.withitem(cut, None)], [statement], None))
