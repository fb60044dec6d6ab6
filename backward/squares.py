"""The square of a root or of an absolute value is smooth at zero, although its operand is not."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.prim.lowering import expand
from dy2static.ir.program import Block, Operation, Program, Var

_KINKED = (ops.sqrt, prim.sqrt, ops.absolute, prim.hypot, prim.vector_norm)


def smooth_squares(blocks: Iterable[Block]) -> None:
    """Give such squares, as in `norm(residual) ** 2`, the derivatives of what they equal. Their values stay."""
    for outer in blocks:
        for block in Program(outer).blocks:
            producers, operations, block.ops = block.producers(), block.ops, []
            for operation in operations:
                root = _kinked_base(operation, producers)
                block.ops += (
                    [operation] if root is None else expand(operation, functools.partial(_smoothed, operation, root))
                )


def _kinked_base(square: Operation, producers: Mapping[Var, Operation]) -> Operation | None:
    if square.op not in (ops.multiply, ops.power) or not square.result.requires_grad:
        return None
    base, other = square.inputs
    exponent = producers.get(other)
    is_two = exponent is not None and exponent.op is ops.fill_constant and exponent.attributes["value"] == 2
    root = producers.get(base)
    while root is not None and root.op in (ops.identity, ops.reshape_op):
        root = producers.get(root.inputs[0])
    if root is None or root.op not in _KINKED or root.attributes.get("p", 2) != 2:
        return None
    return root if (base is other if square.op is ops.multiply else is_two and not other.shape) else None


def _smoothed(square: Operation, root: Operation, *operands: Value) -> Value:
    if root.op in (ops.sqrt, prim.sqrt):
        smooth: Value = root.inputs[0]
    else:
        smooth = functools.reduce(ops.add, [x * x for x in root.inputs])
        smooth = ops.reduce_sum.over(smooth, root.attributes.get("axes", ()), keepdim=True)
    value = square.op(*map(ops.detach, operands))
    return ops.replace_data(ops.reshape(smooth, value.sizes), value)
