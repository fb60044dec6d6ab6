"""An outside array that is a view of another, as the steps from that one to it."""

from __future__ import annotations

import itertools

import numpy as np

from dy2static.ir.types import Array

from . import shapes
from .box import NDArray


def offset_in(base: Array, view: Array) -> int:
    return int(view.ctypes.data - base.ctypes.data)


def can_follow(view: Array) -> bool:
    base = view.base
    is_plain = type(view) is type(base) is np.ndarray and base.dtype == view.dtype and view.size
    return bool(is_plain and (base.flags.c_contiguous or base.flags.f_contiguous) and _plan(view) is not None)


def _plan(view: Array) -> tuple[list[int], tuple[slice, ...], list[int]] | None:
    """A shape for the base's memory, slices of that, and the view's axis for each; None if there are no such."""
    axes = sorted(
        (axis for axis in range(view.ndim) if view.shape[axis] > 1), key=lambda axis: -abs(view.strides[axis])
    )
    offset, item = offset_in(view.base, view), view.itemsize
    if offset % item or any(view.strides[axis] % item or not view.strides[axis] for axis in axes):
        return None
    strides = [view.strides[axis] // item for axis in axes] or [1]
    pitches = [view.base.size, *map(abs, strides[:-1]), 1]
    if any(outer % inner for outer, inner in itertools.pairwise(pitches)):
        return None
    grid = [outer // inner for outer, inner in itertools.pairwise(pitches)]
    parts = []
    for start, size, stride, pitch, length in zip(
        np.unravel_index(offset // item, grid),
        grid,
        strides,
        pitches[1:],
        [view.shape[axis] for axis in axes] or [1],
        strict=True,
    ):
        step = stride // pitch
        if not 0 <= (last := int(start) + (length - 1) * step) < size:
            return None
        parts.append(slice(int(start), last + 1 if step > 0 else last - 1 if last else None, step))
    return grid, tuple(parts), axes


def followed(base: NDArray, view: Array) -> NDArray:
    """`base` stands in for `view.base`."""
    plan = _plan(view)
    assert plan is not None
    grid, parts, axes = plan
    window = shapes.reshape(base if view.base.flags.c_contiguous else shapes.transpose(base), grid)[parts]
    box = shapes.reshape(shapes.transpose(window, np.argsort(axes).tolist()) if axes else window, view.shape)
    box._is_read_only = not view.flags.writeable
    return box
