"""Turning jumps to the end of a block, from any depth, into branches and loops.

Each block on the way yields whether it has jumped, and what with. What follows runs only if it has not.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from .. import dims, ops, types
from ..builder import Builder
from ..dispatch import Op, Value
from ..program import FOR, IF, WHILE, Block, Loop, Operation, Var
from ..types import BOOL, FLAG, INDEX, TensorType, Type
from .failures import Sizes

# Exists only until `lower_jumps`. Nothing after it in its block runs.
jump = Op("jump", lambda **_: (), effect=True, volatile=True, differentiable=False)

Values: TypeAlias = Callable[[], Sequence[Value]]


def lower_jumps(
    block: Block, tails: Mapping[Operation, Block], state: Sequence[tuple[Type, bool]], is_left_normally: bool
) -> None:
    """Each of the jumps in `tails` is to run that block, whose yields are then those of `block`.

    `state` has the type of each of these, and whether it is tracked.
    """
    normal, block.yields = block.yields, []
    with Builder(block).active() as builder:
        lowering = _Lowering(builder, tails, state)
        lowering.lower(block, list, (lambda: normal) if is_left_normally else lowering.nothing)
    del block.yields[0]


class _Lowering:
    def __init__(self, builder: Builder, tails: Mapping[Operation, Block], state: Sequence[tuple[Type, bool]]) -> None:
        self.builder, self.tails = builder, tails
        self.state = [(types.map_symbols(type_, lambda _: dims.ANY), tracked) for type_, tracked in state]

    def nothing(self) -> list[Value]:
        return [ops.placeholder(type_) for type_, _ in self.state]

    def _has_jump(self, operation: Operation) -> bool:
        return any(each in self.tails for each in Block((), [operation]).walk_executed())

    def lower(self, block: Block, unused: Values, idle: Values) -> None:
        """Add the flag and the state to the yields. After a jump the others are `unused`; else the state is `idle`."""
        builder = self.builder
        position = next((i for i, each in enumerate(block.ops) if self._has_jump(each)), None)
        with builder.inside(block):
            if position is None:
                return builder.finish([*block.yields, ops.scalar(False, BOOL), *idle()])
            operation, rest = block.ops[position], Block((), block.ops[position + 1 :], block.yields)
            del block.ops[position:]
            builder.location = operation.location
            if operation in self.tails:
                block.ops += self.tails[operation].ops
                return builder.finish([*unused(), ops.scalar(True, BOOL), *self.tails[operation].yields])
            if self._is_guard(operation):
                condition, taken = operation.inputs[0], operation.blocks[0]
                self.lower(taken, unused, idle)
            else:
                condition, *state = self._lower_loop(operation) if operation.op.loops else self._lower_if(operation)
                block.ops.append(operation)
                with builder.inside(taken := Block()):
                    builder.finish([*unused(), ops.scalar(True, BOOL), *state])
            self.lower(rest, unused, idle)
            builder.finish(builder.append_if(condition, taken, rest))

    def _is_guard(self, operation: Operation) -> bool:
        """Whether it is `if condition: ...; jump`."""
        if operation.op is not IF or operation.results or operation.blocks[1].ops:
            return False
        return operation.blocks[0].ops[-1] in self.tails

    def _unused(self, variables: Sequence[Var], owner: Operation) -> Values:
        """They have the sizes that the variables are known to have."""
        sizes = Sizes(owner.reads())

        def like(var: Var) -> Value:
            if not isinstance(var.type, TensorType) or dims.is_static(var.shape):
                return ops.placeholder(var.type)
            return ops.full([0 if size is None else size for size in map(sizes.of, var.shape)], 0, var.dtype)

        return lambda: list(map(like, variables))

    def _new_state(self) -> list[Var]:
        return [Var(FLAG), *(Var(types.instantiate(type_), tracked) for type_, tracked in self.state)]

    def _lower_if(self, operation: Operation) -> list[Var]:
        unused = self._unused(list(operation.results), operation)
        for arm in operation.blocks:
            self.lower(arm, unused, self.nothing)
        operation.results += (added := self._new_state())
        return added

    def _lower_loop(self, operation: Operation) -> list[Var]:
        if operation.op is FOR:
            self._as_while(operation)
        loop, params, builder = Loop(operation), self._new_state(), self.builder
        collected, own = self._unused(loop.collected, operation), list(loop.params)
        self.lower(loop.body, lambda: [ops.scalar(False, BOOL), *own, *collected()], lambda: params[1:])
        ends = loop.body.yields[1:]
        loop.next = ends[: len(own)] + ends[-len(params) :]
        loop.collected = ends[len(own) : -len(params)]
        loop.initial += map(builder.as_var, [ops.scalar(False, BOOL), *self.nothing()])
        loop.params += params
        loop.final += (added := self._new_state())
        loop.store()
        return added

    def _as_while(self, operation: Operation) -> None:
        (count, *initial), (body,), as_var = operation.inputs, operation.blocks, self.builder.as_var
        with self.builder.inside(body):
            following = body.params[0] + 1
            body.yields[:0] = [as_var(following < count), as_var(following)]
        operation.op, operation.inputs = WHILE, [as_var(count > 0), as_var(ops.as_index(0)), *initial]
        operation.results.insert(0, Var(INDEX))
