"""The steps from a tensor to a view of it. Each can read the view's value, and write one back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.lib.positions import diagonal_positions

from .eager.values import EagerValue

if TYPE_CHECKING:
    from .eager.tape import Leaf


class Step(Protocol):
    """A dataclass whose fields are tuples of sizes, which lets a converted function return the view."""

    def read(self, parent: Value) -> Value: ...

    def write(self, parent: Value, new: Value) -> Value: ...


def with_data(value: Value, data: Value) -> Value:
    """`data`, in the place that `value` has in the graph."""
    if isinstance(value, EagerValue) and isinstance(data, EagerValue):
        return EagerValue(data.array, value.origin)
    return ops.replace_data(value, ops.detach(data)) if value.requires_grad else ops.detach(data)


@dataclass(frozen=True)
class Reshape:
    sizes: tuple[Size, ...]

    def read(self, parent: Value) -> Value:
        return ops.reshape(parent, self.sizes)

    def write(self, parent: Value, new: Value) -> Value:
        return ops.reshape(new, parent.sizes)


@dataclass(frozen=True)
class Transpose:
    order: tuple[int, ...]

    def read(self, parent: Value) -> Value:
        return ops.transpose(parent, self.order)

    def write(self, parent: Value, new: Value) -> Value:
        return ops.transpose(new, [self.order.index(axis) for axis in range(len(self.order))])


@dataclass(frozen=True)
class Window:
    """Basic indexing: a slice along each axis, reshaped to `sizes` to drop and add axes."""

    starts: tuple[Size, ...]
    lengths: tuple[Size, ...]
    steps: tuple[int, ...]
    sizes: tuple[Size, ...]

    def read(self, parent: Value) -> Value:
        return ops.reshape(ops.window(parent, self.starts, self.lengths, self.steps), self.sizes)

    def write(self, parent: Value, new: Value) -> Value:
        new = ops.reshape(new, self.lengths)
        return ops.update_slice(parent, new, self.starts, self.steps) if parent.shape else new


@dataclass(frozen=True)
class Strided:
    """A slice along one axis whose step is computed when the program runs."""

    axes: tuple[int]
    span: tuple[Size, Size, Size]  # The start, the length and the step.

    def _positions(self) -> Value:
        start, length, step = self.span
        return ops.arange(length) * step + start

    def read(self, parent: Value) -> Value:
        return ops.take(parent, self._positions(), axis=self.axes[0])

    def write(self, parent: Value, new: Value) -> Value:
        return ops.put(parent, self._positions(), new, axis=self.axes[0], accumulate=False)


@dataclass(frozen=True)
class Detach:
    """What `before` gives (by default the parent itself), cut off from its gradient.

    With `is_leaf` it is a new starting point for gradients, which in eager mode go to `leaf`.
    """

    before: Step | None = None
    is_leaf: bool = False
    leaf: Leaf | None = None

    def read(self, parent: Value) -> Value:
        value = parent if self.before is None else self.before.read(parent)
        if isinstance(value, EagerValue):
            return EagerValue(value.array, None if self.leaf is None else (self.leaf, 0))
        return ops.watch(value) if self.is_leaf else ops.detach(value)

    def write(self, parent: Value, new: Value) -> Value:
        return with_data(parent, new if self.before is None else self.before.write(parent, new))


@dataclass(frozen=True)
class Diagonal:
    """The step to a view of one diagonal of the last two axes."""

    corner: tuple[Size, Size]  # The row and the column at which it starts.

    @classmethod
    def at(cls, offset: Size) -> Diagonal:
        return cls((ops.larger(-offset, 0), ops.larger(offset, 0)))

    def read(self, parent: Value) -> Value:
        return ops.take(*diagonal_positions(parent, *self.corner), axis=parent.rank - 2)

    def write(self, parent: Value, new: Value) -> Value:
        return ops.reshape(
            ops.put(*diagonal_positions(parent, *self.corner), new, axis=parent.rank - 2, accumulate=False),
            parent.sizes,
        )
