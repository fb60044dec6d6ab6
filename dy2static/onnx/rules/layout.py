"""Ops that make tensors, and ops that move elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dy2static.ir import ops
from dy2static.ir.ops.sizes import Pattern
from dy2static.ir.program import Operation
from dy2static.ir.types import INT64, Array, DType

from ..graph import Graph, Sizes, Wire
from .indexing import scatter
from .registry import filled, rule, same_as

_END = int(np.iinfo(INT64).max)


@rule(ops.fill_constant)
def _fill(g: Graph, operation: Operation, *sizes: Wire, shape: Pattern, value: float, dtype: DType) -> Wire:
    return g.full(g.vector(filled(shape, iter(sizes))), value, dtype) if shape else g.constant(value, dtype)


@rule(ops.constant)
def _constant(g: Graph, operation: Operation, *, array: Array) -> Wire:
    return g.weight("array", array)


@rule(ops.iota)
def _iota(g: Graph, operation: Operation, *sizes: Wire, shape: Pattern, dtype: DType) -> Wire:
    return g.cast(g.op("Range", 0, *filled(shape, iter(sizes)), 1), dtype)


@rule(ops.dim)
def _dim(g: Graph, operation: Operation, x: Wire, *, axis: int) -> Wire:
    return g.wire(g.size(x, axis))


@rule(ops.reshape_op)
def _reshape(g: Graph, operation: Operation, x: Wire, *sizes: Wire, shape: Pattern) -> Wire:
    # A constant shape keeps the arithmetic on sizes out of the graph.
    if len(sizes) == 1 and 0 not in shape and not operation.checked:
        return g.reshape(x, g.constant([-1 if size is None else size for size in shape]))
    return g.reshape(x, g.vector(filled(shape, iter(sizes))))


@rule(ops.transpose_op)
def _transpose(g: Graph, operation: Operation, x: Wire, *, perm: tuple[int, ...]) -> Wire:
    return g.op("Transpose", x, perm=list(perm)) if perm else x


@rule(ops.broadcast_op)
def _broadcast(g: Graph, operation: Operation, x: Wire, *sizes: Wire, shape: Pattern) -> Wire:
    target = g.vector(filled(shape, iter(sizes)))
    expanded = g.op("Expand", x, target)
    # `Expand` also accepts a target of 1 for a longer axis. Then the `Reshape` fails.
    may_shrink = operation.checked and any(size in (None, 1) for size in shape)
    return g.reshape(expanded, target) if may_shrink else expanded


rule(ops.concat_op)(same_as("Concat"))


def _partial_axes(whole: Operation, part: Sequence[object], steps: Sequence[int]) -> list[int]:
    """A window lies inside its tensor, so it covers each axis that it is as long as."""
    return [axis for axis, size in enumerate(whole.inputs[0].shape) if size != part[axis] or steps[axis] != 1]


def _stop(g: Graph, start: Wire | int, length: Wire | int, step: int) -> Wire | int:
    """Where a window ends, as `Slice` wants it: there, a negative number counts from the end."""
    if isinstance(length, int):
        span: Wire | int = length * step
    else:
        span = length if step == 1 else g.op("Mul", length, step)
    if isinstance(start, int) and isinstance(span, int):
        return start + span if start + span >= 0 or not span else -_END
    stop = span if start == 0 else g.op("Add", start, span)
    return stop if step > 0 else g.op("Where", g.op("Less", stop, g.op("Min", start, 0)), -_END, stop)


def _cut(g: Graph, x: Wire, axes: Sequence[int], starts: Sizes, lengths: Sizes, steps: Sequence[int]) -> Wire:
    stops = [_stop(g, starts[axis], lengths[axis], steps[axis]) for axis in axes]
    columns = [starts[axis] for axis in axes], stops, axes, [steps[axis] for axis in axes]
    return g.op("Slice", x, *map(g.vector, columns)) if axes else x


@rule(ops.slice_op)
def _slice(
    g: Graph, operation: Operation, x: Wire, *sizes: Wire, starts: Pattern, shape: Pattern, steps: tuple[int, ...]
) -> Wire:
    remaining, axes = iter(sizes), _partial_axes(operation, operation.result.shape, steps)
    return _cut(g, x, axes, filled(starts, remaining), filled(shape, remaining), steps)


@rule(ops.update_slice_op)
def _update_slice(
    g: Graph,
    operation: Operation,
    x: Wire,
    update: Wire,
    *sizes: Wire,
    starts: Pattern,
    steps: tuple[int, ...],
    accumulate: bool,
) -> Wire:
    first, lengths = filled(starts, iter(sizes)), [g.size(update, axis) for axis in range(len(steps))]

    def replace(outer: Wire, axes: Sequence[int]) -> Wire:
        """One axis at a time: take out a slab, update that, and put it back."""
        if not axes:
            return g.op("Add", outer, update) if accumulate else update
        axis, start, step = axes[0], first[axes[0]], steps[axes[0]]
        slab = replace(_cut(g, outer, [axis], first, lengths, steps), axes[1:])
        if step != 1:
            index = g.op("Add", g.op("Mul", g.op("Range", 0, lengths[axis], 1), step), start)
            return scatter(g, outer, index, slab, axis, len(steps))
        bounds = [(0, start), (_stop(g, start, lengths[axis], 1), _END)]
        before, after = (g.op("Slice", outer, g.vector([a]), g.vector([b]), g.vector([axis])) for a, b in bounds)
        return g.op("Concat", *([] if start == 0 else [before]), slab, after, axis=axis)

    return replace(x, _partial_axes(operation, operation.inputs[1].shape, steps))
