"""The steps that every executor starts with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection

from dy2static.ir import passes, prim
from dy2static.ir.dispatch import Op
from dy2static.ir.ops import half
from dy2static.ir.prim.lowering import expand
from dy2static.ir.program import Operation, Program


def lowered(
    program: Program,
    *,
    optimize: bool = True,
    on_half: Collection[Op] = (),
    runs_whole: Callable[[Operation], bool] = lambda _: False,
) -> Program:
    """A copy of `program` in primitives, but for the composites that the executor `runs_whole`.

    Of the ops that compute, only `on_half` are left with float16 operands.
    """
    program = program.clone()
    program.body.ops = prim.lower(program.body.ops, lambda operation: not runs_whole(operation))
    for block in program.blocks:
        operations, block.ops = block.ops, []
        for each in operations:
            if each.op not in on_half and half.must_widen(each.op, each.inputs, each.attributes):
                block.ops += expand(each, functools.partial(half.in_float32, each.op))
            else:
                block.ops.append(each)
    if optimize:
        passes.optimize(program)
    return program
