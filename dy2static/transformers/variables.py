"""Showing the runtime each variable that is not simply local.

Reads of globals and of outer functions' variables become guards, writes to them are journalled,
and a local that some path leaves unbound is checked where it is read. Expects jumps to be lowered.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import gast

from dy2static.ir.errors import ConversionError, Span

from .names import bound_names, declared, parameter_names, target_names, walk_scope
from .syntax import PREFIX, RUNTIME, Node, Transformer, at, cells, constant, declaration, heading, load, runtime_call

_COMPOUND = (gast.If, gast.For, gast.While, gast.Try, gast.TryStar, gast.With)


@dataclass
class _Scope:
    local: set[str]
    unsure: set[str] = field(default_factory=set)  # Locals that may be unbound when read.
    globals: set[str] = field(default_factory=set)
    is_comprehension: bool = False
    is_lambda: bool = False


def _maybe_unbound(function: Node) -> set[str]:
    sure, unsure = set(parameter_names(function)), set()
    for statement in function.body:
        for node in walk_scope([statement]):
            if isinstance(node, gast.NamedExpr) and node.target.id not in sure:
                unsure.add(node.target.id)
            elif isinstance(node, gast.Name) and isinstance(node.ctx, gast.Del):
                unsure.add(node.id)
        if isinstance(statement, _COMPOUND):
            unsure |= bound_names([statement]) - sure
        else:
            sure |= bound_names([statement])
    return unsure


class ExposeVariables(Transformer):
    def __init__(self, free_names: set[str], filename: str) -> None:
        super().__init__()
        self.free_names, self.filename, self.scopes = free_names, filename, list[_Scope]()

    def visit_FunctionDef(self, node: Node) -> Node:
        if self.scopes:
            node.decorator_list = self.visit_all(node.decorator_list)
            self._visit_defaults(node)
        global_names, nonlocals = declared(node, gast.Global), declared(node, gast.Nonlocal)
        local = (bound_names(node.body) | set(parameter_names(node))) - global_names - nonlocals
        self.scopes.append(_Scope(local, _maybe_unbound(node), global_names))
        node.body = self.visit_all(node.body)
        self.scopes.pop()
        if rebound := bound_names(node.body) & (global_names | nonlocals):
            raise ConversionError(
                f"`{min(rebound)}` is global or nonlocal, and is bound by something other than an assignment.",
                fix="Bind a local name, then assign it.",
                at=Span(self.filename, node.lineno, node.name),
            )
        # The stores that made these names local may be gone, or about to move into nested functions.
        prologue = [declaration(name) for name in sorted(local - set(parameter_names(node)))]
        prologue.append(gast.Expr(runtime_call("enter", cells(local))))
        node.body[:0] = [heading(node, each) for each in prologue]
        return node

    def visit_ClassDef(self, node: Node) -> Node:
        """Its body runs unconverted, so it may only define methods and constants."""
        for statement in node.body:
            computed = [statement.value] if isinstance(statement, gast.AnnAssign) else [statement]
            for each in walk_scope(filter(None, computed)):
                if isinstance(each, gast.Name) and isinstance(each.ctx, gast.Load):
                    raise ConversionError(
                        f"The body of class `{node.name}`, defined in a converted function, reads `{each.id}`.",
                        fix="Define the class outside the function.",
                        at=Span(self.filename, each.lineno, node.name),
                    )
        return node

    def visit_Lambda(self, node: Node) -> Node:
        self._visit_defaults(node)
        self.scopes.append(_Scope(set(parameter_names(node)) | bound_names([node.body]), is_lambda=True))
        node.body = self.visit(node.body)
        self.scopes.pop()
        return node

    def _visit_defaults(self, node: Node) -> None:
        node.args.defaults = self.visit_all(node.args.defaults)
        node.args.kw_defaults = [default and self.visit(default) for default in node.args.kw_defaults]

    def _visit_comprehension(self, node: Node) -> Node:
        first, node.generators[0].iter = self.visit(node.generators[0].iter), constant(None)
        names = {name for clause in node.generators for name in target_names(clause.target)}
        self.scopes.append(_Scope(names, is_comprehension=True))
        self.generic_visit(node)
        self.scopes.pop()
        node.generators[0].iter = first
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    def visit_Global(self, node: Node) -> Node:
        return at(node, gast.Pass())

    visit_Nonlocal = visit_Global

    def visit_ExceptHandler(self, node: Node) -> Node:
        if node.name and self._owner(node.name.id) is self.scopes[-1]:
            self.scopes[-1].unsure.add(node.name.id)
        node.type, node.body = node.type and self.visit(node.type), self.visit_all(node.body)
        return node

    def _owner(self, name: str) -> _Scope | str:
        """The scope that owns a name, or else "globals" or "closure"."""
        for scope in reversed(self.scopes):
            if name in scope.globals:
                return "globals"
            if name in scope.local:
                return scope
        return "closure" if name in self.free_names else "globals"

    def _namespace(self, name: str) -> Node:
        return runtime_call("globals") if self._owner(name) == "globals" else runtime_call("closure", cells([name]))

    def visit_Name(self, node: Node) -> Node:
        if node.id == RUNTIME or node.id.startswith(PREFIX):
            return node
        owner = self._owner(node.id)
        if isinstance(owner, _Scope) and isinstance(node.ctx, gast.Load):
            return at(node, runtime_call("bound", node, constant(node.id))) if node.id in owner.unsure else node
        if owner is self.scopes[-1]:
            return node
        return at(node, gast.Attribute(self._namespace(node.id), node.id, node.ctx))

    def visit_AugAssign(self, node: Node) -> Node:
        """`x += y` on a local becomes a plain assignment, so that its read can be checked."""
        target = node.target
        if not isinstance(target, gast.Name) or self._owner(target.id) is not self.scopes[-1]:
            return self.generic_visit(node)
        operation = at(node, gast.BinOp(at(target, load(target.id)), node.op, node.value))
        operation.in_place = True
        return at(node, gast.Assign([target], self.visit(operation), None))

    def visit_NamedExpr(self, node: Node) -> Node:
        """The assignment goes through the variable's cell, so it can move into a lambda."""
        name, node.value = node.target.id, self.visit(node.value)
        if next(scope for scope in reversed(self.scopes) if not scope.is_comprehension).is_lambda:
            return node
        return at(node, runtime_call("assign", self._namespace(name), constant(name), node.value))
