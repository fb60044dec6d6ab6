"""Ops along axes. ONNX does not say what they do with NaN, so the rules look for it themselves."""

from __future__ import annotations

import math

from dy2static.ir import dims, ops
from dy2static.ir.program import Operation
from dy2static.ir.types import FLOAT64, INT32, INT64

from ..graph import Graph, Wire
from .registry import rule

_LONGEST_SHORT_SUM = 4096


def is_short_sum(operation: Operation) -> bool:
    """A runtime may add one element after another, and in float32 a long sum then drifts by whole percents."""
    count = dims.product([operation.inputs[0].shape[axis] for axis in operation.attributes["axes"]])
    return isinstance(count, int) and count <= _LONGEST_SHORT_SUM


@rule(ops.reduce_sum)
def _sum(g: Graph, operation: Operation, x: Wire, *, axes: tuple[int, ...], keepdim: bool) -> Wire:
    total = g.widen(x)
    if x.dtype.kind == "f":
        total = total if is_short_sum(operation) else g.cast(x, FLOAT64)
        return g.cast(g.reduce("ReduceSum", total, axes, keepdim), x.dtype)
    # onnxruntime's `ReduceSum` adds integers as floats, which loses digits and does not wrap around.
    rank = operation.inputs[0].rank
    total = g.op("Pad", total, g.constant([0] * rank + [axis in axes for axis in range(rank)]))
    for axis in reversed(axes):
        total = g.op("Gather", g.op("CumSum", total, g.constant(axis)), g.constant([-1] if keepdim else -1), axis=axis)
    return g.cast(total, x.dtype)


@rule(ops.reduce_max, ops.reduce_min)
def _extreme(g: Graph, operation: Operation, x: Wire, *, axes: tuple[int, ...], keepdim: bool) -> Wire:
    assert isinstance(operation.op, ops.Reduction)
    name, data = "Max" if operation.op is ops.reduce_max else "Min", g.widen(x)
    result = g.reduce(f"Reduce{name}", data, axes, keepdim)
    if x.dtype.kind == "f":
        magnitude = g.reduce("ReduceL1", data, axes, keepdim)  # NaN only if an element is.
        result = g.op("Where", g.op("IsNaN", magnitude), magnitude, result)
    elif data is not x and (not dims.is_static(shape := operation.inputs[0].shape) or 0 in shape):
        result = g.op(name, result, operation.op.start(x.dtype))
    return g.cast(result, x.dtype)


@rule(ops.argmax)
def _argmax(g: Graph, operation: Operation, x: Wire, *, axis: int, largest: bool) -> Wire:
    x = g.widen(x)
    best = g.op("ArgMax" if largest else "ArgMin", x, dtype=INT64, axis=axis, keepdims=0)
    if x.dtype.kind != "f":
        return best
    first_nan = g.op("ArgMax", g.cast(g.op("IsNaN", x), INT32), dtype=INT64, axis=axis, keepdims=0)
    return g.op("Where", g.op("IsNaN", g.reduce("ReduceL1", x, [axis])), first_nan, best)


@rule(ops.argsort)
def _argsort(g: Graph, operation: Operation, x: Wire, *, axis: int, descending: bool) -> Wire:
    def stable_order(keys: Wire) -> Wire:
        values, order = Wire(g.unique("TopK"), keys.dtype), Wire(g.unique("TopK"), INT64)
        g.node("TopK", [keys, g.vector([g.size(x, axis)])], [values, order], axis=axis, largest=int(descending))
        return order

    keys = g.widen(x)
    if x.dtype.kind != "f":
        return stable_order(keys)
    is_nan = g.op("IsNaN", keys)
    order = stable_order(g.op("Where", is_nan, math.inf, keys))
    nan_beyond_infinity = stable_order(g.op("GatherElements", g.cast(is_nan, INT32), order, axis=axis))
    return g.op("GatherElements", order, nan_beyond_infinity, axis=axis)


@rule(ops.cumsum)
def _cumsum(g: Graph, operation: Operation, x: Wire, *, axis: int) -> Wire:
    return g.cast(g.op("CumSum", g.widen(x), g.constant(axis)), x.dtype)
