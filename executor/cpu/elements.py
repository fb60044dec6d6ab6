"""Single elements stay in registers: none gets a buffer, or a kernel, to itself."""

from __future__ import annotations

from dy2static.ir import ops, passes
from dy2static.ir.dispatch import OPS, Op, Value
from dy2static.ir.passes.rewriter import Rewriter, Rule
from dy2static.ir.program import Block, Operation
from dy2static.ir.types import TensorType


def _is_single(value: Value) -> bool:
    return isinstance(value.type, TensorType) and bool(value.shape) and all(size == 1 for size in value.shape)


def _element(rewriter: Rewriter, value: Value) -> Value:
    while (spread := rewriter.produced_by(value, ops.reshape_op, ops.broadcast_op)) is not None and not spread.checked:
        value = spread.inputs[0]
    number = rewriter.constant(value)
    return ops.reshape(value, []) if number is None else ops.scalar(number, value.dtype)


def _on_scalars(rewriter: Rewriter, operation: Operation) -> Value | None:
    if operation.checked or not _is_single(operation.result):
        return None
    scalars = [_element(rewriter, var) for var in operation.inputs]
    return ops.reshape(operation.op(*scalars, **operation.attributes), operation.result.sizes)


def _unwrapped(rewriter: Rewriter, operation: Operation) -> Value | None:
    wrapper = rewriter.produced_by(operation.inputs[0], ops.reshape_op, ops.broadcast_op)
    if not wrapper or wrapper.checked or operation.result.shape or operation.checked:
        return None
    return _element(rewriter, operation.inputs[0])


def _loaded_at_once(rewriter: Rewriter, operation: Operation) -> Value | None:
    """The slice itself then dies, and does not hold on to its tensor past a write."""
    if operation.checked or not _is_single(operation.result):
        return None
    rewriter.block.ops.append(window := operation.copy({}))
    return ops.reshape(ops.reshape(window.result, []), operation.result.sizes)


def _written_alone(rewriter: Rewriter, operation: Operation) -> Value | None:
    x, update, *starts = operation.inputs
    if not _is_single(update):
        return None
    return ops.update_slice_op(x, _element(rewriter, update), *starts, **operation.attributes)


def keep_elements_in_registers(root: Block) -> bool:
    """Returns whether it ran. Unless a nested block touches single elements, there is too little to gain."""
    inner = (each for operation in root.ops for block in operation.blocks for each in block.walk())
    if not any(_touches_one(each) for each in inner):
        return False
    rules: dict[Op, list[Rule]] = {op: [_on_scalars] for op in OPS.values() if isinstance(op, ops.Elementwise)}
    rules |= {ops.reshape_op: [_unwrapped], ops.slice_op: [_loaded_at_once], ops.update_slice_op: [_written_alone]}
    Rewriter(root, rules).run()
    passes.remove_dead_code(root)
    return True


def _touches_one(operation: Operation) -> bool:
    if operation.op is ops.slice_op:
        return _is_single(operation.result)
    if operation.op is ops.store:
        return not operation.inputs[1].shape
    return operation.op is ops.update_slice_op and _is_single(operation.inputs[1])
