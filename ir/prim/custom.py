"""Ops that pass on results computed before them, and only change how those are differentiated."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .. import ops
from ..dispatch import Op, Value
from ..program import Block, Operation


def _pass_on(*operands: Value, count: int, block: Block) -> Sequence[Value]:
    return [ops.identity(operand) for operand in operands[:count]]


# Operands: `count` results, the inputs, and what else `block` reads. It takes the results' gradients and
# those last operands, and yields each input's gradient and whether there is one.
custom_gradient = Op("custom_gradient", rule=_pass_on, keeps_vjp=True)
# Operands: `count` results, then the parameters of `block`, which computes them again for backward.
recomputed = Op("recomputed", rule=_pass_on, keeps_vjp=True)


def walk_with_attributes(block: Block) -> Iterator[Operation]:
    """Every op, and those of the blocks that the two ops above hold as attributes."""
    for operation in block.walk():
        yield operation
        if operation.op in (custom_gradient, recomputed):
            yield from walk_with_attributes(operation.attributes["block"])
