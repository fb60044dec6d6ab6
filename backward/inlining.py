"""Copying a block into the gradient under construction."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2static.ir.builder import current_builder
from dy2static.ir.dispatch import Value
from dy2static.ir.program import Block, Operation, Program


def inline(block: Block, arguments: Sequence[Value], keep: Callable[[Operation], bool] = lambda _: True) -> Block:
    """Append a copy of the block's ops, reading `arguments` for its parameters. Returns that copy."""
    builder = current_builder()
    renames = {param: builder.as_var(argument) for param, argument in zip(block.params, arguments, strict=True)}
    copy = Block((), block.ops, block.yields).copy(renames)
    for each in Program(copy).blocks:
        each.ops = [operation for operation in each.ops if keep(operation)]
        for operation in each.ops:
            operation.role = builder.role
    for operation in copy.ops:
        builder.append(operation)
    return copy
