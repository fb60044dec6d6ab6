"""Cutting a function around the statements that cannot be converted.

Those stay in a *skeleton*, which Python runs. Each *run* of statements between them may be done by a piece::

    for step in range(n):                     for step in range(n):
        u = diffuse(u)                            if _d2s.on[0] and _d2s.piece(0, lambda: (u,)):
        if settled(u):                                ...  # Break, continue or return, if the piece did.
            break                                 else:
        plot(u)                                       ...  # The two statements as they were.
                                                  plot(u)

A piece that is refused in its turn has a skeleton of its own, which shares the variables of the one that calls it.
"""

from __future__ import annotations

import copy
import enum
import itertools
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import NamedTuple, Protocol, TypeAlias

import gast

from . import sequels, side_exits
from .class_context import ExpandSuper
from .depth import room_for
from .liveness import Liveness, read_names
from .names import bound_names, declared, escaping_names, is_scope, mentioned_names, parameter_names, walk_scope
from .source import compile_function, find_definition
from .syntax import (
    PREFIX,
    RUNTIME,
    Node,
    Transformer,
    assign,
    at,
    cells,
    constant,
    declaration,
    function,
    heading,
    load,
    negated,
    parameters,
    runtime,
    runtime_call,
    store,
    tuple_of,
)

Run: TypeAlias = tuple[Node, ...]
Exit = enum.IntEnum("Exit", "END BREAK CONTINUE RETURN", start=0)

_LISTERS, _FRAMES = ("vars", "dir"), ("_getframe", "currentframe")
_SEES_VARIABLES = {*_LISTERS, *_FRAMES, "locals", "eval", "exec", "breakpoint", "UnboundLocalError"}
_NEVER_MOVED = (
    gast.FunctionDef, gast.AsyncFunctionDef, gast.ClassDef, gast.Global, gast.Nonlocal, gast.Import, gast.ImportFrom,
    gast.Yield, gast.YieldFrom, gast.Await,
)  # fmt: skip
_WORK = (gast.BinOp, gast.UnaryOp, gast.Compare, gast.Call, gast.AugAssign, gast.For, gast.While, gast.comprehension)
_EXIT = f"{PREFIX}exit"


class Plan(Protocol):
    """What the runtime wants of one skeleton."""

    def switch_for(self, run: Run, side_exits: Run = ()) -> int | None:
        """The number of its piece, or None to leave it to Python."""

    def instrumented(self, node: Node) -> Node:
        """A statement or an expression that Python runs, with whatever hooks it needs. It may be changed in place."""

    def around_cut(self, statement: Node) -> Node:
        """The skeleton's statement for one that has been refused."""


class Signature(NamedTuple):
    """How the variables that a run mentions get into its piece, and out of it."""

    parameters: list[str]
    shared: list[str]  # The piece uses their cells, since other code may look at them at any time.
    results: list[list[str]]  # For each `Exit`, and then each side exit.
    dropped: list[list[str]]  # Assigned, and never read again.


class Outline:
    """One function's statements, and where they have been cut."""

    def __init__(self, tree: Node, code: CodeType) -> None:
        self.tree, self.code, self.liveness = tree, code, Liveness(tree)
        self.globals = declared(tree, gast.Global)
        own = (bound_names(tree.body) | set(parameter_names(tree))) - self.globals - set(code.co_freevars)
        self.variables = sorted({*own, *code.co_freevars})
        self.escaping = escaping_names(tree) | set(code.co_freevars)
        self.cuts: set[Node] = set()
        self.starts: set[Node] = set()  # Statements before which a run must end.
        self._watched = sequels.gradient_targets(tree)

    @classmethod
    def of(cls, original: FunctionType) -> Outline | None:
        code = original.__code__
        tree = find_definition(original)
        if tree is None or _sees_its_variables(tree, code):
            return None
        with room_for(tree, code):
            for receiver in parameter_names(tree)[:1] if "__class__" in code.co_freevars else ():
                tree = ExpandSuper(receiver).visit(tree)
            tree.body = _DropAnnotations().visit_all(tree.body)
            return cls(tree, code)

    @property
    def whole(self) -> Run:
        return tuple(self.tree.body)

    def cut(self, run: Run, trail: Sequence[Sequence[int]]) -> Node | None:
        """Cut where a refusal's trail leaves the run, or else make the run smaller. Returns the statement."""
        statements = [each for each in walk_scope(run) if isinstance(each, gast.stmt) and not is_scope(each)]
        lines = [line for frames in trail for line in reversed(frames)]
        holding = ([each for each in statements if each.lineno <= line <= each.end_lineno] for line in lines)
        if found := next(filter(None, holding), None):
            statement = min(
                found, key=lambda each: (each.end_lineno - each.lineno, each in self.cuts, -each.col_offset)
            )
        elif len(run) > 1 and (not isinstance(run[-1], gast.Return) or run[-1] in self.cuts):
            self.starts.update(run)
            return None
        else:
            statement = run[-1]
        self.cuts.add(statement)
        return statement

    def loops_around(self, statement: Node) -> list[Node]:
        loops = (each for each in walk_scope(self.whole) if isinstance(each, (gast.For, gast.While)))
        return [each for each in loops if statement in walk_scope([each])]

    def changing_around(self, run: Run) -> set[str]:
        """The variables that are assigned in the loops that the run is in."""
        return bound_names(each for each in self.loops_around(run[0]) if each is not run[0])

    def _stays(self, statement: Node) -> bool:
        return any(each in self.cuts or isinstance(each, _NEVER_MOVED) for each in walk_scope([statement]))

    def _runs(self, statements: Sequence[Node]) -> Iterator[Run]:
        for stays, group in itertools.groupby(statements, self._stays):
            run: list[Node] = []
            for statement in group:
                if run and (stays or statement in self.starts or self._watched & bound_names(run[-1:])):
                    yield tuple(run)
                    run = []
                run.append(statement)
            yield tuple(run)

    # Skeletons

    def skeleton(self, run: Run | None, plan: Plan) -> CodeType:
        """That of the whole function, or of a run: it has no parameters, and returns an `Exit` and a value."""
        with room_for(self.tree, self.code):
            if run is None:
                own = sorted(set(self.variables) - {*self.code.co_freevars, *parameter_names(self.tree)})
                body = [*(heading(self.tree, declaration(name)) for name in own), *self._block(self.whole, plan)]
                tree, free = at(self.tree, function(self.tree.name, self.tree.args, body)), self.code.co_freevars
            else:
                tree, free = (
                    self._function(run, self._block(run, plan), [], self.variables, None),
                    tuple(self.variables),
                )
            code = compile_function(tree, (RUNTIME, *free), self.code)
        return code.replace(co_name=self.code.co_name, co_qualname=self.code.co_qualname)

    def _block(self, statements: Sequence[Node], plan: Plan) -> list[Node]:
        made = []
        for run in self._runs(statements):
            if self._stays(run[0]):
                statement = self._kept(run[0], plan)
                made += [plan.around_cut(statement)] if run[0] in self.cuts else self._resumed(run[0], statement, plan)
                continue
            as_written = [plan.instrumented(copy.deepcopy(each)) for each in run]
            number = plan.switch_for(run) if any(isinstance(each, _WORK) for each in walk_scope(run)) else None
            made += as_written if number is None else [heading(run[0], self._switch(number, run, as_written))]
        return made

    def _kept(self, statement: Node, plan: Plan) -> Node:
        """Its blocks may have pieces; but not a handler's, where a bare `raise` would be traced with today's error."""
        made = copy.copy(statement)
        if is_scope(statement) or not (blocks := [name for name in ("body", "orelse") if hasattr(made, name)]):
            return plan.instrumented(copy.deepcopy(statement))
        for name in blocks:
            setattr(made, name, [])
        made = plan.instrumented(copy.deepcopy(made))
        for name in blocks:
            setattr(made, name, [*getattr(made, name), *self._block(getattr(statement, name), plan)])
        return made

    def _switch(self, number: int, run: Run, as_written: list[Node]) -> Node:
        jumps = {Exit.BREAK: gast.Break(), Exit.CONTINUE: gast.Continue(), Exit.RETURN: gast.Return(_ending(1))}
        taken = [_if_ended(exit_, [jumps[Exit(exit_)]]) for exit_ in sorted(set(_exits(run).values()))]
        return gast.If(self._is_done_by("piece", number), taken or [gast.Pass()], as_written)

    def _is_done_by(self, hook: str, number: int, *more: Node) -> Node:
        called = runtime_call(hook, constant(number), cells(self.variables), *more)
        return gast.BoolOp(gast.And(), [is_on(number), gast.NamedExpr(store(_EXIT), called)])

    def _resumed(self, loop: Node, kept: Node, plan: Plan) -> list[Node]:
        """See side_exits.py. `kept` is the loop as Python would run it."""
        rests = side_exits.remainders(loop, self._stays, self.cuts)
        number = plan.switch_for((loop,), tuple(each[0][0] for each in rests)) if rests else None
        if number is None:
            return [kept]
        items = f"{PREFIX}items_{number}"
        first = assign(items, getattr(kept, "iter", constant(None)))
        if isinstance(kept, gast.For):
            kept.iter = load(items)
        body = [gast.If(negated(self._is_done_by("loop", number, load(items))), [kept, gast.Break()], [])]
        body.append(assign(items, _ending(2)))
        for side, blocks in enumerate(rests, len(Exit)):
            body.append(
                _if_ended(side, [*(each for rest in blocks for each in self._block(rest, plan)), gast.Continue()])
            )
        body += [_if_ended(Exit.RETURN, [gast.Return(_ending(1))])] * bool(_exits([loop])) + [gast.Break()]
        return [heading(loop, first), heading(loop, gast.While(constant(True), body, []))]

    # Pieces

    def _statements(self, run: Run, exits: Run) -> list[Node]:
        return side_exits.without_cuts(run[0], exits) if exits else copy.deepcopy(list(run))

    def signature(self, run: Run, exits: Run) -> Signature:
        with room_for(self.tree, self.code):
            statements, after = self._statements(run, exits), self.liveness.exits[run[-1]]
        nodes, variables = list(walk_scope(statements)), set(self.variables)
        assigned = bound_names(statements) & variables
        mentioned = assigned | (mentioned_names(statements) & variables & set().union(*map(read_names, statements)))
        # Results are taken before a `finally` block runs. A list in a cell can grow without a new trace.
        late = bound_names(each for node in nodes for each in getattr(node, "finalbody", ()))
        growing = {getattr(node.value, "id", "") for node in nodes if getattr(node, "attr", "") in ("append", "extend")}
        shared = mentioned & (self.escaping | late | (assigned & after.handlers) | (growing - assigned))
        live = [after.following, after.after_loop, after.loop_head, frozenset(), *map(self.liveness.before.get, exits)]
        return Signature(
            sorted((mentioned & self.liveness.before[run[0]]) - shared),
            sorted(shared),
            [sorted((assigned - shared) & names) for names in live if names is not None],
            [sorted(assigned - shared - names) for names in live if names is not None],
        )

    def piece(self, run: Run, exits: Run, signature: Signature, given: Sequence[str]) -> Node:
        """A function of the `given` parameters, to be converted. It returns an `Exit`, a value and the results."""
        unbound = [heading(run[0], declaration(name)) for name in signature.parameters if name not in given]
        with room_for(self.tree, self.code):
            body = [*unbound, *self._statements(run, exits)]
            return self._function(run, body, given, signature.shared, signature.results)

    def _function(
        self, run: Run, body: list[Node], given: Sequence[str], shared: Sequence[str], results: list[list[str]] | None
    ) -> Node:
        scoped = ((gast.Global, sorted(self.globals)), (gast.Nonlocal, list(shared)))
        lower = _LowerExits(_exits(body), results)
        body = [*(heading(run[0], kind(names)) for kind, names in scoped if names), *lower.visit_all(body)]
        body.append(at(run[-1], lower.returning(Exit.END, None)))
        return heading(run[0], function(f"{PREFIX}piece", parameters(*given), body))


def _sees_its_variables(tree: Node, code: CodeType) -> bool:
    """Neither `model.eval()` nor `vars(options)` does."""
    if not (suspects := _SEES_VARIABLES.intersection(code.co_names)):
        return False
    nodes = list(gast.walk(tree))
    given_one = {each.func for each in nodes if isinstance(each, gast.Call) and each.args}
    names = {
        each.id for each in nodes if isinstance(each, gast.Name) and (each.id not in _LISTERS or each not in given_one)
    }
    owners = (each for each in nodes if isinstance(each, gast.Attribute))
    names |= {each.attr for each in owners if each.attr in _FRAMES or getattr(each.value, "id", "") == "builtins"}
    return not suspects.isdisjoint(names)


def _ending(position: int) -> Node:
    return gast.Subscript(load(_EXIT), constant(position), gast.Load())


def _if_ended(exit_: int, body: list[Node]) -> Node:
    return gast.If(gast.Compare(_ending(0), [gast.Eq()], [constant(int(exit_))]), body, [])


def is_on(number: int) -> Node:
    return gast.Subscript(runtime("on"), constant(number), gast.Load())


def _exits(statements: Sequence[Node], is_in_loop: bool = False) -> dict[Node, int]:
    """The jumps that leave these statements."""
    found: dict[Node, int] = {}
    for node in statements:
        if isinstance(node, gast.Return) or (isinstance(node, (gast.Break, gast.Continue)) and not is_in_loop):
            found[node] = len(Exit) + node.side if hasattr(node, "side") else Exit[type(node).__name__.upper()]
        for part in ("body", "orelse", "handlers", "finalbody", "cases") if not is_scope(node) else ():
            is_loop = part == "body" and isinstance(node, (gast.For, gast.While))
            found |= _exits(getattr(node, part, ()), is_in_loop or is_loop)
    return found


class _DropAnnotations(Transformer):
    """A `nonlocal` cannot have one."""

    def visit_AnnAssign(self, node: Node) -> Node:
        return at(node, gast.Assign([node.target], node.value, None) if node.value else gast.Pass())

    def visit_FunctionDef(self, node: Node) -> Node:
        return node


class _LowerExits(Transformer):
    def __init__(self, exits: dict[Node, int], results: list[list[str]] | None) -> None:
        super().__init__()
        self.exits, self.results = exits, results

    def returning(self, exit_: int, value: Node | None) -> Node:
        parts = [constant(int(exit_)), value or constant(None)]
        if self.results is not None:
            names = gast.Lambda(parameters(), tuple_of(map(load, self.results[exit_])))
            parts.append(runtime_call("values_of", names))
        return gast.Return(tuple_of(parts))

    def visit_Return(self, node: Node) -> Node:
        return at(node, self.returning(self.exits[node], getattr(node, "value", None))) if node in self.exits else node

    visit_Break = visit_Continue = visit_Return
