"""Reading and writing at positions held in a tensor, and the checks that stop a run."""

from __future__ import annotations

from dy2static.ir import dims, ops
from dy2static.ir.program import Operation
from dy2static.ir.types import INT64

from ...export.flat import at_line
from ..graph import Graph, Wire
from .elementwise import any_of
from .registry import rule, same_as


@rule(ops.check)
def _check(g: Graph, operation: Operation, ok: Wire, *details: Wire, error: str, message: str) -> tuple[()]:
    for detail in details:
        message = message.replace("{}", "?" if detail.array is None else str(detail.array), 1)
    g.check(ok, at_line(f"{error}: {message}", operation))
    return ()


@rule(ops.check_index)
def _check_index(g: Graph, operation: Operation, index: Wire, size: Wire, *, wrap: bool) -> Wire:
    position = g.op("Where", g.op("Less", index, 0), g.op("Add", index, size), index) if wrap else index
    outside = g.op("Or", g.op("Less", position, 0), g.op("LessOrEqual", size, position))
    outside.shape = operation.result.shape
    g.check(g.op("Not", any_of(g, outside)), at_line("IndexError: an index is out of range", operation))
    return position


rule(ops.take)(same_as("Gather"))


def scatter(g: Graph, x: Wire, index: Wire, update: Wire, axis: int, rank: int, accumulate: bool = False) -> Wire:
    """Write the slices of `update` along `axis` at a vector of positions."""
    positions = g.op("Expand", g.unsqueeze(index, *range(1, rank - axis)), g.shape(update))
    if not accumulate:
        return g.op("ScatterElements", x, positions, update, axis=axis)
    g.require_opset(16)
    return g.cast(g.op("ScatterElements", g.widen(x), positions, g.widen(update), axis=axis, reduction="add"), x.dtype)


@rule(ops.put)
def _put(g: Graph, operation: Operation, x: Wire, index: Wire, update: Wire, *, axis: int, accumulate: bool) -> Wire:
    rank, count = operation.result.rank, dims.product(operation.inputs[1].shape)
    index = g.reshape(index, g.constant([-1]))
    length = count if isinstance(count, int) else g.size(index, 0)
    update = g.reshape(update, g.vector([length if i == axis else g.size(x, i) for i in range(rank)]))
    if not accumulate and count != 1:
        # ONNX does not say which of several writes to one position stays, so each writes the last one's value.
        g.require_opset(18)
        zeros, writers = g.full(g.vector([g.size(x, axis)]), 0, INT64), g.op("Range", 0, length, 1)
        last = g.op("ScatterElements", zeros, index, writers, reduction="max")
        update = g.op("Gather", update, g.op("Gather", last, index), axis=axis)
    return scatter(g, x, index, update, axis, rank, accumulate)


@rule(ops.nonzero)
def _nonzero(g: Graph, operation: Operation, mask: Wire) -> Wire:
    flat = g.constant([-1])
    return g.reshape(g.op("NonZero", g.reshape(mask, flat), dtype=INT64), flat)
