"""Choosing between saving a forward value for backward and computing it again there."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from dy2static.ir import dims, ops
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import FLAG, INDEX, TensorType

_FITS_IN_CACHE = 8192  # Elements. Saving so few costs less than a second pass.
_FUSES_FOR_FREE = 2  # Additions per element, which cost less than even a small buffer does.
_COST_OF_SAVING = 100  # In additions per element: a trip to memory and back, and the memory itself.
_MOST_INDEX_STEPS = 6  # One after another.
_NEGLIGIBLE = 8  # An operand this many times smaller is always worth saving.


def _size(var: Var) -> int:
    return dims.static_size(var.shape) if isinstance(var.type, TensorType) else 0


def worth_recomputing(var: Var, producers: Mapping[Var, Operation], is_free: Callable[[Var], bool]) -> bool:
    """Whether backward should repeat the op that made `var`. `is_free` values cost nothing to read."""
    operation = producers.get(var)
    if operation is None or operation.op.volatile:
        return False
    if operation.op.fills:
        return True
    if var.type == INDEX and _follows_from_free(var, producers, is_free, _MOST_INDEX_STEPS):
        return True
    size = _size(var)
    source = producers.get(operation.inputs[0]) if operation.op is ops.reshape_op else None
    if source is not None and source.op is ops.transpose_op and not is_free(source.inputs[0]):
        return False  # That reshape is a copy, and its result takes no more room than its source.
    if source is not None and source.op is ops.slice_op and not var.shape:
        return is_free(source.inputs[0])  # One element is better saved as a scalar.
    if operation.op is ops.slice_op:
        return is_free(operation.inputs[0]) or (dims.is_static(var.shape) and _is_cheap(var, producers, is_free))
    if operation.op.view and (is_free(operation.inputs[0]) or _size(operation.inputs[0]) <= size):
        return True
    return _is_cheap(var, producers, is_free)


def _follows_from_free(
    var: Var, producers: Mapping[Var, Operation], is_free: Callable[[Var], bool], depth: int
) -> bool:
    """A position that is a little arithmetic on a loop's index needs no list."""
    if is_free(var):
        return True
    step = producers.get(var)
    if step is None or not depth or any(each.type not in (INDEX, FLAG) for each in step.inputs):
        return False
    is_plain = step.op in (ops.fill_constant, ops.as_size, ops.check_index) or getattr(step.op, "cost", 0) == 1
    return is_plain and all(_follows_from_free(each, producers, is_free, depth - 1) for each in step.inputs)


def _is_cheap(var: Var, producers: Mapping[Var, Operation], is_free: Callable[[Var], bool]) -> bool:
    size, cost, pending, seen = _size(var), 0, [var], {var}
    while pending:
        step = producers.get(pending.pop())
        if step is not None and isinstance(step.op, ops.Elementwise):
            cost += step.op.cost
        elif step is None or step.op.volatile or not (step.op.view or step.op.fills):
            return False
        if cost > _COST_OF_SAVING or (cost > (_FUSES_FOR_FREE if var.shape else 0) and size < _FITS_IN_CACHE):
            return False
        for operand in step.inputs:
            if operand not in seen and not is_free(operand) and _size(operand) * _NEGLIGIBLE > size:
                seen.add(operand)
                pending.append(operand)
    return True
