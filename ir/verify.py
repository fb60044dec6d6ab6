"""Checks that a program is well formed."""

from __future__ import annotations

from collections.abc import Sequence

from . import types
from .builder import MISUSE, infer
from .program import FOR, FUSION_GROUP, IF, Block, Loop, Operation, Program, Var
from .types import ListType, Type


class VerificationError(ValueError):
    """The program breaks a rule of the IR."""


def verify(program: Program) -> None:
    """Raise `VerificationError` unless each variable is defined once, before its uses, with the right type."""
    _verify_block(program.body, set(), set())


def _verify_block(block: Block, visible: set[Var], defined: set[Var]) -> None:
    local: list[Var] = []

    def define(variables: Sequence[Var]) -> None:
        for var in variables:
            if var in defined:
                raise VerificationError(f"{var} is defined twice")
            defined.add(var)
            visible.add(var)
            local.append(var)

    def use(variables: Sequence[Var], reader: str) -> None:
        for var in variables:
            if var not in visible:
                raise VerificationError(f"{reader} reads {var}, which is not defined there")

    define(block.params)
    for operation in block.ops:
        use(operation.inputs, operation.type)
        for nested in operation.blocks:
            _verify_block(nested, *((set(), set()) if operation.op.deferred else (visible, defined)))
        _verify_types(operation)
        define(operation.results)
    use(block.yields, "yield")
    visible.difference_update(local)


def _types(variables: Sequence[Var]) -> list[Type]:
    return [var.type for var in variables]


def _verify_types(operation: Operation) -> None:
    inputs, results = _types(operation.inputs), _types(operation.results)

    def expect(what: str, declared: Sequence[Type], actual: Sequence[Type]) -> None:
        if len(declared) != len(actual) or not all(map(types.covers, declared, actual)):
            wanted, found = (", ".join(map(str, side)) for side in (declared, actual))
            raise VerificationError(f"{operation.type}: {what} should be ({wanted}), not ({found})")

    if len(operation.blocks) != operation.op.regions:
        raise VerificationError(f"{operation.type} takes {operation.op.regions} blocks")
    if operation.op in (IF, FUSION_GROUP):
        expect("the operands", [types.FLAG] if operation.op is IF else [], inputs)
        for block in operation.blocks:
            expect("the parameters", [], _types(block.params))
            expect("the yields", results, _types(block.yields))
    elif operation.op.loops:
        if operation.op is FOR:
            expect("the index", [types.INDEX], _types(operation.blocks[0].params[:1]))
        loop, flag = Loop(operation), [] if operation.op is FOR else [types.FLAG]
        state = _types(loop.params)
        expect("the operands", [*(flag or [types.INDEX]), *state], inputs)
        expect("the yields", [*flag, *state], _types(loop.body.yields[: len(flag) + len(state)]))
        expect("the results", results, [*state, *map(ListType, _types(loop.collected))])
    else:
        try:
            inferred, _ = infer(operation.op, inputs, operation.attributes)
        except (*MISUSE, AttributeError, AssertionError) as error:  # The last two: a list given for a tensor.
            raise VerificationError(f"{operation.type}: {error}") from None
        # Passes may learn or forget sizes, so only a contradiction is an error.
        agree = [
            types.compatible(a, b, lambda x, y: x == y or not (isinstance(x, int) and isinstance(y, int)))
            for a, b in zip(results, inferred, strict=False)
        ]
        if len(results) != len(inferred) or not all(agree):
            expect("the results", inferred, results)
