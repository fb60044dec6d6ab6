"""Control flow inside expressions: `and`, `or`, `not`, `a if c else b`, chained comparisons and comprehensions.

Before::

    y = a / n if n > 0 else a

After::

    y = _d2s.if_expression(_d2s.truth(n > 0), lambda: a / n, lambda: a)

The lambdas keep what is not reached unevaluated. An expression that a lambda would change, because
it yields or binds a name, stays Python and refuses a traced condition.
"""

from __future__ import annotations

from collections.abc import Sequence

import gast

from .chains import LONGEST_CHAIN
from .control_flow import condition
from .names import is_scope, mentioned_names, suspends, target_names, walk_scope
from .syntax import Node, Transformer, at, constant, is_runtime, load, runtime_call, thunk, tuple_of


def _needs_its_scope(node: Node) -> bool:
    return suspends([node]) or any(isinstance(each, gast.NamedExpr) for each in walk_scope([node]))


class LowerExpressions(Transformer):
    def visit_Call(self, node: Node) -> Node:
        """Where only the truth of `a and b` matters, the operands need not have one type."""
        if is_runtime(node.func) and node.func.attr == "truth" and isinstance(node.args[0], gast.BoolOp):
            (node,) = node.args
            node.values = [condition(value) for value in node.values]
            return self.visit(node)
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: Node) -> Node:
        if isinstance(node.op, gast.Not):
            return at(node, runtime_call("not_", self.visit(condition(node.operand))))
        return self.generic_visit(node)

    def visit_BoolOp(self, node: Node) -> Node:
        if _needs_its_scope(node):
            return self.generic_visit(node)
        first, *rest = self.visit_all(node.values)
        return at(node, runtime_call("and_" if isinstance(node.op, gast.And) else "or_", first, *map(thunk, rest)))

    def visit_IfExp(self, node: Node) -> Node:
        if _needs_its_scope(node):
            return self.generic_visit(node)
        links = [node]
        while isinstance(links[-1].orelse, gast.IfExp):
            links.append(links[-1].orelse)
        if len(links) > LONGEST_CHAIN:
            cases = [tuple_of(map(thunk, self.visit_all([condition(link.test), link.body]))) for link in links]
            return at(node, runtime_call("first_case", thunk(self.visit(links[-1].orelse)), *cases))
        test, then, otherwise = self.visit_all([condition(node.test), node.body, node.orelse])
        return at(node, runtime_call("if_expression", test, thunk(then), thunk(otherwise)))

    def visit_Compare(self, node: Node) -> Node:
        """`a < b < c` becomes `(lambda left, middle: left < middle and middle < c)(a, b)`."""
        if len(node.ops) == 1 or _needs_its_scope(node):
            return self.generic_visit(node)
        left, middle = self.fresh("left", "middle")
        first = gast.Compare(load(left), node.ops[:1], [load(middle)])
        rest = gast.Compare(load(middle), node.ops[1:], node.comparators[1:])
        both = thunk(gast.BoolOp(gast.And(), [at(node, first), at(node, rest)]), left, middle)
        at(node, both.body)
        return self.generic_visit(at(node, gast.Call(both, [node.left, node.comparators[0]], [])))

    def _visit_comprehension(self, node: Node) -> Node:
        """Each `for` clause becomes `_d2s.Clause(items, lambda item: (lambda: keep, lambda: element))`."""
        targets = {name for clause in node.generators for name in target_names(clause.target)}
        shares_target = not targets.isdisjoint(mentioned_names(filter(is_scope, walk_scope([node]))))
        if shares_target or _needs_its_scope(node) or any(clause.is_async for clause in node.generators):
            for clause in node.generators:
                clause.iter = at(clause.iter, runtime_call("iterate", clause.iter))
            return self.generic_visit(node)
        element = tuple_of([node.key, node.value]) if isinstance(node, gast.DictComp) else node.elt
        clauses = self._clauses(node.generators, element)
        collector = {gast.ListComp: "list", gast.SetComp: "set", gast.DictComp: "dict"}.get(type(node))
        return self.visit(at(node, runtime_call("collect", constant(collector), clauses) if collector else clauses))

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    def _clauses(self, clauses: Sequence[Node], element: Node) -> Node:
        clause, *inner = clauses
        tests = [condition(test) for test in clause.ifs] or [constant(True)]
        keep = tests[0] if len(tests) == 1 else at(clause.iter, gast.BoolOp(gast.And(), tests))
        pair = tuple_of([thunk(keep), thunk(self._clauses(inner, element) if inner else element)])
        return runtime_call("Clause", clause.iter, self._binding(clause.target, pair), constant(bool(inner)))

    def _binding(self, target: Node, body: Node) -> Node:
        """A lambda that takes one item apart as `target` would, and then evaluates `body`."""
        if isinstance(target, gast.Name):
            return thunk(body, target.id)
        (item,), names = self.fresh("item"), [each for each in gast.walk(target) if isinstance(each, gast.Name)]
        parts = gast.Starred(runtime_call("unpack_flat", load(item), pattern_of(target)), gast.Load())
        ordered = [each.id for each in sorted(names, key=lambda each: (each.lineno, each.col_offset))]
        # A name may repeat, as `_` does; its last occurrence counts.
        unique = [name if name not in ordered[i + 1 :] else f"{item}_{i}" for i, name in enumerate(ordered)]
        return thunk(gast.Call(thunk(body, *unique), [parts], []), item)


def pattern_of(target: Node) -> Node:
    """The nesting of an assignment's target, as a constant: None for one value, "*" for a starred one."""
    if isinstance(target, (gast.Tuple, gast.List)):
        return tuple_of(map(pattern_of, target.elts))
    return constant("*" if isinstance(target, gast.Starred) else None)
