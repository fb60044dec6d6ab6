"""Plans that only move elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2static.ir import ops
from dy2static.ir.types import DType, c_name

from ..plan.kernel import op_expression
from .kernel_text import combined
from .plan import Plan, Ref, Scalar, Sizes

_MOST_PARTS = 32  # In one launch, whose parameters have 4 kB.


def copy(
    plan: Plan, pairs: Sequence[tuple[Ref, Ref | Scalar]], accumulate: bool = False, is_fixed: bool = True
) -> None:
    """From each source to its target. One launch takes them all, as one range of positions."""
    pairs = [(target, source) for target, source in pairs if target.size]
    for first in range(0, len(pairs), _MOST_PARTS):
        parts, start = pairs[first : first + _MOST_PARTS], 0
        stage = plan.stage("copy", total := sum(target.size for target, _ in parts), is_fixed)
        with stage.code.braces(f"FOR_EACH({stage.position}, i, {stage.number(total)})"):
            for target, source in parts:
                with stage.code.braces(f"{'else ' * bool(start)}if (i < {stage.number(start + target.size)})"):
                    stage.code.add(f"const {stage.position} j = i - {stage.number(start)};")
                    strides = (0,) * len(target.shape) if isinstance(source, Scalar) else source.strides
                    to, at = stage.offsets("j", target.shape, target.strides, strides)
                    new = stage.scalar(source) if isinstance(source, Scalar) else f"{stage.pointer(source)}[{at}]"
                    if source.dtype != target.dtype:
                        new = op_expression(ops.convert, [new], source.dtype, target.dtype)
                    element = f"{stage.pointer(target, writes=True)}[{to}]"
                    stage.code.add(
                        f"{element} = {combined(ops.add, element, new, target.dtype) if accumulate else new};"
                    )
                start += target.size


def dense_copy(plan: Plan, x: Ref) -> Ref:
    copy(plan, [(result := plan.new(x.shape, x.dtype), x)])
    return result


def concat(plan: Plan, *parts: Ref, result: Sizes, axis: int) -> Ref:
    joined, pairs, start = plan.new(result, parts[0].dtype), [], 0
    for part in parts:
        pairs.append((joined.narrowed(axis, start, part.shape[axis]), part))
        start += part.shape[axis]
    copy(plan, pairs)
    return joined


def iota(plan: Plan, *, result: Sizes, dtype: DType, **_: object) -> Ref:
    numbers = plan.new(result, dtype)
    stage = plan.stage("iota", numbers.size)
    target = stage.pointer(numbers, writes=True)
    stage.code.add(f"FOR_EACH(i64, i, {stage.number(numbers.size)}) {target}[i] = ({c_name(dtype)})i;")
    return numbers


def take(plan: Plan, x: Ref, index: Ref | Scalar, *, result: Sizes, axis: int) -> Ref:
    """The indices have been checked."""
    taken, after = plan.new(result, x.dtype), math.prod(x.shape[axis + 1 :])
    stage = plan.stage("take", taken.size)
    with stage.code.braces(f"FOR_EACH({stage.position}, i, {stage.number(taken.size)})"):
        stage.code.add(
            f"const {stage.position} after = {stage.number(after)}, count = {stage.number(math.prod(index.shape))};"
        )
        position = stage.scalar(index) if isinstance(index, Scalar) else f"{stage.pointer(index)}[i / after % count]"
        line = f"i / after / count * {stage.number(x.shape[axis])} + {position}"
        stage.code.add(f"{stage.pointer(taken, writes=True)}[i] = {stage.pointer(x)}[({line}) * after + i % after];")
    return taken
