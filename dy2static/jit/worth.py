"""Whether a program beats the Python that it was traced from, by enough to pay for its call.

The estimates are in microseconds. They come from the program and not from a clock, so what is compiled, and with it
the rounding of a result, is the same on every run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.program import IF, Block, Loop, Operation, Var
from dy2static.ir.types import TensorType

_SCALAR_OP, _ARRAY_OP, _TENSOR_OP, _FUSED_ELEMENT = 0.04, 0.5, 4.0, 0.0004  # What compiling saves.
_HOST_OP, _DRAW, _DIRECT_CALL, _FULL_CALL, _GUARD_LINE = 12.0, 1.0, 2.0, 15.0, 0.04  # What it costs.
_UNKNOWN_COUNT, _UNKNOWN_SIZE, _SELDOM = 1000, 10**5, 0.02  # Running something large in Python is the worse mistake.
_MARGIN = 1.5
GROWTH = 4  # Of `scale`, after which a verdict is looked at again.


def scale(args: Sequence[Any], kwargs: dict[str, Any]) -> int:
    """How much work the arguments of a call suggest."""
    total = 0
    for each in (*args, *kwargs.values()) if kwargs else args:
        kind = type(each)
        total += each.size if kind is np.ndarray else abs(each) if kind is int else len(each) if kind is list else 0
    return total


def pays(body: Block, guard_lines: int, is_direct: bool, has_tensors: bool) -> bool:
    counts = {each.result: each.attributes["value"] for each in body.walk() if each.op is ops.fill_constant}
    cost = (_DIRECT_CALL if is_direct else _FULL_CALL) + _GUARD_LINE * guard_lines
    return _gain(body, counts, has_tensors) > (0 if has_tensors else _MARGIN * cost)


def _gain(block: Block, counts: dict[Var, int], has_tensors: bool) -> float:
    total = 0.0
    for operation in block.ops:
        gains = [_gain(each, counts, has_tensors) for each in operation.executed_blocks]
        if operation.op.loops:
            loop = Loop(operation)
            total += gains[0] * (_UNKNOWN_COUNT if loop.index is None else counts.get(loop.control, _UNKNOWN_COUNT))
        elif operation.op is IF:
            total += sum(each * (0.5 if each > 0 else _SELDOM) for each in gains)
        else:
            total += _of_op(operation, has_tensors)
    return total


def _of_op(operation: Operation, has_tensors: bool) -> float:
    if operation.op is ops.host:
        callback = operation.attributes["callback"]
        return _ARRAY_OP if hasattr(callback, "c_expr") else -_DRAW if hasattr(callback, "is_trusted") else -_HOST_OP
    shapes = [var.shape for var in (*operation.inputs, *operation.results) if isinstance(var.type, TensorType)]
    if has_tensors or operation.op.view or operation.op.volatile or not any(shapes):
        return _TENSOR_OP if has_tensors else _SCALAR_OP
    if not isinstance(operation.op, (ops.Elementwise, ops.Reduction)):
        return _ARRAY_OP
    elements = max(math.prod(size if isinstance(size, int) else _UNKNOWN_SIZE for size in each) for each in shapes)
    return _ARRAY_OP + _FUSED_ELEMENT * elements
