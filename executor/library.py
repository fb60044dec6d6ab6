"""Leaving ops to the routines that they name, in an executor that has Python and NumPy's arrays at hand."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from dy2static.ir import ops, prim
from dy2static.ir.builder import cond
from dy2static.ir.dispatch import Value, apply
from dy2static.ir.ops.library import LibraryCall
from dy2static.ir.prim.lowering import expand
from dy2static.ir.program import Operation, Program
from dy2static.ir.types import FLOAT16


def has_routine(operation: Operation) -> bool:
    """Whether the library is there, and worth calling for operands of this size."""
    routine = operation.op.routine
    if routine is None or routine.load() is None or operation.inputs[0].dtype == FLOAT16:
        return False
    side = operation.inputs[0].shape[operation.attributes.get("axis", -1)] if routine.least_side else 0
    return not isinstance(side, int) or side >= routine.least_side


def library_call(operation: Operation, *operands: Value, **attributes: object) -> Sequence[Value]:
    op, results = operation.op, tuple(result.type for result in operation.results)
    assert op.routine is not None
    callback = LibraryCall(op.routine, tuple(attributes.items()), operation.location)

    def call() -> Sequence[Value]:
        return apply(ops.library_call, *operands, callback=callback, results=results)

    if op.routine.counts is None:
        return call()
    count, (least, most) = ops.as_index(ops.size_product(operands[0].sizes)), op.routine.counts
    return cond((count >= least) & (count <= most), call, lambda: apply(op, *operands, **attributes))


def call_libraries(program: Program, spell: Callable[..., Sequence[Value]] = library_call) -> None:
    """`spell(operation, *operands, **attributes)` builds the call."""
    for block in list(program.blocks):
        operations, block.ops = block.ops, []
        for each in operations:
            calls = prim.lower(expand(each, functools.partial(spell, each))) if has_routine(each) else [each]
            for call in calls:
                call.checked |= each.checked and call.op is ops.library_call  # It may raise, so it has to stay.
            block.ops += calls
