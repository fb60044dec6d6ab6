"""Local rewrites. Each keeps NaN, infinities and the sign of zero as they were."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable

from .. import dims, ops, types
from ..dispatch import OPS, Op, Value
from ..ops.elementwise import broadcast_shapes
from ..program import Block, Operation
from ..types import dtype_kind
from .rewriter import Rewriter, Rule, keeps_type

_RULES: dict[Op, list[Rule]] = collections.defaultdict(list)
_ELEMENTWISE = [op for op in OPS.values() if isinstance(op, ops.Elementwise)]


def simplify(block: Block) -> None:
    """For programs that will not be differentiated again: the marks that guide gradients are dropped."""
    Rewriter(block, _RULES).run()


def _rule(*kinds: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for kind in kinds:
            _RULES[kind].append(rule)
        return rule

    return register


@_rule(ops.replace_data, *(op for op in OPS.values() if op.marker))
def _drop_marker(rewriter: Rewriter, operation: Operation) -> Value | None:
    return operation.inputs[-1]


@_rule(ops.dim)
def _read_size_at_its_source(rewriter: Rewriter, operation: Operation) -> Value | None:
    """Asking the earliest tensor that has this size lets later ones be fused away or freed."""
    x, axis = operation.inputs[0], operation.attributes["axis"]
    size = x.shape[axis]
    if isinstance(size, int):
        return ops.as_index(size)
    source = rewriter.size_source(x, size)
    if source is x:
        return None
    return source if source.tensor_type.value == size else ops.dim(source, axis=source.shape.index(size))


@_rule(ops.multiply, ops.bitwise_and, ops.bitwise_or, ops.add)
def _drop_neutral_operand(rewriter: Rewriter, operation: Operation) -> Value | None:
    kind = dtype_kind(operation.result.dtype)
    neutral: dict[Op, int] = {ops.multiply: 1, ops.add: 0, ops.bitwise_or: 0, ops.bitwise_and: 1 if kind == "b" else -1}
    if operation.op is ops.add and kind == "f":  # -0.0 + 0.0 is not -0.0.
        return None
    for x, other in (operation.inputs, reversed(operation.inputs)):
        number = rewriter.constant(other)
        if number == neutral[operation.op]:
            if keeps_type(x, operation):
                return x
        elif number is not None and kind == "b" and keeps_type(other, operation):
            return other
    return None


@_rule(ops.real_part, ops.imaginary_part)
def _take_a_part_at_its_source(rewriter: Rewriter, operation: Operation) -> Value | None:
    """So a chain of complex arithmetic is one on reals, which is joined only at its end."""
    joined = rewriter.produced_by(operation.inputs[0], ops.from_parts)
    if joined is None or joined.checked:
        return None
    part = joined.inputs[operation.op is ops.imaginary_part]
    if keeps_type(part, operation):
        return part
    return ops.broadcast_to(part, joined.result.sizes) if dims.is_static(joined.result.shape) else None


@_rule(ops.from_parts)
def _keep_a_number_whole(rewriter: Rewriter, operation: Operation) -> Value | None:
    re, im = map(rewriter.produced_by, operation.inputs, (ops.real_part, ops.imaginary_part))
    return re.inputs[0] if re and im and re.inputs == im.inputs and keeps_type(re.inputs[0], operation) else None


@_rule(ops.neg)
def _cancel_negations(rewriter: Rewriter, operation: Operation) -> Value | None:
    earlier = rewriter.produced_by(operation.inputs[0], ops.neg)
    return earlier.inputs[0] if earlier and keeps_type(earlier.inputs[0], operation) else None


@_rule(ops.divide)
def _multiply_by_exact_reciprocal(rewriter: Rewriter, operation: Operation) -> Value | None:
    x, y = operation.inputs
    number = rewriter.constant(y)
    if not number or y.shape or not 2.0**-100 < abs(number) < 2.0**100:
        return None
    return x * (1 / number) if abs(math.frexp(number)[0]) == 0.5 else None


@_rule(ops.power)
def _expand_small_power(rewriter: Rewriter, operation: Operation) -> Value | None:
    x, y = operation.inputs
    exponent = rewriter.constant(y)
    if exponent is None or not keeps_type(x, operation):
        return None
    if exponent in (1, 2) or (exponent == 3 and x.dtype not in types.WIDENED):  # A narrow float rounds only once.
        return x if exponent == 1 else x * x if exponent == 2 else x * x * x
    if x.dtype != types.FLOAT64:
        return None
    if exponent in (4, -1, -2):
        return (x * x) * (x * x) if exponent == 4 else 1 / x if exponent == -1 else 1 / x / x
    if abs(exponent) not in (0.5, 1.5, 2.5):
        return None
    size = ops.absolute(x)
    root = ops.sqrt(ops.where((x < 0) & (size < math.inf), x, size))  # Only a finite negative base gives NaN.
    root = root if exponent > 0 else 1 / root
    for _ in range(int(abs(exponent))):
        root = root * size if exponent > 0 else root / size
    return root


@_rule(ops.select, ops.gate)
def _decide_selection(rewriter: Rewriter, operation: Operation) -> Value | None:
    condition, x, *rest = operation.inputs
    known = rewriter.constant(condition)
    if known is None:
        return None
    chosen = x if known else rest[0] if rest else ops.zeros_like(x)
    return chosen if keeps_type(chosen, operation) else None


@_rule(*_ELEMENTWISE)
def _broadcast_last(rewriter: Rewriter, operation: Operation) -> Value | None:
    """Compute on what a broadcast repeats; the op's own broadcasting does the rest."""
    shapes = [var.shape for var in operation.inputs]
    # An operand may know its sizes by other symbols than the result does, as after a block was inlined.
    if operation.checked or broadcast_shapes(*shapes) != operation.result.shape:
        return None
    operands: list[Value] = [_before_broadcast(rewriter, var) for var in operation.inputs]
    if all(new is old for new, old in zip(operands, operation.inputs, strict=True)):
        return None
    result, shape = operation.op(*operands, **operation.attributes), operation.result.shape
    if broadcast_shapes(*(operand.shape for operand in operands)) == shape:
        return result
    sizes = [
        next(x.size(axis) for x in operation.inputs if x.rank >= -axis and x.shape[axis] == shape[axis])
        for axis in range(-len(shape), 0)
    ]
    return ops.broadcast_to(result, sizes)


def _before_broadcast(rewriter: Rewriter, value: Value) -> Value:
    number = rewriter.constant(value)
    if number is not None and value.shape:
        return ops.scalar(number, value.dtype)
    broadcast = rewriter.produced_by(value, ops.broadcast_op)
    return broadcast.inputs[0] if broadcast and not broadcast.checked else value


@_rule(ops.reshape_op, ops.broadcast_op, ops.transpose_op, ops.slice_op)
def _move_a_fill(rewriter: Rewriter, operation: Operation) -> Value | None:
    number, result = rewriter.constant(operation.inputs[0]), operation.result
    if number is None or operation.checked or not dims.is_static(result.shape):
        return None
    return ops.full(result.sizes, number, result.dtype)


@_rule(ops.reshape_op, ops.broadcast_op)
def _merge_with_same_op(rewriter: Rewriter, operation: Operation) -> Value | None:
    x, *sizes = operation.inputs
    if keeps_type(x, operation):
        return x
    earlier = rewriter.produced_by(x, operation.op)
    if earlier is None or earlier.checked or operation.checked:
        return None
    return operation.op(earlier.inputs[0], *sizes, **operation.attributes)


@_rule(ops.update_slice_op)
def _update_a_scalar(rewriter: Rewriter, operation: Operation) -> Value | None:
    """Compiled executors keep a scalar in a register, where there is no window to write to."""
    x, update = operation.inputs[:2]
    if x.shape:
        return None
    return x + update if operation.attributes["accumulate"] else update


@_rule(ops.update_slice_op)
def _replace_the_whole(rewriter: Rewriter, operation: Operation) -> Value | None:
    update, attributes = operation.inputs[1], operation.attributes
    is_whole = set(attributes["starts"]) == {0} and set(attributes["steps"]) == {1} and not attributes["accumulate"]
    return update if is_whole and keeps_type(update, operation) else None


@_rule(ops.transpose_op)
def _merge_transposes(rewriter: Rewriter, operation: Operation) -> Value | None:
    earlier = rewriter.produced_by(operation.inputs[0], ops.transpose_op)
    if earlier is None:
        return None
    return ops.transpose(earlier.inputs[0], [earlier.attributes["perm"][axis] for axis in operation.attributes["perm"]])


@_rule(ops.reduce_sum)
def _sum_rows_before_they_are_regrouped(rewriter: Rewriter, operation: Operation) -> Value | None:
    """As for the gradient of a bias, which can then fuse with what computes the rows."""
    x, reshape = operation.inputs[0], rewriter.produced_by(operation.inputs[0], ops.reshape_op)
    if (
        reshape is None
        or reshape.checked
        or operation.attributes != {"axes": tuple(range(x.rank - 1)), "keepdim": False}
    ):
        return None
    rows = reshape.inputs[0]
    return ops.reduce_sum.over(rows, [0]) if rows.rank == 2 < x.rank and rows.shape[1] == x.shape[-1] else None
