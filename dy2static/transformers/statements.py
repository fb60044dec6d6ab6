"""Reducing `assert`, `import`, `match` and other shorthands to what the later passes know."""

from __future__ import annotations

import gast

from .names import bound_names
from .syntax import (
    Node,
    Transformer,
    assign,
    at,
    constant,
    load,
    negated,
    runtime,
    runtime_call,
    store,
    tuple_of,
)


class SimplifyStatements(Transformer):
    def visit_Assert(self, node: Node) -> Node:
        """`assert test, message` becomes `if not test: raise AssertionError(message)`."""
        if not __debug__:
            return at(node, gast.Pass())
        failure = gast.Raise(gast.Call(load("AssertionError"), [node.msg] if node.msg else [], []), None)
        return at(node, gast.If(negated(node.test), [failure], []))

    def visit_AnnAssign(self, node: Node) -> Node:
        """An annotated name cannot be declared nonlocal, and its annotation is never evaluated anyway."""
        return at(node, gast.Assign([node.target], node.value, None) if node.value else gast.Pass())

    def _visit_comprehension(self, node: Node) -> Node:
        """`[*row for row in rows]` becomes `[item for row in rows for item in row]`; `**` likewise gives pairs."""
        self.generic_visit(node)
        key, item = self.fresh("key", "item")
        if isinstance(node, gast.DictComp) and node.value is None:
            source = gast.Call(gast.Attribute(gast.Dict([None], [node.key]), "items", gast.Load()), [], [])
            target, node.key, node.value = gast.Tuple([store(key), store(item)], gast.Store()), load(key), load(item)
        elif isinstance(getattr(node, "elt", None), gast.Starred):
            source, target, node.elt = node.elt.value, store(item), load(item)
        else:
            return node
        for each in gast.walk(target):
            at(node, each)
        node.generators.append(gast.comprehension(target, at(node, source), [], 0))
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    def visit_Import(self, node: Node) -> list[Node]:
        """An import becomes an assignment, so that what it takes from a module is guarded."""
        assignments = []
        for alias in node.names:
            members = tuple_of([constant("__name__")] if alias.asname else [])
            module = runtime_call("imported", constant(alias.name), constant(0), members)
            assignments.append(at(node, assign(alias.asname or alias.name.partition(".")[0], module)))
        return assignments

    def visit_ImportFrom(self, node: Node) -> list[Node]:
        assignments = []
        for alias in node.names:
            members = tuple_of([constant(alias.name)])
            module = runtime_call("imported", constant(node.module or ""), constant(node.level), members)
            member = runtime_call("member_of", module, constant(alias.name))
            assignments.append(at(node, assign(alias.asname or alias.name, member)))
        return assignments

    def visit_Match(self, node: Node) -> list[Node]:
        """Each case becomes an `if`, so that its guard and its body may depend on tensors.

        Before::

            match step:
                case ("clip", limit) if x > limit: body

        After::

            subject = step
            found = {"limit": _d2s.DEAD}
            hit = _d2s.matches(subject, ("sequence", (("value", "clip"), ("as", None, "limit")), None, ()), found)
            if hit: limit = found["limit"]
            if hit and x > limit: body
            else: ...  # The next case.
        """
        self.generic_visit(node)
        subject, hit, found = self.fresh("subject", "hit", "found")
        rest: list[Node] = []
        for case in reversed(node.cases):
            before, test = [], _as_test(case.pattern, subject)
            if test is None:
                before, test = _attempt(case.pattern, subject, hit, found), load(hit)
            elif isinstance(case.pattern, gast.MatchAs):
                before = [at(case.pattern, assign(case.pattern.name, load(subject)))] if case.pattern.name else []
                if case.guard is None:
                    rest = before + case.body
                    continue
            test = gast.BoolOp(gast.And(), [test, case.guard]) if case.guard else test
            rest = [*before, at(case.pattern, gast.If(test, case.body, rest))]
        return [at(node.subject, assign(subject, node.subject)), *rest]


def _attempt(pattern: Node, subject: str, hit: str, found: str) -> list[Node]:
    """Statements that set `hit`, and with it the names that the pattern binds."""
    names = sorted(bound_names([pattern]))
    bindings = [assign(name, gast.Subscript(load(found), constant(name), gast.Load())) for name in names]
    statements = [
        assign(found, gast.Dict([constant(name) for name in names], [runtime("DEAD") for _ in names])),
        assign(hit, runtime_call("matches", load(subject), _as_data(pattern), load(found))),
        *([gast.If(load(hit), bindings, [])] if names else []),
    ]
    for statement in statements:
        for each in gast.walk(statement):
            at(pattern, each)
    return statements


def _as_data(pattern: Node | None) -> Node:
    """The pattern as the tuple that `runtime.patterns` takes."""

    def tagged(kind: str, *parts: Node) -> Node:
        return tuple_of([constant(kind), *parts])

    def each(patterns: list[Node]) -> Node:
        return tuple_of(map(_as_data, patterns))

    match pattern:
        case gast.MatchValue(value=value):
            return tagged("value", value)
        case gast.MatchSingleton(value=value):
            return tagged("singleton", constant(value))
        case gast.MatchOr(patterns=patterns):
            return tagged("or", *map(_as_data, patterns))
        case gast.MatchAs(name=name) | gast.MatchStar(name=name):
            return tagged("as", _as_data(getattr(pattern, "pattern", None)), constant(name))
        case gast.MatchSequence(patterns=items):
            star = next((i for i, item in enumerate(items) if isinstance(item, gast.MatchStar)), len(items))
            return tagged("sequence", each(items[:star]), _as_data([*items, None][star]), each(items[star + 1 :]))
        case gast.MatchMapping(keys=keys, patterns=patterns, rest=rest):
            return tagged("mapping", tuple_of(keys), each(patterns), constant(rest))
        case gast.MatchClass(cls=kind, patterns=positional, kwd_attrs=names, kwd_patterns=named):
            return tagged("class", kind, each(positional), tuple_of(map(constant, names)), each(named))
    return constant(None)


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
