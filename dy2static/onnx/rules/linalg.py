"""Matrix products, and patches of images."""

from __future__ import annotations

from dy2static.ir import ops
from dy2static.ir.ops.linalg import Pair
from dy2static.ir.ops.sizes import Pattern
from dy2static.ir.program import Operation

from ...export.flat import at_line
from ..graph import Graph, Wire
from .indexing import scatter
from .registry import filled, rule, same_as

rule(ops.matmul)(same_as("MatMul"))


def _taps(g: Graph, window: Wire | int, count: Wire | int, stride: int, dilation: int) -> Wire:
    """[window, count]: where along the padded image each element of each patch lies."""
    within = g.unsqueeze(g.op("Mul", g.op("Range", 0, window, 1), dilation), 1)
    return g.op("Add", within, g.op("Mul", g.op("Range", 0, count, 1), stride))


@rule(ops.unfold)
def _unfold(
    g: Graph, operation: Operation, x: Wire, *, size: Pair, stride: Pair, padding: Pair, dilation: Pair
) -> Wire:
    patches = g.op("Pad", x, g.constant([0, 0, *padding] * 2)) if any(padding) else x
    for i in (1, 0):
        slack = g.op("Add", g.size(x, 2 + i), 2 * padding[i] - dilation[i] * (size[i] - 1) - 1)
        if operation.checked:
            g.check(g.op("LessOrEqual", 0, slack), at_line("ValueError: the window does not fit", operation))
        count = g.op("Add", g.op("Div", slack, stride[i]), 1)
        patches = g.op("Gather", patches, _taps(g, size[i], count, stride[i], dilation[i]), axis=2 + i)
    return g.op("Transpose", patches, perm=[0, 1, 2, 4, 3, 5])


@rule(ops.fold)
def _fold(
    g: Graph,
    operation: Operation,
    patches: Wire,
    *sizes: Wire,
    shape: Pattern,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
) -> Wire:
    have = [g.size(patches, axis) for axis in range(6)]
    extents: list[Wire | int] = [*have[:2], *(g.op("Mul", have[2 + i], have[4 + i]) for i in (0, 1))]
    image = g.reshape(g.op("Transpose", patches, perm=[0, 1, 2, 4, 3, 5]), g.vector(extents))
    for i, extent in enumerate(filled(shape, iter(sizes))):
        extents[2 + i] = g.op("Add", extent, 2 * padding[i])
        taps = g.reshape(_taps(g, have[2 + i], have[4 + i], stride[i], dilation[i]), g.constant([-1]))
        image = scatter(g, g.full(g.vector(extents), 0, image.dtype), taps, image, 2 + i, 4, accumulate=True)
    stops = [g.op("Sub", extents[2 + i], padding[i]) for i in (0, 1)]
    return g.op("Slice", image, g.constant(padding), g.vector(stops), g.constant([2, 3]))
