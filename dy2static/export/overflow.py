"""Finding the loops in which a Python number is sure to pass the limits of a traced one, such as 64 bits."""

from __future__ import annotations

from dy2static import executor
from dy2static.executor.places import CPU
from dy2static.ir import ops, passes
from dy2static.ir.program import Block, Program, Var

from ..core.number import LIMITS, limit_behind
from . import flow
from .messages import print_op, raise_op


def always_overflows(root: Block) -> bool:
    """Runs the checks that depend on no input, and only what they need."""
    body = root.copy({})
    _keep_constant_ops(body, _dependent_on_inputs(body))
    body.params, body.yields = [], []
    passes.remove_dead_code(body)
    if not any(each.op is ops.check and each.attributes["message"] in LIMITS for each in body.walk_executed()):
        return False
    run = executor.with_fallback(lambda name: executor.prepare(Program(body), name), None, CPU)
    try:
        run([], None, False)
    except Exception as error:
        return limit_behind(error) is not None
    return False


def _dependent_on_inputs(root: Block) -> set[Var]:
    """Through data, or through the condition of a branch or loop."""
    operations, found = list(root.walk_executed()), set(root.params)
    while True:
        found = flow.reached(operations, list(found), lambda _: True)
        controlled = [each for each in operations if each.executed_blocks and not found.isdisjoint(each.controls())]
        results = {var for each in controlled for var in each.results}
        if results <= found:
            return found
        found |= results


def _keep_constant_ops(block: Block, dependent: set[Var]) -> None:
    """This leaves a loop's other state undefined, for the removal of dead code to drop."""
    block.ops = [
        each
        for each in block.ops
        if each.op not in (print_op, raise_op)
        and dependent.isdisjoint(each.controls() if each.executed_blocks else each.inputs)
    ]
    for operation in block.ops:
        for nested in operation.executed_blocks:
            _keep_constant_ops(nested, dependent)
