"""Sending every call through the runtime, which converts the callee: `f(x)` becomes `_d2s.call(f)(x)`."""

from __future__ import annotations

import gast

from .syntax import Node, Transformer, at, is_runtime, runtime_call


class WrapCalls(Transformer):
    def visit_Call(self, node: Node) -> Node:
        self.generic_visit(node)
        if not is_runtime(node.func) and not getattr(node.func, "is_thunk", False):
            node.func = at(node.func, runtime_call("call", node.func))
        return node

    def visit_FunctionDef(self, node: Node) -> Node:
        self.generic_visit(node)
        node.decorator_list = [at(each, runtime_call("call", each)) for each in node.decorator_list]
        return node

    def visit_match_case(self, node: Node) -> Node:
        node.guard, node.body = node.guard and self.visit(node.guard), self.visit_all(node.body)
        return node


class WrapEagerCalls(WrapCalls):
    """For a function that runs eagerly but whose callees are compiled. `super()` must stay a direct call."""

    def visit_Call(self, node: Node) -> Node:
        reads_frame = isinstance(node.func, gast.Name) and node.func.id in ("super", "locals", "vars", "eval", "exec")
        return self.generic_visit(node) if reads_frame else super().visit_Call(node)
