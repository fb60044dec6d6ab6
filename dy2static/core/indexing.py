"""Python's sizes and indices, traced or not, in terms of the IR. NumPy's rules hold for every front."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.positions import fitted, position_in, unraveled
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.types import BOOL, INT64, dtype_kind

from .box import Box, class_of
from .number import Number
from .stand_ins import Opaque
from .views import Strided, Window


def as_size(x: Any, name: str = "a size") -> Size:
    """An integer argument, which under tracing may be known only at run time."""
    if type(x) is int:
        return x
    if (
        isinstance(x, (Box, np.ndarray))
        and dtype_kind(x.dtype) not in "fc"
        and not (issubclass(class_of(x), np.ndarray) and x.ndim)
    ):
        x = x.item()
    if type(x) is Number and x.kind in (bool, int):
        return with_symbol(ops.cast(x.value, INT64))
    if isinstance(x, (int, np.integer)):
        return int(x)
    kind = x.kind if type(x) is Number else class_of(x)
    found = f"a {x.dtype} tensor" if issubclass(kind, Box) else kind.__name__
    if isinstance(x, Opaque):
        raise x.refusal()
    raise user_error(TypeError, f"{name} must be an integer, but got {found}")


def as_length(x: Any) -> Size:
    size = as_size(x)
    if not (type(x) is Number and x.is_dimension):
        ops.require(size >= 0, ValueError, "a size cannot be negative, but got {}", size)
    return size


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
    head, tail = part.start or 0 if type(part.start) in (int, type(None)) else -1, 0 if part.stop is None else part.stop
    if step == 1 and head >= 0 and type(tail) is int and (tail < 0 or part.stop is None):
        return start, ops.larger(size - (head - tail), 0), step  # So `x[2:]` and `x[1:-1]` are known to be as long.
    distance = stop - start if step > 0 else start - stop
    return start, with_symbol(ops.larger((distance + (abs(step) - 1)) // abs(step), 0)), step


class _Flag:
    """A single bool as an index: it adds an axis of size 1, and selects all of it or nothing."""

    def __init__(self, flag: Any) -> None:
        is_known = isinstance(flag, (bool, np.bool_))
        self.positions = (
            ops.full([int(flag)], 0, INT64)
            if is_known
            else ops.nonzero(flag.value if type(flag) is Number else flag._read())
        )


class Selection:
    """An index taken apart: a window, then optionally positions along some of the window's axes."""

    def __init__(self, value: Value, index: Any) -> None:
        entries = normalized(index, value.rank)
        has_arrays = any(isinstance(entry, (Value, _Flag)) for entry in entries)
        spans: list[tuple[Size, Size, int]] = []
        sizes: list[Size] = []
        self.positions: dict[int, Value] = {}
        self._flat: Value | None = None  # The positions among the indexed axes as one, if a single mask gave them.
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
            elif isinstance(entry, _Flag):
                self.positions[len(sizes)] = entry.positions
                sizes.append(1)
            elif not has_arrays:
                spans.append((position_in(as_size(entry, "an index"), value.size(len(spans))), 1, 1))
            else:
                array = entry if isinstance(entry, Value) else ops.as_index(as_size(entry, "an index"))
                own = value.sizes[len(spans) : len(spans) + axes_taken(array)]
                flat = _positions(array, own)
                self._flat = flat if array.dtype == BOOL and len(places) == 1 else None
                for size, position in zip(own, unraveled(flat, own), strict=True):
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
        flat, *rest = ops.broadcast_together(*self.positions.values()) if self._flat is None else [self._flat]
        for axis, position in zip(axes[1:], rest, strict=False):
            flat = flat * value.size(axis) + position
        kept = [value.size(axis) for axis in others]
        merged = [*kept[:first], ops.size_product([value.size(axis) for axis in axes]), *kept[first:]]
        return ops.reshape(ops.transpose(value, order), merged), flat, first, order

    def take(self, value: Value) -> Value:
        merged, flat, axis, _ = self._flattened(value)
        return ops.take(merged, flat, axis=axis)

    def put(self, value: Value, new: Value, accumulate: bool = False) -> Value:
        return self._changed(value, new, functools.partial(ops.put, accumulate=accumulate))

    def written(self, value: Value, new: Value) -> Value:
        """The whole tensor, after `tensor[index] = new`."""
        if not self.positions:
            return self.window.write(value, fitted(new, self.window.sizes))
        changed = self.put(part := self.window.read(value), new)
        return changed if part is value else self.window.write(value, changed)

    def fold(self, value: Value, new: Value, merge: Callable[[Value, Value], Value]) -> Value:
        """Replace each selected element by `merge(old, new)`, one position after another."""

        def in_turn(merged: Value, flat: Value, update: Value, axis: int) -> Value:
            count, before, after = ops.size_product(flat.sizes), merged.sizes[:axis], merged.sizes[axis + 1 :]
            flat, update = ops.reshape(flat, [count]), ops.reshape(update, [*before, count, *after])

            def step(i: Value, state: Sequence[Value]) -> list[Value]:
                position = ops.reshape(ops.narrow(flat, 0, i, 1), [])
                row = merge(ops.narrow(state[0], axis, position, 1), ops.narrow(update, axis, i, 1))
                return [ops.update_slice(state[0], row, [*[0] * axis, position, *[0] * len(after)])]

            return for_loop(count, [merged], step)[0]

        return self._changed(value, new, in_turn)

    def _changed(self, value: Value, new: Value, change: Callable[..., Value]) -> Value:
        merged, flat, axis, order = self._flattened(value)
        update = fitted(new, [*merged.sizes[:axis], *flat.sizes, *merged.sizes[axis + 1 :]])
        changed = ops.reshape(change(merged, flat, update, axis=axis), [value.size(i) for i in order])
        return ops.transpose(changed, [order.index(i) for i in range(value.rank)])


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is Ellipsis or isinstance(entry, slice)


def axes_taken(entry: Any) -> int:
    if isinstance(entry, Value) and entry.dtype == BOOL:
        return entry.rank
    return int(entry is not None and entry is not Ellipsis and not isinstance(entry, _Flag))


def _require_mask_fits(mask: Value, sizes: tuple[Size, ...]) -> None:
    for pair in zip(mask.sizes, sizes, strict=True):
        ops.require(ops.same_size(*pair), IndexError, "the mask has size {} where the tensor has {}", *pair)


def _positions(array: Value, sizes: tuple[Size, ...]) -> Value:
    if array.dtype != BOOL:
        return ops.checked_index(array, sizes[0])
    _require_mask_fits(array, sizes)
    return ops.nonzero(array)


def normalized(index: Any, rank: int) -> list[Any]:
    """One entry per axis, besides Nones and `...`. Boxes with dimensions become values."""
    entries = []
    for entry in index if isinstance(index, tuple) else (index,):
        is_flag = isinstance(entry, (bool, np.bool_)) or (type(entry) is Number and entry.kind is bool)
        if is_flag or (isinstance(entry, Box) and entry.dtype == BOOL and not entry.ndim):
            entry = _Flag(entry)
        entries.append(entry._read() if isinstance(entry, Box) and entry.ndim else entry)
    used, ellipses = sum(map(axes_taken, entries)), [i for i, entry in enumerate(entries) if entry is Ellipsis]
    if used > rank or len(ellipses) > 1:
        raise user_error(IndexError, f"too many indices for a tensor of {rank} dimensions")
    gap = ellipses[0] if ellipses else len(entries)
    return [*entries[:gap], *[slice(None)] * (rank - used), *entries[gap:]]


def strided(part: slice, axis: int, size: Size) -> Strided:
    """`slice_bounds` for a step whose sign and size only the running program knows."""
    step = ops.as_index(as_size(part.step, "the step of a slice"))
    ops.require(step.differs(0), ValueError, "the step of a slice cannot be zero")
    rising, falling = (slice_bounds(slice(part.start, part.stop, sign), size)[:2] for sign in (1, -1))
    start, span = (ops.where(step > 0, *map(ops.as_index, pair)) for pair in zip(rising, falling, strict=True))
    return Strided((axis,), (start, with_symbol(-(-span // ops.absolute(step))), step))


def written(value: Value, index: Any, new: Value) -> Value:
    if isinstance(index, Box) and index.dtype == BOOL and not new.shape and index.ndim <= value.rank:
        mask = index._read()  # One number under a mask needs no positions, and fuses.
        _require_mask_fits(mask, value.sizes[: mask.rank])
        return ops.select(ops.reshape(mask, [*value.sizes[: mask.rank], *[1] * (value.rank - mask.rank)]), new, value)
    return Selection(value, index).written(value, new)
