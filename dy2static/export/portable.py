"""Rewriting a traced program so that it holds only what a file may: the ops of `opset.py`, and no local path."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from dy2static.backward import partial
from dy2static.backward.registry import VJPS
from dy2static.ir import ops, passes, prim, types
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Op
from dy2static.ir.errors import ConversionError
from dy2static.ir.prim.custom import custom_gradient, recomputed
from dy2static.ir.prim.library import library_ufunc
from dy2static.ir.program import Block, Operation, Program, Role, Var
from dy2static.ir.types import dtype_kind

from . import opset

_MOST_ORDERS = 3  # Of the derivatives that a file holds for a custom op that occurs inside its own VJP.


def make_portable(block: Block, expanding: Sequence[Op] = ()) -> None:
    """`block` is inside the gradient of each op of `expanding`. One of those may well occur in it again."""
    block.ops = list(_rewritten(block.ops, expanding))


def _rewritten(operations: list[Operation], expanding: Sequence[Op]) -> Iterator[Operation]:
    producers = Block((), operations).producers()
    for operation in operations:
        op = operation.op
        operation.role = Role.FORWARD
        if at := operation.location:
            operation.location = at._replace(file=os.path.basename(at.file).strip("<>"))
        if op is ops.fill_constant and dtype_kind(operation.result.dtype) == "f":  # A file's integers have 64 bits.
            operation.attributes = {**operation.attributes, "value": float(operation.attributes["value"])}
        if op is recomputed:  # The gradient is the same without it; only the saving of memory is lost.
            for detached, result in zip(operation.inputs, operation.results, strict=False):
                yield Operation(ops.identity, producers[detached].inputs, [result], location=operation.location)
        elif op.name in opset.CONTROL_FLOW or op.name in opset.SIGNATURES:
            for block in operation.blocks:
                make_portable(block, expanding)
            yield operation
        elif op in (ops.library_call, library_ufunc):
            raise library_refusal(operation, "a saved model")
        elif op.rule is None:
            raise ConversionError(f"The op `{op.name}` cannot be saved.", at=operation.location)
        elif op in VJPS and any(result.requires_grad for result in operation.results):
            with_block = _with_gradient_block(operation, is_refused=expanding.count(op) == _MOST_ORDERS)
            yield from _rewritten(with_block, [*expanding, op])
        else:
            yield from _rewritten(_lowered(operation), expanding)


def library_refusal(operation: Operation, format_name: str) -> ConversionError:
    callback = operation.attributes.get("callback") or operation.attributes["call"].callback
    return ConversionError(
        f"`{callback.name}` cannot be exported to {format_name}.",
        why="It is a call to the library's own routine, which needs Python.",
        fix="Keep it outside the exported code.",
        at=operation.location,
    )


def _lowered(operation: Operation) -> list[Operation]:
    return prim.lower([operation], lambda each: each is operation)


def _raising(alone: Block) -> Block:
    """In place of the gradient program of a block with one op."""
    (operation,), block = alone.ops, Block(alone.params)
    for result in alone.yields:
        block.add_param(result.type, True)
    with Builder(block, location=operation.location).active() as builder:
        message = f"a saved model has the derivatives of `{operation.type}` only up to order {_MOST_ORDERS}"
        ops.require(ops.scalar(False, types.BOOL), NotImplementedError, message)
        tracked = [var for var in alone.params if var.requires_grad]
        builder.finish([part for var in tracked for part in (ops.zeros_like(var), ops.scalar(False, types.BOOL))])
    return block


def _with_gradient_block(operation: Operation, is_refused: bool) -> list[Operation]:
    """An op that files do not know, such as a user's, as the ops of its rule and a `custom_gradient`."""
    operands = list(dict.fromkeys(operation.inputs))
    alone = Program(Block(operands, [operation], operation.results).copy({}))
    backward = (
        _raising(alone.body) if is_refused else partial.gradient_program(alone, [True] * len(operation.results)).body
    )
    passes.remove_dead_code(backward)
    backward.params = [*backward.params[len(operands) :], *backward.params[: len(operands)]]
    values = [Var(types.map_symbols(result.type, lambda symbol: symbol)) for result in operation.results]
    forward = Operation(operation.op, operation.inputs, values, operation.attributes, location=operation.location)
    inputs = [*values, *(var for var in operands if var.requires_grad), *operands]
    passing = Operation(
        custom_gradient, inputs, operation.results, {"count": len(values)}, [backward], operation.location
    )
    return [*_lowered(forward), passing]
