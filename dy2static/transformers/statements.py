"""Reducing `assert`, `match`, `with`, `try` and annotations to what the later passes know."""

from __future__ import annotations

import gast

from .syntax import Node, Transformer, assign, at, constant, heading, load, runtime, runtime_call


class SimplifyStatements(Transformer):
    def visit_Assert(self, node: Node) -> Node:
        """`assert test, message` becomes `if not test: raise AssertionError(message)`."""
        if not __debug__:
            return at(node, gast.Pass())
        failure = gast.Raise(gast.Call(load("AssertionError"), [node.msg] if node.msg else [], []), None)
        return at(node, gast.If(gast.UnaryOp(gast.Not(), node.test), [failure], []))

    def visit_AnnAssign(self, node: Node) -> Node:
        """An annotated name cannot be declared nonlocal, and its annotation is never evaluated anyway."""
        return at(node, gast.Assign([node.target], node.value, None) if node.value else gast.Pass())

    def visit_With(self, node: Node) -> Node:
        for item in node.items:
            item.context_expr = at(item.context_expr, runtime_call("context", item.context_expr))
        return self.generic_visit(node)

    def visit_Try(self, node: Node) -> list[Node]:
        """The runtime learns that an error may be handled, and its own signals pass the handlers by."""
        self.generic_visit(node)
        if node.handlers and isinstance(node, gast.Try):
            node.handlers.insert(
                0, heading(node, gast.ExceptHandler(runtime("SIGNALS"), None, [gast.Raise(None, None)]))
            )
        return [heading(node, gast.Expr(runtime_call("may_handle_errors"))), node]

    visit_TryStar = visit_Try

    def visit_Match(self, node: Node) -> list[Node]:
        """Each case becomes an `if`, so that its guard and its body may depend on tensors.

        Before::

            match step:
                case ("clip", limit) if x > limit: body

        After::

            subject = step
            hit = False
            match _d2s.matchable(subject):
                case ("clip", limit): hit = True
            if hit and x > limit: body
            else: ...  # The next case.
        """
        self.generic_visit(node)
        subject, hit = self.fresh("subject", "hit")
        rest: list[Node] = []
        for case in reversed(node.cases):
            before, test = [], _as_test(case.pattern, subject)
            if test is None:
                cases = [gast.match_case(case.pattern, None, [assign(hit, constant(True))])]
                tried = gast.Match(runtime_call("matchable", load(subject)), cases)
                before, test = [at(case.pattern, each) for each in (assign(hit, constant(False)), tried)], load(hit)
            elif isinstance(case.pattern, gast.MatchAs):
                before = [at(case.pattern, assign(case.pattern.name, load(subject)))] if case.pattern.name else []
                if case.guard is None:
                    rest = before + case.body
                    continue
            test = gast.BoolOp(gast.And(), [test, case.guard]) if case.guard else test
            rest = [*before, at(case.pattern, gast.If(test, case.body, rest))]
        return [at(node.subject, assign(subject, node.subject)), *rest]


def _as_test(pattern: Node, subject: str, may_bind: bool = True) -> Node | None:
    """A pattern that only compares, as an expression."""
    if isinstance(pattern, gast.MatchValue):
        return gast.Compare(load(subject), [gast.Eq()], [pattern.value])
    if isinstance(pattern, gast.MatchSingleton):
        return gast.Compare(load(subject), [gast.Is()], [constant(pattern.value)])
    if isinstance(pattern, gast.MatchAs) and pattern.pattern is None and may_bind:
        return constant(True)
    if isinstance(pattern, gast.MatchOr):
        tests = [_as_test(each, subject, may_bind=False) for each in pattern.patterns]
        return None if None in tests else gast.BoolOp(gast.Or(), tests)
    return None
