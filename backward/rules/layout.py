"""VJPs of the primitives that move elements."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import ops, prim
from dy2static.ir.builder import cond
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.ops.sizes import Pattern, fill_sizes, known_dim

from ..registry import Patch, summed, vjp


@vjp(ops.reshape_op, moves=True)
def reshape_vjp(grad: Value, *, x_shape: Sequence[Size]) -> Value:
    return ops.reshape(grad, x_shape)


@vjp(ops.transpose_op, moves=True)
def transpose_vjp(grad: Value, *, perm: tuple[int, ...]) -> Value:
    return ops.transpose(grad, [perm.index(axis) for axis in range(len(perm))])


@vjp(ops.broadcast_op, prim.expand, moves=True)
def broadcast_vjp(grad: Value, *, x_shape: Sequence[Size], zero: float = 0.0) -> Value:
    """The engine sums over axes known to be repeated. Whether an unknown one was is asked at run time."""
    for axis, size in enumerate(x_shape, grad.rank - len(x_shape)):
        if isinstance(size, Value) and known_dim(size) != grad.shape[axis]:
            grad = _summed_to_size(grad, axis, size, zero)
    return grad


def _summed_to_size(grad: Value, axis: int, size: Value, zero: float) -> Value:
    sizes = [size if other == axis else grad.size(other) for other in range(grad.rank)]
    (total,) = cond(size.equals(1), lambda: [summed(grad, [axis], True, zero)], lambda: [grad])
    return ops.reshape(total, sizes)


@vjp(ops.slice_op, discards=True)
def slice_vjp(
    grad: Value, *, x_shape: Sequence[Size], sizes: Sequence[Value], starts: Pattern, steps: tuple[int, ...]
) -> Patch:
    corner = fill_sizes(starts, sizes)
    return Patch(grad, x_shape, lambda total, part: ops.update_slice(total, part, corner, steps, accumulate=True))


@vjp(ops.update_slice_op, discards=True)
def update_slice_vjp(
    grad: Value,
    *,
    update_shape: Sequence[Size],
    sizes: Sequence[Value],
    starts: Pattern,
    steps: tuple[int, ...],
    accumulate: bool,
    zero: float = 0.0,
) -> tuple[Value, Value]:
    corner = fill_sizes(starts, sizes)
    written = ops.window(grad, corner, update_shape, steps)
    if accumulate:
        return grad, written
    return ops.update_slice(grad, ops.full(written.sizes, zero, written.dtype), corner, steps), written


@vjp(ops.concat_op, moves=True)
def concat_vjp(grad: Value, *, parts_shape: Sequence[Sequence[Size]], axis: int) -> list[Value]:
    lengths = [shape[axis] for shape in parts_shape]
    return [ops.narrow(grad, axis, start, length) for start, length in zip(ops.offsets(lengths), lengths, strict=True)]
