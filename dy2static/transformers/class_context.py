"""Spelling out what a method gets from being written inside its class."""

from __future__ import annotations

import gast

from .syntax import Node, Transformer, load


def mangled(name: str, class_name: str) -> str:
    owner = class_name.lstrip("_")
    return f"_{owner}{name}" if owner and name.startswith("__") and not name.endswith("__") else name


class ManglePrivateNames(Transformer):
    """`self.__x` becomes `self._Owner__x`, as the compiler would make it inside `class Owner`."""

    def __init__(self, class_name: str) -> None:
        super().__init__()
        self.class_name = class_name

    def visit_Name(self, node: Node) -> Node:
        node.id = mangled(node.id, self.class_name)
        return node

    def visit_Attribute(self, node: Node) -> Node:
        node.attr = mangled(node.attr, self.class_name)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: Node) -> Node:
        node.name = mangled(node.name, self.class_name)
        return self.generic_visit(node)

    def visit_Global(self, node: Node) -> Node:
        node.names = [mangled(name, self.class_name) for name in node.names]
        return node

    visit_Nonlocal = visit_Global


class ExpandSuper(Transformer):
    """`super()` becomes `super(__class__, self)`, which still works once it has moved into a nested function."""

    def __init__(self, receiver: str) -> None:
        super().__init__()
        self.receiver = receiver

    def visit_Call(self, node: Node) -> Node:
        if isinstance(node.func, gast.Name) and node.func.id == "super" and not node.args:
            node.args = [load("__class__"), load(self.receiver)]
        return self.generic_visit(node)
