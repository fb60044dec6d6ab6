"""Functions that ONNX lacks, or that runtimes compute well only in float32. These are computed in float64."""

from __future__ import annotations

import math

import numpy as np

from dy2static.ir import ops
from dy2static.ir.program import Operation
from dy2static.ir.types import FLOAT32, FLOAT64, INT64

from ..graph import Graph, Wire
from .registry import rule

_ERF_STEP, _ERF_SATURATION = 1 / 128, 6.0
# Their sum is pi. The first two have 33 bits, so their products with a count of half turns below `_FAR` are exact.
_PI_PARTS = tuple(map(float.fromhex, ("0x1.921fb544p1", "0x1.0b4611a6p-33", "0x1.3198a2e037073p-68")))
_FAR = 2.0**20


@rule(ops.log1p)
def _log1p(g: Graph, operation: Operation, x: Wire) -> Wire:
    """Kahan's formula: the quotient undoes the rounding of `1 + x`."""
    x = g.cast(x, FLOAT64)
    rounded = g.op("Add", x, 1)
    result = g.op("Mul", g.op("Log", rounded), g.op("Div", x, g.op("Sub", rounded, 1)))
    is_x = g.op("Or", g.op("Equal", rounded, 1), g.op("Equal", x, math.inf))
    return g.cast(g.op("Where", is_x, x, result), operation.result.dtype)


@rule(ops.expm1)
def _expm1(g: Graph, operation: Operation, x: Wire) -> Wire:
    """Kahan's formula near zero, where `exp(x) - 1` would cancel."""
    x = g.cast(x, FLOAT64)
    power = g.op("Exp", x)
    plain = g.op("Sub", power, 1)
    small = g.op("Where", g.op("Equal", power, 1), x, g.op("Mul", plain, g.op("Div", x, g.op("Log", power))))
    return g.cast(g.op("Where", g.op("Less", g.op("Abs", x), 1), small, plain), operation.result.dtype)


@rule(ops.log2, ops.log10)
def _log_to_base(g: Graph, operation: Operation, x: Wire) -> Wire:
    base, x = 2 if operation.op is ops.log2 else 10, g.cast(x, FLOAT64)
    scaled = g.op("Div", g.op("Log", x), math.log(base))
    whole = g.op("Round", scaled)
    return g.cast(g.op("Where", g.op("Equal", g.op("Pow", base, whole), x), whole, scaled), operation.result.dtype)


def _has_minus_sign(g: Graph, x: Wire) -> Wire:
    return g.op("Or", g.op("Less", x, 0), g.op("Less", g.op("Div", 1, x), 0))


@rule(ops.copysign)
def _copysign(g: Graph, operation: Operation, x: Wire, y: Wire) -> Wire:
    return g.op("Mul", g.op("Abs", x), g.op("Where", _has_minus_sign(g, y), g.constant(-1, x.dtype), 1))


@rule(ops.atan2)
def _atan2(g: Graph, operation: Operation, y: Wire, x: Wire) -> Wire:
    """The angle in the first octant, from a float32 guess and one exact correction; then reflected."""
    y, x = g.cast(y, FLOAT64), g.cast(x, FLOAT64)
    rise, run = g.op("Abs", y), g.op("Abs", x)
    slope = g.op("Div", g.op("Min", rise, run), g.op("Max", rise, run))
    slope = g.op("Where", g.op("Equal", rise, run), g.op("Sign", rise), slope)  # Two zeros, or two infinities.
    guess = g.cast(g.op("Atan", g.cast(slope, FLOAT32)), FLOAT64)
    sine, cosine = g.op("Sin", guess), g.op("Cos", guess)
    miss = g.op("Div", g.op("Sub", g.op("Mul", slope, cosine), sine), g.op("Add", cosine, g.op("Mul", slope, sine)))
    angle = g.op("Add", guess, miss)
    angle = g.op("Where", g.op("Less", run, rise), g.op("Sub", math.pi / 2, angle), angle)
    angle = g.op("Where", _has_minus_sign(g, x), g.op("Sub", math.pi, angle), angle)
    return g.cast(g.op("Where", _has_minus_sign(g, y), g.op("Neg", angle), angle), operation.result.dtype)


@rule(ops.erf)
def _erf(g: Graph, operation: Operation, x: Wire) -> Wire:
    if x.dtype != FLOAT64:
        return g.op("Erf", x)
    # Look up the nearest point of a grid, and integrate the slope from there.
    grid = np.arange(-_ERF_SATURATION, _ERF_SATURATION + _ERF_STEP, _ERF_STEP)
    clipped = g.op("Min", g.op("Max", x, -_ERF_SATURATION), _ERF_SATURATION)
    steps = g.op("Round", g.op("Div", g.op("Where", g.op("IsNaN", x), 0, clipped), _ERF_STEP))
    index = g.op("Add", g.cast(steps, INT64), len(grid) // 2)
    total, start = g.op("Gather", g.constant(list(map(math.erf, grid)), FLOAT64), index), g.op("Mul", steps, _ERF_STEP)
    width = g.op("Sub", clipped, start)
    for point, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True):
        t = g.op("Add", start, g.op("Mul", width, (point + 1) / 2))
        area = g.op("Mul", g.op("Exp", g.op("Neg", g.op("Mul", t, t))), width)
        total = g.op("Add", total, g.op("Mul", area, weight / math.sqrt(math.pi)))
    return total


@rule(ops.sin, ops.cos)
def _sine(g: Graph, operation: Operation, x: Wire) -> Wire:
    """Cody and Waite's reduction. In float64, onnxruntime's kernels have no correct digit near their zeros."""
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
