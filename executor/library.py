"""Leaving ops to the routines that they name, in an executor that has Python and NumPy's arrays at hand."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from dy2static.ir import ops, prim
from dy2static.ir.builder import cond, current_builder
from dy2static.ir.dispatch import Value, apply
from dy2static.ir.ops.library import Routine
from dy2static.ir.prim.lowering import expand
from dy2static.ir.program import Operation, Program
from dy2static.ir.types import WIDENED


def _is_small(operation: Operation, routine: Routine) -> bool:
    side = operation.inputs[0].shape[operation.attributes.get("axis", -1)] if routine.least_side else 0
    return isinstance(side, int) and side < routine.least_side


def has_routine(operation: Operation) -> bool:
    """Whether the library is there, and may be called for operands of this size."""
    routine = operation.op.routine
    if routine is None or routine.load() is None or operation.inputs[0].dtype in WIDENED:
        return False
    return routine.decides_non_finite or not _is_small(operation, routine)


def library_call(operation: Operation, *operands: Value, **attributes: object) -> Sequence[Value]:
    op, results = operation.op, tuple(result.type for result in operation.results)
    assert op.routine is not None
    callback = op.routine.bound(op.name, attributes, operation.location)

    def call() -> Sequence[Value]:
        block = current_builder().block
        found = apply(ops.library_call, *operands, callback=callback, results=results)
        block.ops[-1].checked = operation.checked  # If it may raise, it stays even if nothing reads it.
        return found

    if op.routine.counts is not None:
        count, (least, most) = ops.as_index(ops.size_product(operands[0].sizes)), op.routine.counts
        is_called = (count >= least) & (count <= most)
    elif _is_small(operation, op.routine):
        total = functools.reduce(ops.add, [ops.reduce_sum.over(operand * 0) for operand in operands])
        is_called = total.differs(total)
    else:
        return call()
    return cond(is_called, call, lambda: apply(op, *operands, **attributes))


def call_libraries(program: Program, spell: Callable[..., Sequence[Value]] = library_call) -> None:
    """`spell(operation, *operands, **attributes)` builds the call."""
    for block in list(program.blocks):
        operations, block.ops = block.ops, []
        for each in operations:
            block.ops += prim.lower(expand(each, functools.partial(spell, each))) if has_routine(each) else [each]
