"""Turning `break`, `continue` and `return` into flags, so that each block runs to its end.

Before::

    for x in xs:
        if x < 0:
            break
        total += x

After::

    stop = False
    for x in xs:          # Marked to end once `stop` is set.
        skip = False
        if x < 0:
            stop = skip = True
        if not skip:
            total += x

What follows a jump is guarded flatly, one `if` after another, however many jumps there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import gast

from dy2static.ir.errors import ConversionError, Span

from .names import bound_names, escaping_names, mentioned_names, walk_scope
from .syntax import PREFIX, Node, Transformer, assign, at, constant, heading, load, negated, runtime

_JUMPS = (gast.Break, gast.Continue, gast.Return)
_LOOPS = (gast.For, gast.While)
_TRIES = (gast.Try, gast.TryStar)


class _Loop(NamedTuple):
    stop: str
    skip: str


def _escapes(statements: Sequence[Node]) -> set[type]:
    """The kinds of jump that leave the statements."""
    kinds: set[type] = set()
    for statement in statements:
        if isinstance(statement, _JUMPS):
            kinds.add(type(statement))
        elif isinstance(statement, _LOOPS):
            kinds |= (_escapes(statement.body) & {gast.Return}) | _escapes(statement.orelse)
        elif isinstance(statement, (gast.If, gast.With, gast.ExceptHandler, *_TRIES)):
            for part in ("body", "orelse", "handlers", "finalbody"):
                kinds |= _escapes(getattr(statement, part, ()))
    return kinds


def always_returns(statements: Sequence[Node]) -> bool:
    """Whether every path returns or raises. A path that breaks or continues does not."""
    for statement in statements:
        if _escapes([statement]) - {gast.Return}:
            return False
        if isinstance(statement, gast.While) and isinstance(statement.test, gast.Constant) and statement.test.value:
            if gast.Break not in _escapes(statement.body):
                return True
        elif isinstance(statement, (gast.Return, gast.Raise)) or (
            isinstance(statement, gast.If) and always_returns(statement.body) and always_returns(statement.orelse)
        ):
            return True
    return False


def _has_cleanup(node: Node) -> bool:
    """Whether it runs code on the way out, which may raise and so cancel a `return`."""
    return isinstance(node, gast.With) or (isinstance(node, _TRIES) and bool(node.finalbody))


class LowerJumps(Transformer):
    def __init__(self, filename: str) -> None:
        super().__init__()
        self.filename = filename

    def visit_FunctionDef(self, node: Node) -> Node:
        self.generic_visit(node)
        node.body = _FunctionJumps(self, node).lowered()
        return node


class _FunctionJumps:
    def __init__(self, transformer: LowerJumps, function: Node) -> None:
        self.transformer, self.function = transformer, function
        self.returned, self.result = transformer.fresh("returned", "result")
        self.loops: list[_Loop] = []
        body = function.body
        self.readable_after_return = escaping_names(function)
        for node in walk_scope(body):
            if isinstance(node, _TRIES):
                self.readable_after_return |= mentioned_names(node.finalbody)
                if node.handlers and any(map(_has_cleanup, walk_scope(node.body))):
                    self.readable_after_return |= bound_names(body)

    def lowered(self) -> list[Node]:
        body = self.function.body
        if gast.Return not in _escapes(body[:-1] if isinstance(body[-1], gast.Return) else body):
            return self._block(body[:-1]) + body[-1:] if isinstance(body[-1], gast.Return) else self._block(body)
        last = body[-1]
        body = body if always_returns(body) else [*body, heading(last, gast.Return(None))]
        start = [assign(self.returned, constant(False)), assign(self.result, runtime("DEAD"))]
        return [
            *(heading(body[0], each) for each in start),
            *self._block(body),
            heading(last, gast.Return(load(self.result))),
        ]

    def _block(self, statements: Sequence[Node]) -> list[Node]:
        groups: list[list[Node]] = [[]]
        for statement in statements:
            jumps = bool(_escapes([statement]))
            groups[-1] += self._statement(statement)
            if jumps:
                groups.append([])
        return groups[0] + [self._unless_jumped(group) for group in groups[1:] if group]

    def _unless_jumped(self, statements: list[Node]) -> Node:
        """Each arm restates the flag, so that the trace knows it there."""
        flag = self.loops[-1].skip if self.loops else self.returned
        jumped = [assign(flag, constant(True)), *([] if self.loops else self._marking_dead(statements))]
        cleared = [flag, *(self.loops[-1][:1] if self.loops else ())]
        first, test = statements[0], negated(load(flag))
        body = [heading(first, assign(cleared, constant(False))), *statements]
        return heading(first, gast.If(test, body, [heading(first, each) for each in jumped]))

    def _marking_dead(self, statements: Sequence[Node]) -> list[Node]:
        """On a path that has returned the variables are dead, so they need not agree with the other paths'."""
        dead = bound_names(statements) - self.readable_after_return
        names = sorted(name for name in dead if not name.startswith(PREFIX))
        return [heading(statements[0], assign(names, runtime("DEAD")))] if names else []

    def _statement(self, node: Node) -> list[Node]:
        if isinstance(node, gast.Return):
            flags = [self.returned, *(flag for loop in self.loops for flag in loop)]
            return [
                at(node, assign(self.result, node.value or constant(None))),
                at(node, assign(flags, constant(True))),
            ]
        if isinstance(node, (gast.Break, gast.Continue)):
            return [at(node, assign(self.loops[-1][isinstance(node, gast.Continue) :], constant(True)))]
        if isinstance(node, _LOOPS):
            return self._loop(node)
        if isinstance(node, gast.If):
            if self.loops and _escapes([node]) - {gast.Continue}:
                node.ends_loop = True
            dead = [self._marking_dead([node]) if always_returns(arm) else [] for arm in (node.body, node.orelse)]
            node.body, node.orelse = self._block(node.body) + dead[0], self._block(node.orelse) + dead[1]
        elif isinstance(node, gast.With):
            node.body = self._block(node.body)
        elif isinstance(node, _TRIES):
            self._try(node)
        return [node]

    def _loop(self, node: Node) -> list[Node]:
        kinds, orelse, node.orelse = _escapes(node.body), node.orelse, []
        loop = _Loop(*self.transformer.fresh("stop", "skip"))
        self.loops.append(loop)
        node.body = self._block(node.body)
        self.loops.pop()
        if not kinds:
            return [node, *self._block(orelse)]
        node.body.insert(0, heading(node, assign(loop, constant(False))))
        node.stop_flag = loop.stop
        lowered = [heading(node, assign(loop.stop, constant(False))), node]
        if orelse:
            lowered.append(heading(orelse[0], gast.If(negated(load(loop.stop)), self._block(orelse), [])))
        return lowered

    def _try(self, node: Node) -> None:
        if _escapes(node.finalbody):
            raise ConversionError(
                "`break`, `continue` and `return` cannot leave a `finally` block.",
                fix="Move the jump after the `try` statement.",
                at=Span(self.transformer.filename, node.finalbody[0].lineno, self.function.name),
            )
        kinds = _escapes(node.body)
        node.body, node.orelse, node.finalbody = map(self._block, (node.body, node.orelse, node.finalbody))
        if kinds and node.orelse:
            node.orelse = [self._unless_jumped(node.orelse)]
        # An exception on the way out cancels the jump.
        pending = [*(self.loops[-1] if self.loops and kinds else ())]
        pending += [self.returned, *(flag for loop in self.loops[:-1] for flag in loop)] if gast.Return in kinds else []
        for handler in node.handlers:
            reset = [at(handler, assign(pending, constant(False)))] if pending else []
            handler.body = reset + self._block(handler.body)
