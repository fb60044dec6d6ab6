"""Differences, integrals, interpolation, polynomials, convolution and covariance."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.builder import cond, for_loop
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.prim.elementary import is_finite
from dy2static.ir.types import BOOL, FLOAT64

from ..core.indexing import as_length
from ..core.number import python_size
from . import reductions, shapes
from .box import NDArray, made, result
from .choosing import clip, where
from .complex import conj, real
from .creation import arange, astype, zeros_like
from .dtypes import inexact
from .formulas import isnan, maximum, sqrt
from .joining import concatenate, pad
from .operands import array_of, axes_of, axis_of, known_value, operand, promoted, unsupported
from .products import matmul
from .registry import implements
from .shapes import along
from .sorting import places_among
from .typing import ArrayLike, Axes, Integer, Operand
from .ufuncs import ABSENT

_MOST_TAPS = 64  # A filter up to this long is a fused sum of slices.


def _neighbours(x: NDArray, axis: int) -> tuple[NDArray, NDArray]:
    return along(x, axis, slice(None, -1)), along(x, axis, slice(1, None))


@implements("diff")
def diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = ABSENT, append: ArrayLike = ABSENT) -> NDArray:
    x, count = array_of(a), known_value(n)
    ops.require(count >= 0, ValueError, "order must be non-negative")
    axis = axis_of(axis, x.ndim)
    if count and (prepend is not ABSENT or append is not ABSENT):
        edge = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
        parts = [array_of(part) for part in (prepend, x, append) if part is not ABSENT]
        x = concatenate([part if part.ndim else shapes.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(count):
        before, after = _neighbours(x, axis)
        x = after != before if x.dtype == BOOL else after - before
    return x


implements("ediff1d")(lambda ary: diff(shapes.flatten(array_of(ary))))


def _slopes(f: NDArray, spacing: Any) -> NDArray:
    """Along the first axis: central differences, and one-sided ones at the ends."""
    ops.require(f._sizes[0] >= 2, ValueError, "a numerical gradient needs at least 2 elements")
    slopes = zeros_like(f)
    if not array_of(spacing).ndim:
        first = last = spacing
        slopes[1:-1] = (f[2:] - f[:-2]) / (2.0 * spacing)
    else:
        ops.require(
            ops.same_size(array_of(spacing)._sizes[0], f._sizes[0]), ValueError, "the distances must fit the axis"
        )
        steps = diff(astype(spacing, inexact(array_of(spacing).dtype)))[(..., *[None] * (f.ndim - 1))]
        (back, ahead), first, last = _neighbours(steps, 0), steps[0], steps[-1]
        terms = (-ahead / (back * (back + ahead)), (ahead - back) / (back * ahead), back / (ahead * (back + ahead)))
        uneven = terms[0] * f[:-2] + terms[1] * f[1:-1] + terms[2] * f[2:]
        even = astype((f[2:] - f[:-2]) / (2.0 * first), uneven.dtype)  # Which does not read the middle, or square.
        slopes[1:-1] = made(ops.valued(uneven._read(), where(reductions.all_(steps == first), even, uneven)._read()))
    slopes[0], slopes[-1] = (f[1] - f[0]) / first, (f[-1] - f[-2]) / last
    return slopes


@implements("gradient")
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None) -> NDArray | tuple[NDArray, ...]:
    x = array_of(f)
    x, axes = astype(x, inexact(x.dtype), copy=False), axes_of(axis, x.ndim)
    is_shared = len(varargs) == 1 and not array_of(varargs[0]).ndim
    spacings = varargs * len(axes) if is_shared else varargs or (1.0,) * len(axes)
    if len(spacings) != len(axes):
        raise user_error(TypeError, "invalid number of arguments")
    found = [
        shapes.moveaxis(_slopes(shapes.moveaxis(x, each, 0), operand(spacing)), 0, each)
        for each, spacing in zip(axes, spacings, strict=True)
    ]
    return found[0] if len(found) == 1 else tuple(found)


@implements("trapezoid")
def trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1) -> NDArray:
    heights = array_of(y)
    along_y = axis_of(axis, heights.ndim)
    if x is not None:
        is_line = array_of(x).ndim == 1
        dx = diff(x)[(..., *[None] * (heights.ndim - 1 - along_y))] if is_line else diff(x, axis=axis)
    before, after = _neighbours(heights, along_y)
    return reductions.sum_(dx * (after + before) / 2.0, axis)


@implements("interp")
def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: ArrayLike | None = None, right: ArrayLike | None = None
) -> NDArray:
    if array_of(fp).dtype.kind == "c" and left is None and right is None:
        return result(ops.by_parts(lambda part: interp(x, xp, made(part))._read(), array_of(fp)._read()))
    at, points, heights = (astype(each, FLOAT64) for each in (x, xp, fp))
    if points.ndim != 1 or heights.ndim != 1:
        raise user_error(ValueError, "`xp` and `fp` must have one dimension")
    ops.require(ops.same_size(*points._sizes, *heights._sizes), ValueError, "fp and xp are not of the same length.")
    ops.require(points._sizes[0] > 0, ValueError, "array of sample points is empty")
    following = places_among(points, at, "right")
    low, high = clip(following - 1, 0, points.size - 1), clip(following, 0, points.size - 1)
    slope = (heights[high] - heights[low]) / where(low == high, 1.0, points[high] - points[low])
    found = where(low == high, heights[low], slope * (at - points[low]) + heights[low])
    # Beside a height that is not finite, NumPy tries the sample itself, then the other end, then equal heights.
    from_high = slope * (at - points[high]) + heights[high]
    is_level = (at == points[low]) | (isnan(from_high) & (heights[low] == heights[high]))
    found = where(isnan(found), where(is_level, heights[low], from_high), found)
    found = found if left is None else where(at < points[0], left, found)
    found = found if right is None else where(at > points[-1], right, found)
    return result(where(isnan(at) & (points.size > 1), at, found)._read())


@implements("polyval")
def polyval(p: ArrayLike, x: ArrayLike) -> NDArray:
    coefficients, at = array_of(p), array_of(x)
    if not isinstance(coefficients._dims[0], int):
        raise unsupported("A polynomial whose degree only the running program knows")
    return functools.reduce(lambda total, coefficient: total * at + coefficient, coefficients, zeros_like(at))


@implements("vander")
def vander(x: ArrayLike, N: Integer | None = None, increasing: bool = False) -> NDArray:
    column = array_of(x)[:, None]
    powers = arange(column.shape[0] if N is None else python_size(as_length(N)))
    return column ** (powers if increasing else powers[::-1])


@implements("convolve")
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full", *, leans_right: bool = False) -> NDArray:
    values, dtype = promoted(*map(shapes.atleast_1d, (a, v)))
    if any(value.rank != 1 for value in values) or mode not in ("full", "same", "valid"):
        raise user_error(ValueError, "expected two vectors, and the mode 'full', 'same' or 'valid'")
    x, y = (
        values[::-1]
        if all(isinstance(each.shape[0], int) for each in values) and values[0].sizes < values[1].sizes
        else values
    )
    n, m = x.size(0), y.size(0)
    longer, shorter = ops.larger(n, m), ops.smaller(n, m)
    ops.require(shorter > 0, ValueError, "the vectors cannot be empty")
    middle = shorter - 1
    if leans_right:  # As `correlate` does, when its second operand is the longer.
        middle = middle + ops.smaller(ops.larger(values[1].size(0) - values[0].size(0), 0), 1)
    spans = {"full": (0, n + m - 1), "same": (middle // 2, longer), "valid": (shorter - 1, longer - shorter + 1)}
    start, count = spans[mode][0], with_symbol(spans[mode][1])
    signal, taps = made(x, dtype), made(y, dtype)

    def add_tap(k: Value, state: Sequence[Value]) -> list[Value]:
        total = made(ops.narrow(state[0], 0, k, n), dtype) + signal * made(ops.narrow(y, 0, k, 1), dtype)
        return [ops.update_slice(state[0], total._read(), [k])]

    def tap_by_tap() -> list[Value]:
        (whole,) = for_loop(m, [ops.full([with_symbol(n + m - 1)], 0, x.dtype)], add_tap)
        return [ops.narrow(whole, 0, start, count)]

    def fused() -> list[Value]:
        assert isinstance(m, int)
        padded = pad(signal, m - 1)._read()
        terms = [made(ops.narrow(padded, 0, start + (m - 1 - k), count), dtype) * taps[k] for k in range(m)]
        return [functools.reduce(lambda total, term: total + term, terms)._read()]

    if not isinstance(m, int) or m > _MOST_TAPS:
        return made(tap_by_tap()[0], dtype)
    # The zeros of the padding would make NaN of a tap that is not finite.
    may_pad = dtype.kind not in "fc" or (mode == "valid" and isinstance(n, int)) or ops.reduce_min.over(is_finite(y))
    return made(ops.reshape(cond(may_pad, fused, tap_by_tap)[0], [count]), dtype)


@implements("correlate")
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> NDArray:
    return convolve(a, conj(array_of(v))[::-1], mode, leans_right=True)


@implements("cov")
def cov(
    m: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, bias: bool = False, ddof: Operand | None = None
) -> NDArray:
    parts = [array_of(each) for each in (m, y) if each is not None]
    if any(part.ndim > 2 for part in parts):
        raise user_error(ValueError, "the data has more than 2 dimensions")
    rows = [shapes.atleast_2d(part) if rowvar or part.ndim < 2 else shapes.transpose(part) for part in parts]
    data = concatenate(rows, dtype=np.result_type(FLOAT64, *(part.dtype for part in parts)))
    data = data - reductions.mean(data, 1, keepdims=True)
    freedom = maximum.apply(data.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return shapes.squeeze(matmul(data, conj(shapes.transpose(data))) / freedom)


@implements("corrcoef")
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True) -> NDArray:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = sqrt(real(shapes.diagonal(covariance)))
    found = covariance / spread[:, None] / spread[None, :]
    clipped = ops.by_parts(lambda part: clip(made(part), -1, 1)._read(), found._read())
    return made(ops.valued(found._read(), clipped))  # The clipping only undoes rounding.
