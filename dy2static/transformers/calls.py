"""Sending every call through the runtime, which converts the callee: `f(x)` becomes `_d2s.call(f)(x)`."""

from __future__ import annotations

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
