"""Integrals of samples, from `scipy.integrate`."""

from __future__ import annotations

import itertools

from dy2static.ir.types import FLOAT64

from .. import numerics, reductions, shapes
from ..box import NDArray, made
from ..choosing import where
from ..creation import arange, zeros_like
from ..joining import concatenate
from ..operands import array_of, known_value
from ..typing import ArrayLike
from ..ufuncs import UFUNCS
from .calling import value, wraps

_HOME = "scipy.integrate"


def _along_last(y: ArrayLike, x: ArrayLike | None, dx: ArrayLike, axis: int) -> tuple[NDArray, NDArray]:
    """The samples and the widths between them."""
    heights = shapes.moveaxis(made(value(y)), known_value(axis), -1)
    if x is None:
        width = array_of(dx)
        width = shapes.moveaxis(width, axis, -1) if width.ndim == heights.ndim else width
        return heights, zeros_like(heights[..., 1:], FLOAT64) + width
    points = made(value(x))
    widths = numerics.diff(points if points.ndim == 1 else shapes.moveaxis(points, axis, -1))
    return heights, zeros_like(heights[..., 1:], FLOAT64) + widths


def _trapezoids(heights: NDArray, widths: NDArray) -> NDArray:
    return widths * (heights[..., 1:] + heights[..., :-1]) * 0.5


def _simpson_steps(heights: NDArray, widths: NDArray) -> NDArray:
    """The integral over each interval of a parabola: through the next point for an even one, else through the last."""
    slopes = numerics.diff(heights) / widths
    bends = numerics.diff(slopes) / (widths[..., 1:] + widths[..., :-1])
    count = widths.shape[-1]
    padded = concatenate([bends, zeros_like(widths[..., :1])], -1)  # With two points, there is none.
    positions = arange(count)
    chosen = where((UFUNCS["remainder"].apply(positions, 2) == 0) & (positions < count - 1), positions, positions - 1)
    return _trapezoids(heights, widths) - padded[..., chosen] * widths * widths * widths / 6


def _running(steps: NDArray, axis: int, initial: ArrayLike | None) -> NDArray:
    totals = reductions.cumsum(steps, -1)
    if initial is None:
        return shapes.moveaxis(totals, -1, axis)
    return shapes.moveaxis(concatenate([zeros_like(totals[..., :1]), totals], -1), -1, axis) + array_of(initial)


@wraps(f"{_HOME}.trapezoid", by="y x dx")
def _trapezoid(y: ArrayLike, x: ArrayLike | None, dx: ArrayLike, axis: int) -> NDArray:
    return numerics.trapezoid(y, x, dx, known_value(axis))


@wraps(f"{_HOME}.simpson", by="y x dx")
def _simpson(y: ArrayLike, x: ArrayLike | None, dx: ArrayLike, axis: int) -> NDArray:
    return reductions.sum_(_simpson_steps(*_along_last(y, x, dx, axis)), -1)


@wraps(f"{_HOME}.cumulative_trapezoid", by="y x dx")
def _cumulative_trapezoid(
    y: ArrayLike, x: ArrayLike | None, dx: ArrayLike, axis: int, initial: ArrayLike | None
) -> NDArray:
    return _running(_trapezoids(*_along_last(y, x, dx, axis)), axis, initial)


@wraps(f"{_HOME}.cumulative_simpson", by="y x dx initial")
def _cumulative_simpson(
    y: ArrayLike, x: ArrayLike | None, dx: ArrayLike, axis: int, initial: ArrayLike | None
) -> NDArray:
    return _running(_simpson_steps(*_along_last(y, x, dx, axis)), axis, initial)


@wraps(f"{_HOME}.romb", by="y dx")
def _romb(y: ArrayLike, dx: ArrayLike, axis: int) -> NDArray:
    """Richardson's extrapolation of ever finer trapezoid sums."""
    heights = shapes.moveaxis(made(value(y)), known_value(axis), -1)
    count = known_value(heights.shape[-1]) - 1
    sums = [
        numerics.trapezoid(heights[..., :: count >> level], dx=count >> level) for level in range(count.bit_length())
    ]
    for level in range(1, len(sums)):
        sums = [fine + (fine - coarse) / (4**level - 1) for coarse, fine in itertools.pairwise(sums)]
    return sums[0] * dx
