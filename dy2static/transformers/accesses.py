"""Sending every read, write and operator through the runtime, which guards, journals or traces it.

`self.total[i] += x` becomes `_d2s.items(_d2s.on(self).total, "update")[i] += x`. The stand-ins keep the
syntax, so that they work wherever a target may stand. Runs last, on calls that are already wrapped.
"""

from __future__ import annotations

import gast

from .expressions import pattern_of
from .syntax import Node, Transformer, at, constant, is_runtime, runtime_call

_SYMBOLS = {
    gast.Add: "+", gast.Sub: "-", gast.Mult: "*", gast.MatMult: "@", gast.Div: "/", gast.FloorDiv: "//", gast.Mod: "%",
    gast.Pow: "**", gast.LShift: "<<", gast.RShift: ">>", gast.BitOr: "|", gast.BitXor: "^", gast.BitAnd: "&",
    gast.Eq: "==", gast.NotEq: "!=", gast.Lt: "<", gast.LtE: "<=", gast.Gt: ">", gast.GtE: ">=", gast.Is: "is",
    gast.IsNot: "is not", gast.In: "in", gast.NotIn: "not in", gast.USub: "-", gast.UAdd: "+", gast.Invert: "~",
}  # fmt: skip
_NAMESPACES = ("globals", "closure")


def _is_namespace(node: Node) -> bool:
    return isinstance(node, gast.Call) and is_runtime(node.func) and node.func.attr in _NAMESPACES


class WrapAccesses(Transformer):
    def visit_Attribute(self, node: Node, mode: str | None = None) -> Node:
        if is_runtime(node):
            return node
        if node.attr in ("append", "extend") and isinstance(node.value, gast.Attribute):
            # A list that is only appended to need not be guarded, however it grows between calls.
            node.value = self.visit_Attribute(node.value, "append")
        else:
            node.value = self.visit(node.value)
        options = [constant(mode)] if mode else []
        if _is_namespace(node.value):
            node.value.args += options
        else:
            node.value = at(node.value, runtime_call("on", node.value, *options))
        return node

    def visit_Subscript(self, node: Node, mode: str | None = None) -> Node:
        is_stored_into = isinstance(node.ctx, gast.Store) and not mode and isinstance(node.value, gast.Attribute)
        node.value = self.visit_Attribute(node.value, "append") if is_stored_into else self.visit(node.value)
        node.slice = self.visit(node.slice)
        node.value = at(node.value, runtime_call("items", node.value, *([constant(mode)] if mode else [])))
        return node

    def visit_AugAssign(self, node: Node) -> Node:
        visit = self.visit_Attribute if isinstance(node.target, gast.Attribute) else self.visit_Subscript
        node.target, node.value = visit(node.target, "update"), self.visit(node.value)
        return node

    def visit_Assign(self, node: Node) -> Node:
        self.generic_visit(node)
        patterns = [target for target in node.targets if isinstance(target, (gast.Tuple, gast.List))]
        if len(node.targets) == len(patterns) == 1:
            node.value = at(node.value, runtime_call("unpack", node.value, pattern_of(patterns[0])))
        return node

    def visit_Starred(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(node.ctx, gast.Load):
            node.value = at(node.value, runtime_call("spread", node.value))
        return node

    def visit_keyword(self, node: Node) -> Node:
        self.generic_visit(node)
        if node.arg is None:
            node.value = at(node.value, runtime_call("mapping", node.value))
        return node

    def visit_Dict(self, node: Node) -> Node:
        self.generic_visit(node)
        pairs = zip(node.keys, node.values, strict=True)
        node.values = [value if key else at(value, runtime_call("mapping", value)) for key, value in pairs]
        return at(node, runtime_call("new", node))

    def visit_YieldFrom(self, node: Node) -> Node:
        node.value = at(node.value, runtime_call("iterate", self.visit(node.value)))
        return node

    def visit_BinOp(self, node: Node) -> Node:
        symbol = _SYMBOLS[type(node.op)] + "=" * hasattr(node, "in_place")
        return at(node, runtime_call("binary", self.visit(node.left), constant(symbol), self.visit(node.right)))

    def visit_Compare(self, node: Node) -> Node:
        self.generic_visit(node)
        if len(node.ops) > 1:
            return node
        return at(node, runtime_call("binary", node.left, constant(_SYMBOLS[type(node.ops[0])]), node.comparators[0]))

    def visit_UnaryOp(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(node.operand, gast.Constant):
            return node
        return at(node, runtime_call("unary", constant(_SYMBOLS[type(node.op)]), node.operand))

    def _visit_display(self, node: Node) -> Node:
        """The journal must know that a container is new, or it would merge writes that no other path sees."""
        self.generic_visit(node)
        return at(node, runtime_call("new", node)) if isinstance(getattr(node, "ctx", gast.Load()), gast.Load) else node

    visit_List = visit_Set = visit_ListComp = visit_SetComp = visit_DictComp = _visit_display

    def visit_JoinedStr(self, node: Node) -> Node:
        return at(node, runtime_call("text", *map(self.visit, node.values)))

    def visit_Interpolation(self, node: Node) -> Node:
        """In a template string, whose format must still be an f-string."""
        self.generic_visit(node)
        if node.format_spec:
            node.format_spec = gast.JoinedStr([gast.FormattedValue(node.format_spec, -1, None)])
        return node

    def visit_FormattedValue(self, node: Node) -> Node:
        conversion = constant(chr(node.conversion) if node.conversion > 0 else "")
        specification = self.visit(node.format_spec) if node.format_spec else constant("")
        return runtime_call("formatted", self.visit(node.value), conversion, specification)
