"""The steps to NumPy's views. Besides reading and writing a value, each can take the view of a real array,
and say where the view's elements are in its parent.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.ops.layout import slices_of
from dy2static.ir.types import Array

from ..core import views as core_views
from ..core.memory import Strides
from .box import NDArray
from .changes import Coordinates, reshaped, shifted


@dataclass(frozen=True)
class Lens:
    """Any chain of basic indexing and transposition as one step, so that `a[i][j] = x` touches one element.

    It is a window on the parent. `axes` has the parent's axis for each of the view's, or None for a new one.
    """

    starts: tuple[Size, ...]
    lengths: tuple[Size, ...]
    steps: tuple[int, ...]
    axes: tuple[int | None, ...]

    @classmethod
    def whole(cls, sizes: Sequence[Size]) -> Lens:
        return cls((0,) * len(sizes), tuple(sizes), (1,) * len(sizes), tuple(range(len(sizes))))

    @property
    def sizes(self) -> list[Size]:
        return [1 if axis is None else self.lengths[axis] for axis in self.axes]

    def narrowed(self, axis: int, start: Size, length: Size, step: int) -> Lens:
        """Further along one of the parent's axes."""
        starts, lengths, steps = list(self.starts), list(self.lengths), list(self.steps)
        offset = start if steps[axis] == 1 else start * steps[axis]
        starts[axis] = offset if isinstance(starts[axis], int) and starts[axis] == 0 else starts[axis] + offset
        lengths[axis], steps[axis] = length, steps[axis] * step
        return Lens(tuple(starts), tuple(lengths), tuple(steps), self.axes)

    def _arrangement(self) -> tuple[list[int], list[int]]:
        """The parent's axes that remain, and the order that the view has them in."""
        kept = sorted(axis for axis in self.axes if axis is not None)
        return kept, [kept.index(axis) for axis in self.axes if axis is not None]

    def read(self, parent: Value) -> Value:
        kept, order = self._arrangement()
        window = ops.window(parent, self.starts, self.lengths, self.steps) if parent.shape else parent
        if order != sorted(order):
            window = ops.transpose(ops.reshape(window, [self.lengths[axis] for axis in kept]), order)
        return ops.reshape(window, self.sizes)

    def arranged(self, new: Value) -> Value:
        """The view's elements, in the shape of the window."""
        kept, order = self._arrangement()
        if order != sorted(order):
            squeezed = ops.reshape(new, [self.lengths[kept[axis]] for axis in order])
            new = ops.transpose(squeezed, [order.index(axis) for axis in range(len(order))])
        return ops.reshape(new, self.lengths)

    def write(self, parent: Value, new: Value) -> Value:
        new = self.arranged(new)
        is_whole = new.shape == parent.shape and all(step == 1 for step in self.steps)
        return new if is_whole else ops.update_slice(parent, new, self.starts, self.steps)

    def located(self, coordinates: Coordinates, parent: Sequence[Size]) -> Coordinates:
        own = dict(zip(self.axes, coordinates, strict=True))
        return shifted(
            [own[axis] if axis in own else ops.as_index(0) for axis in range(len(parent))], self.starts, self.steps
        )

    def strides(self, parent: Strides) -> Strides:
        if parent is None:
            return None
        return tuple(1 if axis is None else dims.multiply(parent[axis], self.steps[axis]) for axis in self.axes)

    def taken(self, parent: Array) -> Array:
        kept, order = self._arrangement()
        spans = enumerate(zip(self.starts, self.lengths, self.steps, strict=True))
        index = [_slice(*span) if axis in kept else span[0] for axis, span in spans]
        return parent[(*index, ...)].transpose(order)[
            (*(None if axis is None else slice(None) for axis in self.axes), ...)
        ]


def _slice(start: Size, length: Size, step: Size) -> slice:
    assert isinstance(start, int) and isinstance(length, int) and isinstance(step, int)
    return slices_of([start], [length], [step])[0]


def lens_of(x: NDArray) -> tuple[NDArray, Lens]:
    """The array that a further step should start from, and the lens that gives `x`."""
    if x._root is not None and isinstance(x._step, Lens) and None not in x._step.axes:
        assert isinstance(x._parent, NDArray)
        return x._parent, x._step
    return x, Lens.whole(x._sizes)


def through(parent: NDArray, lens: Lens) -> NDArray:
    return parent._view(lens, lens.strides(parent._strides))


def rearranged(x: NDArray, axes: Sequence[int | None]) -> NDArray:
    """A view with these of the axes, and a new one for each None. Those left out have size 1."""
    parent, lens = lens_of(x)
    return through(parent, replace(lens, axes=tuple(None if axis is None else lens.axes[axis] for axis in axes)))


class Reshape(core_views.Reshape):
    def taken(self, parent: Array) -> Array:
        return parent.reshape(self.sizes)

    def located(self, coordinates: Coordinates, parent: Sequence[Size]) -> Coordinates:
        return reshaped(coordinates, self.sizes, parent)


class Raveled(Reshape):
    def taken(self, parent: Array) -> Array:
        return parent.ravel()


@dataclass(frozen=True)
class Contiguous:
    """The parent itself, if it is laid out in that order."""

    is_fortran: tuple[int]

    def read(self, parent: Value) -> Value:
        return parent

    def write(self, parent: Value, new: Value) -> Value:
        return new

    def taken(self, parent: Array) -> Array:
        return parent.astype(parent.dtype, order="CF"[self.is_fortran[0]], copy=False)


class Strided(core_views.Strided):
    def taken(self, parent: Array) -> Array:
        return parent[(*[slice(None)] * self.axes[0], _slice(*self.span))]

    def located(self, coordinates: Coordinates, parent: Sequence[Size]) -> Coordinates:
        start, _, step = self.span
        return [each * step + start if axis in self.axes else each for axis, each in enumerate(coordinates)]


class Diagonal(core_views.Diagonal):
    def taken(self, parent: Array) -> Array:
        return parent[..., self.corner[0] :, self.corner[1] :].diagonal(0, -2, -1)

    def located(self, coordinates: Coordinates, parent: Sequence[Size]) -> Coordinates:
        return [*coordinates[:-1], *(coordinates[-1] + start for start in self.corner)]


@dataclass(frozen=True)
class Broadcast:
    """Such a view is read-only."""

    sizes: tuple[Size, ...]

    def read(self, parent: Value) -> Value:
        return ops.broadcast_to(parent, self.sizes)

    def write(self, parent: Value, new: Value) -> Value:
        raise AssertionError("a read-only view was written to")

    def taken(self, parent: Array) -> Array:
        return __import__(type(parent).__module__.partition(".")[0]).broadcast_to(parent, self.sizes)


@dataclass(frozen=True)
class RealPart:
    def read(self, parent: Value) -> Value:
        return ops.real_part(parent)

    def write(self, parent: Value, new: Value) -> Value:
        return ops.from_parts(new, ops.imaginary_part(parent))

    def taken(self, parent: Array) -> Array:
        return parent.real


@dataclass(frozen=True)
class ImaginaryPart(RealPart):
    def read(self, parent: Value) -> Value:
        return ops.imaginary_part(parent)

    def write(self, parent: Value, new: Value) -> Value:
        return ops.from_parts(ops.real_part(parent), new)

    def taken(self, parent: Array) -> Array:
        return parent.imag
