"""Ops that may fail, where that must reach a handler, or must not lose the writes that came before."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.failures import checks_for
from dy2static.ir.ops.effects import error_class, filled_in
from dy2static.ir.program import Block, Operation
from dy2static.ir.types import BOOL

from ...core.box import clock
from ...core.number import LIMITS, Number
from ..objects.values import Deferred
from ..trace import Trace
from . import branches
from .unwinding import unwind


def raise_if(trace: Trace, condition: Value, error: Callable[[], BaseException], raises_itself: bool = False) -> None:
    arm = branches.Arm(trace, next(clock), (), lambda: unwind(trace, error(), raises_itself), trace.new_block())
    if arm.block.ops:
        trace.append_if(condition, arm.block, Block())


def may_fail(operation: Operation) -> bool:
    """The limits of a traced number are not Python's, so no handler is for them."""
    op = operation.op
    if op is ops.check:
        return operation.attributes["message"] not in LIMITS
    return op is ops.check_index or (operation.checked and not op.effect)


def anticipate(trace: Trace, operation: Operation) -> None:
    """Emit the paths on which `operation` raises. It is then appended, and raises whatever these let through."""
    if operation.op is ops.check:
        return _emit_path(trace, operation, raises_itself=True)
    checks = checks_for(operation)
    _with_paths(trace, checks.ops, raises_itself=operation.op.rule is None)


def anticipate_all(trace: Trace, block: Block, start: int = 0) -> None:
    """For ops that the trace has not made itself, such as a loaded model's."""
    operations, block.ops = block.ops[start:], block.ops[:start]
    with trace.inside(block):
        for operation in operations:
            for nested in operation.executed_blocks:
                anticipate_all(trace, nested)
            if operation.op.effect and operation.op.rule is not None:  # It prints, or raises.
                trace.calls_host, trace.effect_count = True, trace.effect_count + 1
                if (error := operation.attributes.get("error")) is None:
                    trace.act()
                elif trace.must_see_errors():
                    raise_if(trace, ops.scalar(True, BOOL), functools.partial(_error, error, "", ()), True)
            elif not operation.executed_blocks and may_fail(operation) and trace.must_see_errors():
                anticipate(trace, operation)
            block.ops.append(operation)


def _with_paths(trace: Trace, operations: list[Operation], raises_itself: bool) -> None:
    for operation in operations:
        for block in operation.executed_blocks:
            inner, block.ops = block.ops, []
            with trace.inside(block):
                _with_paths(trace, inner, raises_itself)
        if operation.op is ops.check:
            _emit_path(trace, operation, raises_itself)
        else:
            trace.append(operation)


def _emit_path(trace: Trace, check: Operation, raises_itself: bool) -> None:
    (is_fine, *details), attributes = check.inputs, check.attributes
    raise_if(
        trace, ~is_fine, functools.partial(_error, attributes["error"], attributes["message"], details), raises_itself
    )


def _error(name: str, message: str, details: Sequence[Value]) -> Exception:
    error = error_class(name)(Deferred(filled_in, [message, *map(Number, details)]) if details else message)
    vars(error)["_is_reworded"] = True
    return error
