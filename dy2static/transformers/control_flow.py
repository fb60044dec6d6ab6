"""Letting the runtime choose between Python's control flow and the program's.

Before::

    if x > 0:
        y = x

After::

    def then():
        nonlocal y
        y = x
    _d2s.if_statement(_d2s.truth(x > 0), then, None, lambda: (y,))

The lambda hands the assigned variables to the runtime. A block that yields cannot
move into a function, so it stays Python and refuses a traced condition. Expects jumps to be
lowered and variables exposed.
"""

from __future__ import annotations

from collections.abc import Sequence

import gast

from .names import bound_names, mentioned_names, suspends
from .syntax import Node, Transformer, at, cells, constant, function, heading, load, parameters, runtime_call, thunk


def condition(test: Node) -> Node:
    return at(test, runtime_call("truth", test))


def _block_function(origin: Node, name: str, body: list[Node], assigned: set[str], *arguments: str) -> Node:
    prologue = [gast.Nonlocal(sorted(assigned))] if assigned else []
    return heading(origin, function(name, parameters(*arguments), prologue + body))


def _clauses(node: Node, error: str) -> list[Node]:
    """The `except` clauses as a chain of `if`s."""
    rest = [heading(node, gast.Raise(None, None))]
    for clause in reversed(node.handlers):
        body = clause.body
        if clause.name:
            # Unless it is read, the clause needs nothing of the error but its class.
            is_read = clause.name.id in mentioned_names(body)
            value = runtime_call("caught", load(error)) if is_read else load(error)
            unbind = gast.Delete([gast.Name(clause.name.id, gast.Del(), None, None)])
            body = [heading(clause, gast.Assign([clause.name], value, None)), *body, heading(clause, unbind)]
        test = clause.type and runtime_call("catches", load(error), clause.type)
        rest = [heading(clause, gast.If(heading(clause, test), body, rest))] if test else body
    return rest


def _polled(node: Node) -> Node:
    """The condition of a statement. If it may end a loop, the runtime looks at what it reads."""
    test = condition(node.test)
    if isinstance(node, gast.While) or hasattr(node, "ends_loop"):
        return at(node.test, runtime_call("polled", runtime_call("polling"), test))
    return test


class LowerControlFlow(Transformer):
    def visit_If(self, node: Node) -> Node:
        if suspends([node]):
            node.test = at(node.test, runtime_call("decided", node.test))
            return self.generic_visit(node)
        functions, arms, assigned = [], [], set()
        for name, body in zip(self.fresh("then", "else"), (node.body, node.orelse), strict=True):
            assigned |= (own := bound_names(body))
            functions += [_block_function(node, name, self.visit_all(body), own)] if body else []
            arms.append(load(name) if body else constant(None))
        return self._lowered(node, functions, "if_statement", [_polled(node), *arms], assigned)

    def visit_While(self, node: Node) -> Node:
        if suspends([node]):
            node.test = at(node.test, runtime_call("decided", node.test))
            return self._native_loop(node)
        (name,), assigned = self.fresh("while"), bound_names(node.body)
        body = _block_function(node, name, self.visit_all(node.body), assigned)
        return self._lowered(node, [body], "while_statement", [thunk(_polled(node)), load(name)], assigned)

    def visit_For(self, node: Node) -> Node:
        if suspends([node]):
            node.iter = at(node.iter, runtime_call("iterate", node.iter))
            return self._native_loop(node)
        name, item = self.fresh("for", "item")
        statements = [at(node.target, gast.Assign([node.target], load(item), None)), *node.body]
        assigned = bound_names(statements)
        body = _block_function(node, name, self.visit_all(statements), assigned, item)
        return self._lowered(node, [body], "for_statement", [node.iter, load(name)], assigned)

    def visit_Try(self, node: Node) -> Node:
        if hasattr(node, "is_native"):
            return self.generic_visit(node)
        (error,), assigned = self.fresh("error"), bound_names([node])
        if node.finalbody:
            functions = [self._outlined(node, "try", node.body), self._outlined(node, "finally", node.finalbody)]
            return self._lowered(
                node, functions, "finally_statement", [load(each.name) for each in functions], assigned
            )
        functions = [
            self._outlined(node, "try", node.body),
            self._outlined(node, "except", _clauses(node, error), error),
        ]
        functions += [self._outlined(node, "else", node.orelse)] if node.orelse else []
        parts = [*(load(each.name) for each in functions), constant(None)][:3]
        return self._lowered(node, functions, "try_statement", parts, assigned)

    def visit_With(self, node: Node) -> Node:
        if hasattr(node, "is_native"):
            return self.generic_visit(node)
        (item,), (entered,) = node.items, self.fresh("entered")
        target = item.optional_vars
        statements = [*([at(target, gast.Assign([target], load(entered), None))] if target else []), *node.body]
        assigned, body = bound_names(statements), self._outlined(node, "with", statements, entered)
        return self._lowered(node, [body], "with_statement", [item.context_expr, load(body.name)], assigned)

    def _outlined(self, origin: Node, label: str, body: list[Node], *arguments: str) -> Node:
        (name,), assigned = self.fresh(label), bound_names(body)
        return _block_function(origin, name, self.visit_all(body), assigned, *arguments)

    def _native_loop(self, node: Node) -> Node:
        self.generic_visit(node)
        if hasattr(node, "stop_flag"):
            node.body.append(heading(node, gast.If(runtime_call("decided", load(node.stop_flag)), [gast.Break()], [])))
        return node

    def _lowered(
        self, node: Node, functions: list[Node], name: str, arguments: Sequence[Node], assigned: set[str]
    ) -> list[Node]:
        stop = {"stop": thunk(load(node.stop_flag))} if hasattr(node, "stop_flag") else {}
        return [*functions, heading(node, gast.Expr(runtime_call(name, *arguments, cells(assigned), **stop)))]
