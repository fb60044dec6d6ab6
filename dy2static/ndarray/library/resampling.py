"""`scipy.ndimage.map_coordinates`, and the functions that only choose its coordinates."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.library import library_call
from dy2static.ir.types import BOOL, FLOAT64, INT64, Array

from ..box import NDArray
from ..operands import axis_of, known_value
from ..registry import real_function
from ..typing import ArrayLike
from .calling import NoDerivative, value, wraps
from .signals import extended, within

_HOME = "scipy.ndimage"
_MARGIN = 12  # By which SciPy pads for the modes that its prefilter does not have.


def _prefiltered(x: Value, axis: int, order: int, mode: str) -> Value:
    """The coefficients of the spline along an axis, by the matrix of SciPy's filter."""

    def matrix(size: Array) -> Array:
        return real_function(f"{_HOME}.spline_filter1d")(np.eye(int(size)), order, 1, mode=mode)

    size = x.size(axis)
    (transposed,) = library_call(f"{_HOME}.spline_filter1d", matrix, [ops.as_index(size)], [([size, size], FLOAT64)])
    lines = ops.move_axis(x, axis, x.rank - 1)
    found = ops.by_parts(lambda part: ops.matmul(ops.unsqueeze(part, range(2 - x.rank)), transposed), lines)
    return ops.move_axis(ops.reshape(found, lines.sizes), x.rank - 1, axis)


@wraps(f"{_HOME}.spline_filter1d", f"{_HOME}.spline_filter", by="input")
def _spline_filter(input: ArrayLike, order: int, mode: str, axis: int | None = None) -> Value:
    x = value(input)
    for each in range(x.rank) if axis is None else [axis_of(known_value(axis), x.rank)]:
        x = _prefiltered(x, each, known_value(order), mode)
    return x


def _weights(t: Value, order: int) -> list[Value]:
    """Of the B-splines that are not zero at a fraction `t` of the way between two knots, by de Boor's recurrence."""
    weights = [t * 0 + 1]
    for degree in range(1, order + 1):
        padded: list[Value | float] = [0, *weights, 0]
        weights = [((t + (degree - i)) * padded[i] + (i + 1 - t) * padded[i + 1]) / degree for i in range(degree + 1)]
    return weights


def _mapped(x: Value, coordinates: Sequence[Value], options: dict[str, Any]) -> Value:
    order, mode, prefilter = (known_value(options[key]) for key in ("order", "mode", "prefilter"))
    fill, is_inside = ops.cast(value(options["cval"]), x.dtype), ops.scalar(True, BOOL)
    if prefilter and order > 1:
        for axis in range(x.rank) if mode in ("nearest", "grid-constant") else ():
            x = extended(x, axis, _MARGIN, _MARGIN, mode, fill)
        coordinates = [each + _MARGIN * (mode in ("nearest", "grid-constant")) for each in coordinates]
        for axis in range(x.rank):
            x = _prefiltered(x, axis, order, mode)
    taps = []
    for axis, at in enumerate(coordinates):
        last = ops.cast(ops.as_index(x.size(axis) - 1), FLOAT64)
        if mode == "constant":
            is_inside = is_inside & (at >= 0) & (at <= last)
        elif mode == "wrap":  # The two ends are one point.
            at = ops.where((at < 0) | (at > last), at % ops.maximum(last, last.like(1)), at)
        at = at + 0.5 * (order % 2 == 0)
        knot = ops.floor(ops.detach(at))
        positions = [ops.cast(knot, INT64) + (i - order // 2) for i in range(order + 1)]
        own = [within(each, x.size(axis), "mirror" if mode in ("constant", "wrap") else mode) for each in positions]
        taps.append(
            [(a, b.equals(a), weight) for a, b, weight in zip(own, positions, _weights(at - knot, order), strict=True)]
        )
    every, total = ops.reshape(x, [ops.size_product(x.sizes)]), None
    for corner in itertools.product(*taps):
        place = functools.reduce(
            lambda flat, axis: flat * x.size(axis) + corner[axis][0], range(1, x.rank), corner[0][0]
        )
        element = ops.take(every, place, axis=0)
        if mode == "grid-constant":
            element = ops.where(functools.reduce(ops.bitwise_and, [tap[1] for tap in corner]), element, fill)
        term = element * ops.cast(functools.reduce(ops.multiply, [tap[2] for tap in corner]), x.dtype)
        total = term if total is None else total + term
    assert total is not None
    return ops.where(is_inside, total, fill)


@wraps(f"{_HOME}.map_coordinates", by="input coordinates cval")
def _map_coordinates(input: ArrayLike, coordinates: ArrayLike, options: dict[str, Any]) -> Value:
    x, at = value(input), value(coordinates)
    return _mapped(x, [ops.squeeze(ops.narrow(at, 0, axis, 1), [0]) for axis in range(x.rank)], options)


def _grid(found: NDArray) -> list[Value]:
    lines = [
        ops.unsqueeze(ops.arange(size, FLOAT64), range(1, found.ndim - axis)) for axis, size in enumerate(found._sizes)
    ]
    return [ops.broadcast_to(line, found._sizes) for line in lines]


def _for_axis(setting: Value, axis: int) -> Value:
    return ops.reshape(ops.narrow(setting, 0, axis, 1), []) if setting.rank else setting


@wraps(f"{_HOME}.shift", by="input shift cval")
def _shift(found: NDArray, input: ArrayLike, shift: ArrayLike, options: dict[str, Any]) -> Value:
    return _mapped(
        value(input), [line - _for_axis(value(shift), axis) for axis, line in enumerate(_grid(found))], options
    )


@wraps(f"{_HOME}.affine_transform", by="input matrix offset cval")
def _affine_transform(
    found: NDArray, input: ArrayLike, matrix: ArrayLike, offset: ArrayLike, options: dict[str, Any]
) -> Value:
    x, turn, grid = value(input), value(matrix), _grid(found)
    if not dims.is_static(turn.shape):
        raise NoDerivative("a matrix of an unknown size")
    if turn.rank == 1:
        return _mapped(
            x, [line * _for_axis(turn, i) + _for_axis(value(offset), i) for i, line in enumerate(grid)], options
        )
    rows = [ops.squeeze(ops.narrow(turn, 0, i, 1), [0]) for i in range(x.rank)]
    is_homogeneous = turn.shape[1] == x.rank + 1
    starts = [_for_axis(row, x.rank) if is_homogeneous else _for_axis(value(offset), i) for i, row in enumerate(rows)]
    coordinates = [
        sum((line * _for_axis(row, j) for j, line in enumerate(grid)), start=start)
        for row, start in zip(rows, starts, strict=True)
    ]
    return _mapped(x, coordinates, options)
