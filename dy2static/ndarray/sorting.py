"""Sorting, searching, order statistics and histograms. Every sort is stable."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import flat, merged_in_front
from dy2static.ir.lib.positions import tallied
from dy2static.ir.types import BOOL, FLOAT64, INT64

from ..core.indexing import as_length
from . import dtypes, formulas, reductions, shapes
from .box import NDArray, made, result
from .choosing import flatnonzero, where
from .creation import astype, full, linspace, ones, zeros
from .dtypes import inexact
from .gathering import take_along_axis
from .joining import concatenate
from .operands import array_of, axes_of, flat_or_along, listed, ordered_value, promoted, unsupported, weak_kind
from .registry import implements
from .typing import ArrayLike, Axes, Operand
from .ufuncs import UFUNCS


@implements("argsort")
def argsort(a: ArrayLike, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> NDArray:
    value, along = flat_or_along(ordered_value(array_of(a)), axis)
    return made(ops.argsort(value, axis=along, descending=False))


@implements("sort")
def sort(a: ArrayLike, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> NDArray:
    x = array_of(a)
    value, along = flat_or_along(ordered_value(x), axis)
    return made(dtypes.ordered(prim.sort(value, axis=along), x.dtype), x.dtype, [x], keeps_order=True)


@implements("lexsort")
def lexsort(keys: ArrayLike) -> NDArray:
    first, *others = map(array_of, listed(keys))
    if first.ndim != 1:
        raise unsupported("`lexsort` of keys that are not vectors")
    order = argsort(first)
    for key in others:
        ops.require(ops.same_size(key._sizes[0], first._sizes[0]), ValueError, "all keys need to be the same shape")
        order = order[argsort(key[order])]
    return order


@implements("searchsorted")
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None) -> NDArray:
    rows = array_of(a) if sorter is None else array_of(a)[sorter]
    if rows.ndim != 1 or side not in ("left", "right"):
        raise user_error(ValueError, "`a` must have one dimension, and `side` be 'left' or 'right'")
    ascending, wanted = _comparable(rows, v)
    return result(prim.search_sorted(wanted, ascending, inclusive=side == "right"))


def _comparable(rows: NDArray, wanted: ArrayLike) -> list[Value]:
    values, dtype = promoted(rows, array_of(wanted))
    return [ops.detach(dtypes.ordered(value, dtype)) for value in values]


def places_among(ascending: NDArray, wanted: ArrayLike, side: str = "left") -> NDArray:
    """`searchsorted` in a vector that is known to be sorted. It fuses, and needs no Python."""
    rows, keys = _comparable(ascending, wanted)
    return result(prim.count_below(rows, keys, inclusive=side == "right"))


@implements("digitize")
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> NDArray:
    edges, side = array_of(bins), "left" if right else "right"
    rises, falls = (~reductions.any_(each)._read() for each in (edges[1:] < edges[:-1], edges[1:] > edges[:-1]))
    ops.require(rises | falls, ValueError, "bins must be monotonically increasing or decreasing")
    found = places_among(where(made(rises), edges, edges[::-1]), x, side)._read()
    return result(ops.where(rises, found, edges._sizes[0] - found))


@implements("unique")
def unique(
    ar: ArrayLike, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> NDArray | tuple[NDArray, ...]:
    source = array_of(ar)
    x = shapes.flatten(source)
    order = argsort(x) if return_index or return_inverse else x
    ascending = sort(x) if order is x else x[order]
    is_first = ones(x.shape, bool)
    is_first[1:] = (ascending[1:] != ascending[:-1]) & ~formulas.isnan(ascending[:-1])
    firsts = flatnonzero(is_first)
    found = [ascending[firsts], *([order[firsts]] if return_index else [])]
    if return_inverse:
        found.append(inverse := zeros(x.shape, INT64))
        inverse[order] = reductions.cumsum(is_first) - 1
        found[-1] = shapes.reshape(inverse, source.shape)
    if return_counts:
        found.append(concatenate([firsts, [x.size]])[1:] - firsts)
    return tuple(found) if len(found) > 1 else found[0]


@implements("isin")
def isin(element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False) -> NDArray:
    x, known = array_of(element), sort(test_elements, None)
    place = places_among(known, x)
    is_found = (place < known.size) & (concatenate([known, zeros(1, known.dtype)])[place] == x)
    return made((~is_found if invert else is_found)._read())


def _sorted_rows(x: NDArray, axis: Axes) -> tuple[NDArray, list[int]]:
    """Sorted along a first axis that stands for all of `axis`."""
    axes = axes_of(axis, x.ndim)
    return sort(made(merged_in_front(x._read(), axes), x.dtype), 0), axes


def _propagating_nan(found: NDArray, rows: NDArray, axes: list[int], keepdims: bool) -> NDArray:
    value = ops.where(reductions.any_(formulas.isnan(rows[-1:]), 0)._read(), math.nan, found._read())
    leading = value.rank - (rows.ndim - 1)
    return result(ops.unsqueeze(value, [leading + axis for axis in axes]) if keepdims else value)


def _median_of_sorted(rows: NDArray, count: int | NDArray) -> NDArray:
    """The median of the first `count` of each column. A row of NaN after them serves where there are none."""
    dtype = inexact(rows.dtype)
    padded = concatenate([astype(rows, dtype), full((1, *rows.shape[1:]), math.nan, dtype)])
    places = [shapes.broadcast_to((count - less) // 2, (1, *rows.shape[1:])) for less in (1, 0)]
    low, high = (take_along_axis(padded, each, 0)[0] for each in places)
    return where(low == high, low * 0.5 + high * 0.5, (low + high) / 2)


@implements("median")
def median(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    rows, axes = _sorted_rows(array_of(a), axis)
    return _propagating_nan(_median_of_sorted(rows, rows.shape[0]), rows, axes, keepdims)


@implements("nanmedian")
def nanmedian(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    rows, axes = _sorted_rows(array_of(a), axis)
    value = _median_of_sorted(rows, reductions.sum_(~formulas.isnan(rows), 0))._read()
    return result(ops.unsqueeze(value, axes) if keepdims else value)


@implements("quantile")
def quantile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> NDArray:
    if method != "linear":
        raise unsupported(f"The method {method!r} for quantiles")
    rows, axes = _sorted_rows(array_of(a), axis)
    shares = array_of(q)
    dtype = inexact(rows.dtype) if weak_kind(q) else np.result_type(inexact(rows.dtype), inexact(shares.dtype))
    ops.require(reductions.all_((shares >= 0) & (shares <= 1))._read(), ValueError, "a quantile must lie in its range")
    place = astype(shares, FLOAT64) * (rows.shape[0] - 1)
    below = astype(UFUNCS["floor"].apply(place), INT64)
    low, high = (
        astype(rows[each], inexact(rows.dtype))
        for each in (below, formulas.minimum.apply(below + 1, rows.shape[0] - 1))
    )
    share = astype(place - below, dtype)[(..., *[None] * (rows.ndim - 1))]
    between = where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    return _propagating_nan(between, rows, axes, keepdims)


@implements("percentile")
def percentile(a: ArrayLike, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False) -> NDArray:
    return quantile(a, (q if weak_kind(q) else array_of(q)) / 100, axis, method=method, keepdims=keepdims)


def _extremes(x: NDArray) -> tuple[NDArray, NDArray]:
    """Of a vector; or 0 and 1, if it is empty."""
    if not (isinstance(x._dims[0], int) and x._dims[0]):
        x = concatenate([x, astype(np.arange(2), x.dtype)[: (x.size == 0) * 2]])
    return reductions.min_(x), reductions.max_(x)


def _even_edges(x: NDArray, count: Any, limits: Any) -> NDArray:
    ops.require(as_length(count) > 0, ValueError, "`bins` must be positive, when an integer")
    low, high = _extremes(x) if limits is None else limits
    is_sound = UFUNCS["isfinite"].apply(low) & UFUNCS["isfinite"].apply(high) & UFUNCS["less_equal"].apply(low, high)
    ops.require(is_sound._read(), ValueError, "the range of a histogram must be finite, and ascend")
    half = (low == high) * 0.5
    half = half.item() if isinstance(half, NDArray) else half
    dtype = inexact(promoted(x, low, high)[1])
    edges: NDArray = linspace(low - half, high + half, count + 1, dtype=dtype)
    return edges


def _bins_among_even(edges: NDArray, x: NDArray) -> NDArray:
    """What `searchsorted` would give. Rounding may put a first guess one bin out."""
    low, high, count = astype(edges[0], FLOAT64), astype(edges[-1], FLOAT64), edges.size - 1
    scaled = (astype(x, FLOAT64) - low) * (count / (high - low))
    guess = astype(formulas.minimum.apply(where(scaled > 0, scaled, 0), count - 1), INT64)
    left, right = (made(ops.take(edges._read(), (guess + step)._read(), axis=0)) for step in (0, 1))
    return guess + (x >= left) + (x >= right)


@implements("histogram")
def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[Operand] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[NDArray, NDArray]:
    if isinstance(bins, str):
        raise unsupported(f"`bins={bins!r}`")
    x = shapes.flatten(array_of(a))
    edges = array_of(bins) if array_of(bins).ndim else _even_edges(x, bins, range)
    ops.require(~reductions.any_(edges[1:] < edges[:-1])._read(), ValueError, "`bins` must increase monotonically")
    count = edges._sizes[0] - 1
    # The first and the last tally are of what lies outside.
    places = places_among(edges, x, "right") if array_of(bins).ndim else _bins_among_even(edges, x)
    places = where(x == edges[-1], edges.size - 1, places)
    given = None if weights is None else array_of(weights)
    if given is not None and given.dtype == BOOL:
        raise unsupported("A histogram with bool weights")
    everywhere = tallied(places._read(), None if given is None else flat(given._read()), count + 2)
    tallies = ops.narrow(everywhere, 0, 1, count)
    if everywhere.dtype.kind == "f" and array_of(bins).ndim:
        # NumPy takes differences of running sums, so a weight that is not finite spoils the bins after it.
        before = ops.narrow(ops.cumsum(ops.detach(everywhere), axis=0), 0, 0, count)
        tallies = tallies + (before - before)
    dtype = INT64 if given is None else given.dtype
    counts = made(dtypes.wrapped(tallies, dtype), dtype)
    return counts / astype(edges[1:] - edges[:-1], FLOAT64) / reductions.sum_(counts) if density else counts, edges
