"""Ops that pass on results computed before them, and only change how those are differentiated."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ops
from ..builder import current_builder
from ..dispatch import Op, Value
from ..program import Block, Var


def _pass_on(*operands: Value, count: int) -> Sequence[Value]:
    return [ops.identity(operand) for operand in operands[:count]]


# Operands: `count` results, the inputs, and what else its block reads. The block takes the results' gradients
# and those last operands, and yields each input's gradient and whether there is one.
custom_gradient = Op("custom_gradient", rule=_pass_on, keeps_vjp=True, regions=1, deferred=True, takes_complex=True)
# Operands: `count` results, then the parameters of its block, which computes them again for backward.
recomputed = Op("recomputed", rule=_pass_on, keeps_vjp=True, regions=1, deferred=True, takes_complex=True)


def append_deferred(op: Op, results: Sequence[Value], operands: Sequence[Value], block: Block) -> Sequence[Var]:
    """`results`, passed through one of the two ops above."""
    builder = current_builder()
    passed = builder.apply(op, [*results, *operands], {"count": len(results)})
    builder.block.ops[-1].blocks = (block,)
    return passed
