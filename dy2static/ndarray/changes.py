"""Which elements a write names, so that only those are stored in the caller's array."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.lib.positions import fitted, unraveled

from ..core.indexing import Selection

Coordinates: TypeAlias = Sequence[Value]  # One for each axis. They broadcast to the shape of an update.


class Whole(NamedTuple):
    update: Value


class Window(NamedTuple):
    update: Value
    starts: Sequence[Size]
    steps: tuple[int, ...]


class Masked(NamedTuple):
    """The mask has the array's shape. So has the update, unless it is a scalar."""

    update: Value
    mask: Value


class Scattered(NamedTuple):
    update: Value
    coordinates: Coordinates
    accumulates: bool | None = False  # None if the update is combined with the elements in some other way.


Change: TypeAlias = Whole | Window | Masked | Scattered


def raveled(coordinates: Coordinates, sizes: Sequence[Size]) -> Value:
    if not coordinates:
        return ops.as_index(0)
    pairs = zip(coordinates[1:], sizes[1:], strict=True)
    return functools.reduce(lambda flat, pair: flat * pair[1] + pair[0], pairs, coordinates[0])


def reshaped(coordinates: Coordinates, sizes: Sequence[Size], new_sizes: Sequence[Size]) -> Coordinates:
    return unraveled(raveled(coordinates, sizes), new_sizes)


def shifted(coordinates: Coordinates, starts: Sequence[Size], steps: Sequence[Size]) -> Coordinates:
    return [each * step + start for each, start, step in zip(coordinates, starts, steps, strict=True)]


def _counting(update: Value, axis: int) -> Value:
    if update.shape[axis] == 1:
        return ops.as_index(0)
    return ops.unsqueeze(ops.arange(update.size(axis)), range(1, update.rank - axis))


def scattered(change: Change) -> Scattered:
    if isinstance(change, Scattered):
        return change
    update = change.update
    if isinstance(change, Masked):
        flat, count = ops.nonzero(change.mask), ops.size_product(update.sizes)
        chosen = ops.take(ops.reshape(update, [count]), flat, axis=0) if update.shape else fitted(update, flat.sizes)
        return Scattered(chosen, unraveled(flat, change.mask.sizes))
    every = [_counting(update, axis) for axis in range(update.rank)]
    return Scattered(update, every if isinstance(change, Whole) else shifted(every, change.starts, change.steps))


def selected(selection: Selection, new: Value, accumulates: bool | None = False) -> Change:
    """For `array[index] = new`."""
    window = selection.window
    if not selection.positions:
        return Window(ops.reshape(fitted(new, window.sizes), window.lengths), window.starts, window.steps)
    positions = ops.broadcast_together(*selection.positions.values())
    common = functools.reduce(ops.add, positions).sizes
    others = [axis for axis in range(len(window.sizes)) if axis not in selection.positions]
    first = min(selection.positions) if selection.are_neighbours else 0
    kept = [window.sizes[axis] for axis in others]
    update = fitted(new, [*kept[:first], *common, *kept[first:]])
    found = {axis: _counting(update, i + len(common) * (i >= first)) for i, axis in enumerate(others)}
    for axis, each in zip(selection.positions, positions, strict=True):
        found[axis] = ops.unsqueeze(each, range(each.rank, each.rank + len(others) - first))
    coordinates: Coordinates = [found[axis] for axis in sorted(found)]
    if len(window.sizes) != len(window.lengths):
        coordinates = reshaped(coordinates, window.sizes, window.lengths)
    return Scattered(update, shifted(coordinates, window.starts, window.steps), accumulates)
