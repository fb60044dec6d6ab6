"""Checking an index once for a stretch of a loop: if it moves in a straight line, its two ends vouch for the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from dy2static.ir import ops
from dy2static.ir.program import Loop, Operation, Var
from dy2static.ir.types import INT64, is_scalar

from ..plan.kernel import expression

_STEEPEST = 2**30  # So that no index wraps around within a stretch.
_LONGEST_TEXT = 400


class _Line(NamedTuple):
    text: str  # In C, with `@` for the loop's index.
    slope: int  # A bound on how far it moves in a step.


def hoistable_checks(loop: Loop, constants: Mapping[Var, int], name: Callable[[Var], str]) -> dict[Operation, str]:
    """The index checks that every step makes, each with a C condition on `@` under which it would change nothing."""
    assert loop.index is not None
    inside, lines = {*loop.body.params, *loop.body.producers()}, {loop.index: _Line("@", 1)}
    conditions: dict[Operation, str] = {}
    for operation in loop.body.ops:
        if len(operation.results) != 1 or not all(map(_is_index, (*operation.inputs, operation.result))):
            continue
        found = [lines.get(var) if var in inside else _Line(name(var), 0) for var in operation.inputs]
        operands = [each for each in found if each is not None]
        if len(operands) < len(found):
            continue
        if operation.op is ops.check_index and not operands[1].slope:
            conditions[operation] = f"(u64)({operands[0].text}) < (u64)({operands[1].text})"
            lines[operation.result] = operands[0]
        elif operation.op is ops.fill_constant:
            lines[operation.result] = _Line(f"({constants[operation.result]}ULL)", 0)
        elif (slope := _slope(operation, operands, constants)) <= _STEEPEST:
            text = f"({expression(operation, [f'(i64){each.text}' for each in operands])})"
            lines.update({operation.result: _Line(text, int(slope))} if len(text) <= _LONGEST_TEXT else {})
    return conditions


def _is_index(var: Var) -> bool:
    return is_scalar(var.type) and var.dtype == INT64


def _slope(operation: Operation, operands: list[_Line], constants: Mapping[Var, int]) -> float:
    op, total = operation.op, sum(each.slope for each in operands)
    if op in (ops.add, ops.subtract, ops.neg, ops.layout.as_size) or (isinstance(op, ops.Elementwise) and not total):
        return total
    factors = [constants[var] for var in operation.inputs if var in constants]
    return total * abs(factors[0]) if op is ops.multiply and factors else float("inf")
