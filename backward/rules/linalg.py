"""VJPs of matrix products and patch ops."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.ops.linalg import Pair

from ..registry import vjp


@vjp(ops.matmul, poles=False)
def matmul_vjp(grad: Value, *, x: Value, y: Value, needs: Sequence[bool]) -> tuple[Value | None, Value | None]:
    by_x = ops.matmul(grad, ops.swap_last(y)) if needs[0] else None
    return by_x, ops.matmul(ops.swap_last(x), grad) if needs[1] else None


@vjp(ops.unfold, poles=False)
def unfold_vjp(grad: Value, *, x_shape: Sequence[Size], stride: Pair, padding: Pair, dilation: Pair) -> Value:
    shape, sizes = ops.split_sizes(x_shape[2:])
    return ops.fold(grad, *sizes, shape=shape, stride=stride, padding=padding, dilation=dilation)


@vjp(ops.fold, poles=False)
def fold_vjp(grad: Value, *, patches_shape: Sequence[Size], stride: Pair, padding: Pair, dilation: Pair) -> Value:
    return ops.unfold(grad, size=tuple(patches_shape[2:4]), stride=stride, padding=padding, dilation=dilation)
