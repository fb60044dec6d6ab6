"""Whether a whole Jacobian can be had by forward mode, by reverse mode, or by either."""

from __future__ import annotations

import enum
from collections.abc import Collection, Sequence

from dy2static.ir import ops
from dy2static.ir.prim.custom import custom_gradient
from dy2static.ir.program import Block, Operation, Var

from .forward import CustomJvps, between, can_repeat
from .linearity import has_linear_vjp


class Mode(enum.Enum):
    FORWARD = enum.auto()
    REVERSE = enum.auto()


def suitable_mode(
    operations: Sequence[Operation], sources: Collection[Var], targets: Collection[Var], custom: CustomJvps
) -> Mode | None:
    """None if both are."""
    active = between(block := Block((), operations), sources, targets)
    used = [each for each in block.walk_executed() if not active.isdisjoint(each.results)]
    for operation in used:
        if operation.executed_blocks and not can_repeat(operation):
            return Mode.REVERSE
        # A tangent of eigenvectors depends on LAPACK's choices even where the result does not.
        if operation.op is ops.library_call and operation.attributes["callback"].has_poles:
            return Mode.REVERSE
        if not (operation.op is custom_gradient and operation.blocks[0] in custom) and not has_linear_vjp(operation):
            return Mode.REVERSE
    lacks_vjp = any(
        each.op is custom_gradient and _only_raises(each.blocks[0]) and each.blocks[0] in custom for each in used
    )
    return Mode.FORWARD if lacks_vjp else None


def _only_raises(backward: Block) -> bool:
    return not any(param in each.reads() for each in backward.ops for param in backward.params[:1]) and (
        backward.params[0] not in backward.yields
    )
