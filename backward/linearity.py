"""Whether the VJPs that users wrote are linear in their gradient, as a true derivative is."""

from __future__ import annotations

from dy2static.ir import ops, passes, prim
from dy2static.ir.dispatch import Op
from dy2static.ir.prim.custom import custom_gradient, recomputed
from dy2static.ir.program import IF, Block, Operation, Program, Var
from dy2static.ir.types import dtype_kind

from . import partial
from .data_flow import DataFlow
from .registry import VJPS, is_ours

_SUMS = (ops.add, ops.subtract)
_PRODUCTS = (ops.multiply, ops.matmul)
# Besides views and writes, these are linear in all their float operands together.
_LINEAR = (
    ops.identity,
    ops.detach,
    ops.neg,
    ops.convert,
    ops.select,
    ops.gate,
    ops.reduce_sum,
    ops.take,
    ops.concat_op,
    ops.real_part,
    ops.imaginary_part,
    ops.from_parts,
)


def has_users_vjp(op: Op) -> bool:
    return op is custom_gradient or (op.keeps_vjp and op in VJPS and not is_ours(VJPS[op].rule))


def nonlinear_vjp(program: Program) -> Operation | None:
    """An op that the outputs depend on, and whose own VJP may not be linear."""
    body = program.body
    holders = [each for each in body.walk_executed() if each.op is recomputed or has_users_vjp(each.op)]
    flow = DataFlow([body] if holders else [], lambda var: var.requires_grad)
    for holder in holders:
        for operation in Block((), [holder]).walk():
            is_custom = has_users_vjp(operation.op)
            if is_custom and any(var.requires_grad for var in operation.results) and not has_linear_vjp(operation):
                if not flow.derived_from(holder.results).isdisjoint(body.yields):
                    return operation
                break
    return None


def has_linear_vjp(operation: Operation) -> bool:
    if not has_users_vjp(operation.op):
        return True
    operands = list(dict.fromkeys(operation.inputs))
    tracked = [var for var in operation.results if var.requires_grad]
    alone = Program(Block(operands, [operation], tracked).copy({}))
    backward = partial.gradient_program(alone, [True] * len(tracked))
    backward.body.ops = prim.lower(backward.body.ops)
    passes.optimize(backward)
    return _is_linear(backward.body, set(backward.body.params[len(operands) :]))


def _is_linear(block: Block, dependent: set[Var]) -> bool:
    """Adds to `dependent` what the block computes from those."""
    for operation in block.ops:
        op, given = operation.op, [var in dependent for var in operation.inputs]
        if op is ops.dim or not operation.results or dependent.isdisjoint(operation.reads()):
            continue
        if op is IF:
            if given[0] or not all(_is_linear(arm, dependent) for arm in operation.blocks):
                return False
            pairs = zip(operation.results, *(arm.yields for arm in operation.blocks), strict=True)
            dependent.update(result for result, *yielded in pairs if not dependent.isdisjoint(yielded))
            continue
        is_scaled = (op in _PRODUCTS and not all(given)) or (op is ops.divide and not given[1])
        is_moved = (op.view or op.writes or op in _LINEAR) and (
            op is ops.gate or all(dtype_kind(var.dtype) in "fc" for var in dependent & {*operation.inputs})
        )
        # A comparison does no harm while it only says whether the gradient is there.
        if not (is_scaled or is_moved or (op in _SUMS and all(given)) or op is ops.not_equal):
            return False
        dependent.add(operation.result)
    return True
