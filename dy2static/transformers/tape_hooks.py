"""A hook for every way in which Python can make a float out of another, for a skeleton that is differentiated.

`a + b` becomes `_d2s.operate(3, "add", a, b)`, where 3 is the number of that place. See jit/taping/steps.py.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gast

from .hooks import Hooks
from .syntax import PREFIX, Node, assign, at, constant, load, runtime_call

_OPERATORS = {
    gast.Add: "add", gast.Sub: "sub", gast.Mult: "mul", gast.Div: "truediv", gast.FloorDiv: "floordiv", gast.Mod: "mod",
    gast.Pow: "pow", gast.MatMult: "matmul", gast.BitAnd: "and", gast.BitOr: "or", gast.BitXor: "xor",
    gast.LShift: "lshift", gast.RShift: "rshift", gast.USub: "neg", gast.UAdd: "pos", gast.Invert: "invert",
}  # fmt: skip
_ORDERS = {gast.Lt: "lt", gast.LtE: "le", gast.Gt: "gt", gast.GtE: "ge"}
_VALUE = f"{PREFIX}value"


def _pattern(target: Node) -> Any:
    if isinstance(target, (gast.Tuple, gast.List)):
        return tuple(map(_pattern, target.elts))
    return "*" if isinstance(target, gast.Starred) else None


class HookOperations(Hooks):
    def __init__(self, number_of: Callable[[object], int]) -> None:
        super().__init__()
        self.number_of = number_of

    def _hook(self, name: str, place: Node, *arguments: Node) -> Node:
        key = name, place.lineno, place.col_offset, place.end_lineno, place.end_col_offset
        return at(place, runtime_call(name, constant(self.number_of(key)), *arguments))

    def _unpacking(self, hook: str, target: Node, value: Node) -> Node:
        return self._hook(hook, value, value, constant(_pattern(target)))

    def visit_FunctionDef(self, node: Node) -> Node:
        node.decorator_list = [self._hook("decorator", each, self.visit(each)) for each in node.decorator_list]
        return super().visit_FunctionDef(node)

    def visit_ClassDef(self, node: Node) -> Node:
        node.body = self.visit_all(node.body)
        return node

    def visit_AnnAssign(self, node: Node) -> Node:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_BinOp(self, node: Node) -> Node:
        self.generic_visit(node)
        return self._hook("operate", node, constant(_OPERATORS[type(node.op)]), node.left, node.right)

    def visit_Compare(self, node: Node) -> Node:
        self.generic_visit(node)
        if len(node.ops) > 1 or (name := _ORDERS.get(type(node.ops[0]))) is None:
            return node
        return self._hook("compare", node, constant(name), node.left, *node.comparators)

    def visit_UnaryOp(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(node.op, gast.Not) or isinstance(node.operand, gast.Constant):
            return node
        return self._hook("operate", node, constant(_OPERATORS[type(node.op)]), node.operand)

    def visit_AugAssign(self, node: Node) -> Node:
        target = node.target
        target.is_updated = True
        self.generic_visit(node)
        if not isinstance(target, gast.Name):
            return node
        name = constant(f"i{_OPERATORS[type(node.op)]}")
        return at(node, gast.Assign([target], self._hook("operate", node, name, load(target.id), node.value), None))

    def visit_Attribute(self, node: Node) -> Node:
        self.generic_visit(node)
        if not isinstance(node.ctx, gast.Del):
            node.value = self._hook("target", node, node.value, constant(hasattr(node, "is_updated")))
        return node

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: Node) -> Node:
        self.generic_visit(node)
        node.func = self._hook("call", node, node.func)
        return node

    def visit_Starred(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(getattr(node, "ctx", gast.Load()), gast.Load):
            node.value = self._hook("iterate", node, node.value)
        return node

    visit_YieldFrom = visit_Starred

    def visit_For(self, node: Node) -> Node:
        self.generic_visit(node)
        if _pattern(node.target):
            node.iter = self._unpacking("each_unpacked", node.target, node.iter)
        else:
            node.iter = self._hook("iterate", node.iter, node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Assign(self, node: Node) -> Node:
        self.generic_visit(node)
        if not any(map(_pattern, node.targets)):
            return node
        made = [at(node, assign(_VALUE, node.value))]
        for target in node.targets:
            value = at(target, load(_VALUE))
            value = self._unpacking("unpacked", target, value) if _pattern(target) else value
            made.append(at(node, gast.Assign([target], value, None)))
        return at(node, gast.If(constant(True), made, []))

    def visit_With(self, node: Node) -> Node:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = self._hook("manager", item.context_expr, item.context_expr)
        if nested := [item for item in node.items if _pattern(item.optional_vars)]:
            for number, item in reversed(list(enumerate(nested))):
                target, name = item.optional_vars, f"{_VALUE}_{number}"
                item.optional_vars = assign(name, None).targets[0]
                value = self._unpacking("unpacked", target, at(target, load(name)))
                node.body.insert(0, at(target, gast.Assign([target], value, None)))
        return node

    def visit_FormattedValue(self, node: Node) -> Node:
        self.generic_visit(node)
        node.value = at(node.value, runtime_call("shown", node.value))
        return node

    def visit_match_case(self, node: Node) -> Node:
        """A pattern's own dotted names must stay as they are."""
        node.guard, node.body = node.guard and self.visit(node.guard), self.visit_all(node.body)
        return node
