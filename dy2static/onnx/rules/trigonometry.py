"""Sine and cosine. In float64, onnxruntime's have no correct digit beside their zeros, not even the sign."""

from __future__ import annotations

import math

from dy2static.ir import ops
from dy2static.ir.program import Operation
from dy2static.ir.types import FLOAT64

from ..graph import Graph, Wire
from .registry import rule

# Their sum is pi. The first two have 33 bits, so their products with a count of half turns below `_FAR` are exact.
_PI_PARTS = tuple(map(float.fromhex, ("0x1.921fb544p1", "0x1.0b4611a6p-33", "0x1.3198a2e037073p-68")))
_FAR = 2.0**20


@rule(ops.sin, ops.cos)
def _sine(g: Graph, operation: Operation, x: Wire) -> Wire:
    """Cody and Waite's reduction, to the distance from the nearest zero."""
    is_sine = operation.op is ops.sin
    plain = g.op("Sin" if is_sine else "Cos", x)
    if x.dtype != FLOAT64:
        return plain
    shift = 0.0 if is_sine else 0.5
    count = g.op("Round", g.op("Add", g.op("Div", x, math.pi), shift))
    rest, half_turns = x, g.op("Sub", count, shift)
    for part in _PI_PARTS:
        rest = g.op("Sub", rest, g.op("Mul", half_turns, part))
    sign = g.op("Sub", 1, g.op("Mul", g.op("Abs", g.op("Mod", count, 2, fmod=1)), 2))
    size = g.op("Abs", x)
    is_reduced = g.op("And", g.op("Less", 1, size), g.op("Less", size, _FAR))
    return g.op("Where", is_reduced, g.op("Mul", g.op("Sin", rest), sign), plain)
