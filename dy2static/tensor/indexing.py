"""NumPy-style indexing. Integers, slices, None and `...` give a view; tensors and lists give a copy."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.types import BOOL

from .arguments import as_size, fill_value
from .box import Tensor, read, wrap
from .creation import to_tensor
from .manipulation import unraveled
from .number import Number
from .views import Window


def slice_bounds(part: slice, size: Size) -> tuple[Size, Size, int]:
    """The start, length and step, clamped as Python does."""
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise user_error(ValueError, "the step of a slice cannot be zero")
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        position = as_size(bound, "a slice bound")
        if isinstance(position, Value):
            position = ops.where(position < 0, position + size, position)
        elif position < 0:
            return ops.larger(position + size, lowest)
        return ops.smaller(ops.larger(position, lowest), highest)

    start = clamped(part.start, lowest if step > 0 else highest)
    stop = clamped(part.stop, highest if step > 0 else lowest)
    if part.start is None and part.stop is None and abs(step) == 1:
        return start, size, step
    distance = stop - start if step > 0 else start - stop
    return start, with_symbol(ops.larger((distance + (abs(step) - 1)) // abs(step), 0)), step


def position_in(index: Size, size: Size) -> Size:
    """A checked index, counted from the front."""
    if isinstance(index, int) and isinstance(size, int):
        ops.require(
            -size <= index < size, IndexError, "index {} is out of range for a dimension of size {}", index, size
        )
        return index % size
    return ops.checked_index(ops.as_index(index), size)


class _Selection:
    """An index taken apart: a window, then optionally positions along some of the window's axes."""

    def __init__(self, value: Value, index: Any) -> None:
        entries = _normalized(index, value.rank)
        has_arrays = any(isinstance(entry, Value) for entry in entries)
        spans: list[tuple[Size, Size, int]] = []
        sizes: list[Size] = []
        self.positions: dict[int, Value] = {}
        # As in NumPy, even a `...` that stands for no axis comes between its neighbours.
        places = [i for i, entry in enumerate(entries) if not _is_basic(entry)]
        self.are_neighbours = not any(map(_is_basic, entries[places[0] : places[-1]])) if places else True
        for entry in entries:
            if entry is Ellipsis:
                continue
            if entry is None:
                sizes.append(1)
            elif isinstance(entry, slice):
                spans.append(slice_bounds(entry, value.size(len(spans))))
                sizes.append(spans[-1][1])
            elif not has_arrays:
                spans.append((position_in(as_size(entry, "an index"), value.size(len(spans))), 1, 1))
            else:
                array = entry if isinstance(entry, Value) else ops.as_index(as_size(entry, "an index"))
                own = value.sizes[len(spans) : len(spans) + _axes_taken(array)]
                for size, position in zip(own, _positions(array, own), strict=True):
                    self.positions[len(sizes)] = position
                    spans.append((0, size, 1))
                    sizes.append(size)
        starts, lengths, steps = zip(*spans, strict=True) if spans else ((), (), ())
        self.window = Window(starts, lengths, steps, tuple(sizes))

    def _flattened(self, value: Value) -> tuple[Value, Value, int, list[int]]:
        """`value` with the indexed axes made one, the positions along it, its number, and the order of axes used."""
        axes, others = list(self.positions), [i for i in range(value.rank) if i not in self.positions]
        # As in NumPy, indexed axes that are not neighbours move to the front.
        first = axes[0] if self.are_neighbours else 0
        order = others[:first] + axes + others[first:]
        flat, *rest = ops.broadcast_together(*self.positions.values())
        for axis, position in zip(axes[1:], rest, strict=True):
            flat = flat * value.size(axis) + position
        kept = [value.size(axis) for axis in others]
        merged = [*kept[:first], ops.size_product([value.size(axis) for axis in axes]), *kept[first:]]
        return ops.reshape(ops.transpose(value, order), merged), flat, first, order

    def take(self, value: Value) -> Value:
        merged, flat, axis, _ = self._flattened(value)
        return ops.take(merged, flat, axis=axis)

    def put(self, value: Value, new: Value) -> Value:
        merged, flat, axis, order = self._flattened(value)
        update = _fitted(new, [*merged.sizes[:axis], *flat.sizes, *merged.sizes[axis + 1 :]])
        written = ops.reshape(
            ops.put(merged, flat, update, axis=axis, accumulate=False), [value.size(i) for i in order]
        )
        return ops.transpose(written, [order.index(i) for i in range(value.rank)])


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is Ellipsis or isinstance(entry, slice)


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, Value) and entry.dtype == BOOL:
        return entry.rank
    return int(entry is not None and entry is not Ellipsis)


def _positions(array: Value, sizes: tuple[Size, ...]) -> list[Value]:
    if array.dtype != BOOL:
        return [ops.checked_index(array, sizes[0])]
    for pair in zip(array.sizes, sizes, strict=True):
        ops.require(ops.same_size(*pair), IndexError, "the mask has size {} where the tensor has {}", *pair)
    return unraveled(ops.nonzero(array), sizes)


def _normalized(index: Any, rank: int) -> list[Any]:
    """One entry per axis, besides Nones and `...`. Tensors with dimensions become values."""
    entries = []
    for entry in index if isinstance(index, tuple) else (index,):
        if isinstance(entry, (list, tuple, range, np.ndarray)):
            entry = to_tensor(entry, None if len(entry) else "int64")
        is_flag = isinstance(entry, (bool, np.bool_)) or (type(entry) is Number and entry.kind is bool)
        if is_flag or (isinstance(entry, Tensor) and entry.dtype == BOOL and not entry.ndim):
            raise user_error(TypeError, "a single bool cannot be an index")
        entries.append(entry._read() if isinstance(entry, Tensor) and entry.ndim else entry)
    used, ellipses = sum(map(_axes_taken, entries)), [i for i, entry in enumerate(entries) if entry is Ellipsis]
    if used > rank or len(ellipses) > 1:
        raise user_error(IndexError, f"too many indices for a tensor of {rank} dimensions")
    gap = ellipses[0] if ellipses else len(entries)
    return [*entries[:gap], *[slice(None)] * (rank - used), *entries[gap:]]


def _fitted(new: Value, sizes: Any) -> Value:
    while new.rank > len(sizes) and new.shape[0] == 1:
        new = ops.squeeze(new, [0])
    return ops.broadcast_to(new, sizes)


def getitem(x: Tensor, index: Any) -> Tensor:
    value = read(x)
    selection = _Selection(value, index)
    return wrap(selection.take(selection.window.read(value))) if selection.positions else x._view(selection.window)


def setitem(x: Tensor, index: Any, source: Any) -> None:
    value = read(x)
    new = fill_value(to_tensor(source) if isinstance(source, (list, tuple)) else source, value.dtype)
    selection = _Selection(value, index)
    window = selection.window
    new = selection.put(window.read(value), new) if selection.positions else _fitted(new, window.sizes)
    x._write(window.write(value, new))
