"""Facts about a tensor that depend on the path taken: whether it is on the tape, and whether it is an argument.

A variable's type can only say that it may be. Each fact is first propagated as a constant. Where paths disagree, the
program computes it, as a *shadow* that goes through the same branches, loops and lists as its variable.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dy2static.ir import ops, passes
from dy2static.ir.builder import Builder, for_loop
from dy2static.ir.dispatch import Op, Value, grad_enabled, setting
from dy2static.ir.prim.custom import custom_gradient, recomputed
from dy2static.ir.program import IF, Block, Loop, Operation, Program, Var
from dy2static.ir.types import BOOL, INT64, DType, ListType, TensorType

NO_TAG = -1
_VARIES = -2  # The other facts are flags and tags. A variable that has none yet is never read.


def _assume_tracked(x: Value) -> Value:
    return ops.scalar(x.requires_grad, BOOL)


def _assume_new(x: Value, *candidates: Value, tags: tuple[int, ...]) -> Value:
    return ops.as_index(NO_TAG)


# Questions that `answered` replaces. The first: whether eager mode would have `x` on the tape.
is_tracked = Op("is_tracked", rule=_assume_tracked, differentiable=False)
# The tag of the candidate that branches and loops have passed on as `x`, or else `NO_TAG`.
passed_from = Op("passed_from", rule=_assume_new, differentiable=False)


class _Analysis:
    dtype: DType
    default: int
    unknown: int  # What is safe to assume.

    def __init__(self, root: Block, given: Mapping[Var, int]) -> None:
        self.given, self.facts = given, dict(given)
        self.shadows: dict[Var, Var] = {}
        self.facts |= {param: self.default for param in root.params if param not in given}
        before = None
        while before != self.facts:
            before = dict(self.facts)
            for operation in root.walk_executed():
                self._propagate(operation)

    def _rule(self, operation: Operation, result: Var) -> int | Sequence[Var]:
        """A plain op's fact; or the operands, any of which makes it true."""
        raise NotImplementedError

    def _fixed(self, var: Var) -> int | None:
        """The fact, if the variable's type settles it."""
        raise NotImplementedError

    def _join(self, var: Var, facts: Iterable[int | None]) -> None:
        fixed = self.given.get(var, self._fixed(var))
        found = {*facts, self.facts.get(var)} - {None} if fixed is None else {fixed}
        if found:
            self.facts[var] = _VARIES if len(found) > 1 else found.pop()  # type: ignore[assignment]

    def _propagate(self, operation: Operation) -> None:
        fact = self.facts.get
        if operation.executed_blocks:
            loop = Loop(operation) if operation.op.loops else None
            for edge in operation.edges():
                self._join(edge.target, [self.unknown if loop and edge.target in loop.lists else fact(edge.source)])
            if loop and loop.index is not None:
                self._join(loop.index, [self.default])
        elif operation.op not in (ops.undefined, ops.list_new):
            for result in operation.results:
                if operation.op.moves_items:
                    self._join(result, map(fact, [operation.inputs[0], *operation.inputs[2:]]))
                elif isinstance(rule := self._rule(operation, result), int):
                    self._join(result, [rule])
                else:
                    found = set(map(fact, rule))
                    self._join(result, [next((each for each in (True, _VARIES, None) if each in found), False)])

    def varies(self, var: Var) -> bool:
        return self.facts.get(var) == _VARIES

    def shadow(self, var: Var) -> Value:
        if var in self.shadows:
            return self.shadows[var]
        constant = ops.scalar(self.dtype.type(self.facts.get(var, self.default)).item(), self.dtype)
        if not isinstance(var.type, ListType):
            return constant
        empty = ops.list_new(element=TensorType((), self.dtype))
        if var not in self.facts:
            return empty
        return for_loop(ops.list_extent(var), [empty], lambda i, state: [ops.list_set(state[0], i, constant)])[0]

    def _new_shadow(self, var: Var) -> Var:
        scalar = TensorType((), self.dtype)
        self.shadows[var] = Var(ListType(scalar) if isinstance(var.type, ListType) else scalar)
        return self.shadows[var]

    def emit(self, block: Block, question: Op) -> None:
        """Compute every fact that varies, and answer each question of that kind."""
        operations, block.ops = block.ops, []
        with Builder(block).active() as builder, setting(grad_enabled, False):
            for operation in operations:
                builder.role, builder.location = operation.role, operation.location
                for nested in operation.blocks if operation.op is IF else ():
                    self.emit(nested, question)
                if operation.op is question:
                    answer = builder.as_var(self.shadow(operation.inputs[0]))
                    operation.op, operation.inputs, operation.attributes = ops.identity, [answer], {}
                elif operation.op is IF:
                    merged = [i for i, result in enumerate(operation.results) if self.varies(result)]
                    for arm in operation.blocks:
                        arm.yields += self._at_the_end_of(arm, [arm.yields[i] for i in merged], operation)
                    operation.results += [self._new_shadow(operation.results[i]) for i in merged]
                elif operation.op.loops:
                    self._emit_loop(Loop(operation), builder, question)
                block.ops.append(operation)
                for result in () if operation.executed_blocks else filter(self.varies, operation.results):
                    self.shadows[result] = builder.as_var(self._computed(operation, result))

    def _at_the_end_of(self, block: Block, variables: Sequence[Var], owner: Operation) -> list[Var]:
        with Builder(block, owner.role, owner.location).active() as builder:
            return [builder.as_var(self.shadow(var)) for var in variables]

    def _emit_loop(self, loop: Loop, builder: Builder, question: Op) -> None:
        carried = [i for i, param in enumerate(loop.params) if self.varies(param)]
        loop.initial += [builder.as_var(self.shadow(loop.initial[i])) for i in carried]
        loop.params += [self._new_shadow(loop.params[i]) for i in carried]
        self.emit(loop.body, question)
        loop.next += self._at_the_end_of(loop.body, [loop.next[i] for i in carried], loop.operation)
        loop.final += [self._new_shadow(loop.final[i]) for i in carried]
        for i in carried:
            if not self.varies(loop.final[i]):
                del self.shadows[loop.final[i]]
        loop.store()

    def _computed(self, operation: Operation, result: Var) -> Value:
        op, (first, *rest) = operation.op, operation.inputs
        if op is ops.list_retype:
            return self.shadow(first)
        if op in (ops.list_get, ops.list_set, ops.list_clear):
            return op(self.shadow(first), rest[0], *map(self.shadow, rest[1:]))
        operands = self._rule(operation, result)
        assert not isinstance(operands, int)
        return functools.reduce(operator.or_, map(self.shadow, operands))


class _Tracking(_Analysis):
    dtype, default, unknown = BOOL, False, True

    def __init__(self, root: Block) -> None:
        self._before_detach = {each.result: each.inputs[0] for each in root.walk_executed() if each.op is ops.detach}
        super().__init__(root, {param: param.requires_grad for param in root.params})

    def _fixed(self, var: Var) -> int | None:
        return var.requires_grad if _is_nested(var) or not var.requires_grad else None

    def _rule(self, operation: Operation, result: Var) -> int | Sequence[Var]:
        op, operands = operation.op, operation.inputs
        if op is recomputed and (first_run := operands[operation.results.index(result)]) in self._before_detach:
            return [self._before_detach[first_run]]
        if op is custom_gradient:
            operands = operands[: operation.attributes["count"] + len(operation.blocks[0].yields) // 2]
        if op is ops.watch or any(isinstance(var.type, ListType) for var in (*operands, result)):
            return True
        return [var for var in operands if var.requires_grad and op.differentiable]


class _Identity(_Analysis):
    dtype, default, unknown = INT64, NO_TAG, NO_TAG

    def _fixed(self, var: Var) -> int | None:
        return NO_TAG if _is_nested(var) else None

    def _rule(self, operation: Operation, result: Var) -> int:
        return NO_TAG


def _is_nested(var: Var) -> bool:
    return isinstance(var.type, ListType) and isinstance(var.type.element, ListType)


def not_always_tracked(root: Block, variables: Iterable[Var]) -> list[Var]:
    """Those that are off the tape on some path."""
    facts = _Tracking(root).facts
    return [var for var in variables if facts.get(var, True) != 1]


def compute_flags(root: Block) -> None:
    """Answer every `is_tracked` in place."""
    _Tracking(root).emit(root, is_tracked)


class Answered(NamedTuple):
    program: Program
    conditional: list[int]  # The outputs that are tracked only on some paths. Their flags are the last outputs.


def answered(program: Program) -> Answered:
    """The program, or a copy, without questions. An output that no path tracks is detached."""
    asked = {operation.op for operation in program.body.walk_executed()} & {is_tracked, passed_from}
    tracked = [var for var in program.body.yields if var.requires_grad]
    if not asked and not (tracked and not_always_tracked(program.body, tracked)):
        return Answered(program, [])
    body, conditional = (program := program.clone()).body, []
    if passed_from in asked:
        questions = (each for each in body.walk_executed() if each.op is passed_from)
        tags = {var: tag for q in questions for var, tag in zip(q.inputs[1:], q.attributes["tags"], strict=True)}
        _Identity(body, tags).emit(body, passed_from)
    (tracking := _Tracking(body)).emit(body, is_tracked)
    with Builder(body).active() as builder:
        for position, var in enumerate(list(body.yields)):
            if tracking.varies(var):
                conditional.append(position)
                body.yields.append(tracking.shadows[var])
            elif var.requires_grad and not tracking.facts.get(var, True):
                body.yields[position] = builder.as_var(ops.detach(var))
    passes.remove_dead_code(body)
    passes.verify_if_asked(program)
    return Answered(program, conditional)
