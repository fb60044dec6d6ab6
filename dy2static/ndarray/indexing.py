"""`array[index]`, and assignment to it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.positions import fitted, position_in
from dy2static.ir.types import BOOL, INT64

from ..core import indexing
from ..core.box import Box
from ..core.indexing import Selection, as_size, slice_bounds
from ..core.number import Number
from . import views
from .box import NDArray, Scalar, made, result, with_unknown_strides
from .changes import Masked, Window, selected
from .operands import array_of, assigned, index_array, saturated_item, signed_item, unsupported, weak_kind
from .state import arrays
from .typing import ArrayLike, Index, IndexEntry
from .views import Lens


def _entry(given: Any) -> Any:
    """None, `...`, a slice, an integer, or an array of bools or of int64."""
    if given is None or given is Ellipsis or weak_kind(given) is int:
        return given
    if isinstance(given, slice):
        return slice(
            *(
                saturated_item(each) if isinstance(each, NDArray) else each
                for each in (given.start, given.stop, given.step)
            )
        )
    if isinstance(given, (int, np.integer)) and not isinstance(given, bool):
        return int(given)
    if isinstance(given, Box) and not isinstance(given, NDArray) and dims.is_static((value := given._read()).shape):
        # NumPy tries `__index__` on what is not an array, which a tensor of one element has.
        if set(value.shape) <= {1} and value.dtype.kind in "biu":
            return Number(ops.cast(ops.reshape(value, []), INT64))
        given = NDArray._of(value)
    array = index_array(given)
    if array.dtype.kind in "fc":
        raise user_error(IndexError, "only integers, slices, `...`, None, and integer or bool arrays are valid indices")
    if array.dtype == BOOL:
        return array
    return signed_item(array) if isinstance(array, Scalar) else NDArray._of(ops.cast(array._read(), INT64))


def prepared(x: NDArray, index: Index) -> tuple[NDArray, list[IndexEntry]]:
    """A slice whose step only the program knows becomes a view of its own first."""
    entries = list(map(_entry, index if isinstance(index, tuple) else (index,)))
    if not any(isinstance(entry, slice) and type(entry.step) is Number for entry in entries):
        return x, entries
    entries, axis = indexing.normalized(tuple(entries), x.ndim), 0
    for place, entry in enumerate(entries):
        if isinstance(entry, slice) and type(entry.step) is Number:
            step = indexing.strided(entry, axis, x._read().size(axis))
            x, entries[place] = x._view(views.Strided(step.axes, step.span)), slice(None)
        axis += indexing.axes_taken(entry)
    return x, [NDArray._of(entry) if isinstance(entry, Value) else entry for entry in entries]


def _is_basic(entries: list[IndexEntry], rank: int) -> bool:
    """An array without dimensions makes a copy of a row, but counts as an integer in the index of one element."""
    if _is_element(entries, rank):
        return True
    return not any(isinstance(entry, NDArray) or not _is_plain(entry) for entry in entries)


def _is_plain(entry: IndexEntry) -> bool:
    return entry is None or entry is Ellipsis or isinstance(entry, (slice, int, Number))


def _is_element(entries: list[IndexEntry], rank: int) -> bool:
    def is_integer(entry: IndexEntry) -> bool:
        return isinstance(entry, (int, Number)) or (
            isinstance(entry, NDArray) and (entry.ndim, entry.dtype) == (0, INT64)
        )

    return len(entries) == rank and all(map(is_integer, entries))


def _indexed_lens(x: NDArray, entries: list[IndexEntry]) -> tuple[NDArray, Lens]:
    parent, lens = views.lens_of(x)
    remaining, axes = iter(lens.axes), list[int | None]()
    for entry in indexing.normalized(tuple(entries), len(lens.axes)):
        if entry is None:
            axes.append(None)
        elif entry is not Ellipsis:
            axis = next(remaining)
            assert axis is not None
            if not isinstance(entry, slice):
                lens = lens.narrowed(axis, position_in(as_size(entry, "an index"), lens.lengths[axis]), 1, 1)
                continue
            axes.append(axis)
            if any(part is not None for part in (entry.start, entry.stop, entry.step)):
                lens = lens.narrowed(axis, *slice_bounds(entry, lens.lengths[axis]))
    return parent, replace(lens, axes=tuple(axes))


def select(x: NDArray, entries: Sequence[object]) -> Selection:
    """With NumPy's error for index arrays that do not broadcast."""
    selection = Selection(x._read(), tuple(entries))
    for first, second in itertools.combinations(selection.positions.values(), 2):
        for axis in range(-min(first.rank, second.rank), 0):
            if first.shape[axis] != second.shape[axis] and 1 not in (first.shape[axis], second.shape[axis]):
                a, b = first.size(axis), second.size(axis)
                fits = ops.same_size((a - b) * ops.smaller(a - 1, 1) * ops.smaller(b - 1, 1), 0)
                ops.require(fits, IndexError, "shape mismatch: index arrays of sizes {} and {} do not broadcast", a, b)
    return selection


def getitem(x: NDArray, index: Index) -> NDArray:
    x, entries = prepared(x, index)
    if _is_basic(entries, x.ndim):
        parent, lens = _indexed_lens(x, entries)
        if _is_element(entries, x.ndim) and arrays().library != "cupy":
            return Scalar._of(lens.read(parent._read()), x.dtype)
        return views.through(parent, lens)
    selection = select(x, entries)
    value = selection.window.read(x._read())
    if not selection.positions:
        return made(value, x.dtype, [x])
    taken = result(selection.take(value), x.dtype, [x, *entries])
    return taken if 0 in selection.positions else with_unknown_strides(taken)


def setitem(x: NDArray, index: Index, source: ArrayLike) -> None:
    if isinstance(x, Scalar) or x._is_read_only:
        x._write(x._read())
    x, entries = prepared(x, index)
    if _is_basic(entries, x.ndim):
        parent, lens = _indexed_lens(x, entries)
        if type(source) is NDArray and source._root is not None and source._parent is parent and source._step == lens:
            return  # As at the end of `a[i] += b`.
        new = assigned(source, x.dtype)
        if new.rank and _is_element(entries, x.ndim):
            raise user_error(ValueError, "setting an array element with a sequence")
        new = fitted(new, lens.sizes)
        parent._write(lens.write(parent._read(), new), lambda: Window(lens.arranged(new), lens.starts, lens.steps))
        return
    new = array_of(source)._as(x.dtype) if isinstance(source, (NDArray, np.generic)) else assigned(source, x.dtype)
    mask = entries[0] if len(entries) == 1 and isinstance(entries[0], NDArray) and entries[0].dtype == BOOL else None
    if mask is not None and mask is not x and mask._storage() is x._storage():  # NumPy reads it as it writes.
        raise unsupported("An assignment under a mask that is another view of the same array")
    if mask is not None and not new.shape and mask.ndim <= x.ndim:
        value = indexing.written(x._read(), mask, new)
        spread = ops.reshape(mask._read(), [*value.sizes[: mask.ndim], *[1] * (x.ndim - mask.ndim)])
        return x._write(value, lambda: Masked(new, ops.broadcast_to(spread, value.sizes)))
    selection, value = select(x, entries), x._read()
    x._write(selection.written(value, new), lambda: selected(selection, new))
