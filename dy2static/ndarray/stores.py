"""Writing the caller's arrays where they lie, and reading them again once they may have changed.

A box still holds the value that its writes give it. Gradients follow that value, and so do the reads in a loop of an
array that is not dense, which would be dear to load. Where nothing needs it, it is dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dy2static.executor.places import to_host
from dy2static.ir import ops
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Value, apply, grad_enabled, setting
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.lib.positions import fitted
from dy2static.ir.program import Block, Var
from dy2static.ir.types import BOOL, Array, DType

from ..core.box import Box
from ..core.eager.values import EagerValue, Lent
from ..runtime.guards import Slot
from ..runtime.objects.kinds import same_array
from ..runtime.trace import Trace, current
from . import changes, views
from .box import NDArray
from .changes import Change, Masked, Scattered, Whole, Window
from .operands import unsupported

_HIGHEST_RANK = 6  # Of an array that is not dense: its strides travel beside its sizes.


@dataclass
class Memory:
    """One array from outside."""

    slot: Slot
    param: Var
    stored: DType | None  # As the ops of ir/ops/memory.py have it.
    is_apart: bool = False  # It is on the host, beside tensors that may be on a GPU. Then it is never only viewed.
    is_written: bool = False
    is_loaded: bool = False
    holds_gradient: bool = False
    _latest: tuple[tuple[Block, int, Value], Value] | None = None

    def read(self, value: Value, may_be_changed: bool) -> Value:
        """What a box that holds `value` reads as. `may_be_changed`: by anything but a write through that box."""
        trace = current()
        is_cheap = self.stored is None or not trace.is_conditional
        if not (may_be_changed or (self.is_written and is_cheap and not value.requires_grad)):
            return value
        self.is_loaded, key = True, (trace.block, trace.store_count, value)
        if self._latest is None or self._latest[0] != key:
            with setting(grad_enabled, True):
                loaded = self._load()
                self._latest = key, ops.replace_data(value, loaded) if value.requires_grad else loaded
        return self._latest[1]

    def _load(self) -> Value:
        if self.stored is None:
            return ops.load(self.param)
        return ops.load_copy(self.param, stored=self.stored, dtype=self.param.dtype)

    def write(self, view: NDArray, change: Change, elements: Value) -> None:
        """The store for a change to a view of the array, or to its box. That now holds `elements`."""
        storage = view._storage()
        while view is not storage:
            assert isinstance(view._parent, NDArray)
            view, change = view._parent, _in_parent(view, change, elements)
        if isinstance(change, Masked) and self.stored is None:
            apply(ops.store_where, self.param, change.update, change.mask)
        elif isinstance(change, (Whole, Window)):
            rank, update = self.param.rank, change.update
            starts, steps = ([0] * rank, (1,) * rank) if isinstance(change, Whole) else change[1:]
            pattern, unknown = ops.split_sizes(starts)
            update = ops.reshape(update, []) if all(size == 1 for size in update.shape) else update
            apply(ops.store, self.param, update, *unknown, starts=pattern, steps=steps, stored=self.stored)
        else:
            update, coordinates, accumulates = changes.scattered(change)
            positions = fitted(changes.raveled(coordinates, self.param.sizes), update.sizes)
            if accumulates is None or (accumulates and self.stored is not None):
                flat = ops.reshape(elements, [ops.size_product(elements.sizes)])
                update, accumulates = ops.take(flat, positions, axis=0), False
            apply(ops.store_at, self.param, update, positions, accumulate=accumulates, stored=self.stored)
        self.is_written, self.holds_gradient = True, self.holds_gradient or elements.requires_grad

    def lend(self, trace: Trace) -> None:
        """The program takes the array itself, and starts by loading it."""
        if self.stored is not None and self.param.rank > _HIGHEST_RANK:
            raise unsupported(f"Sharing an array of more than {_HIGHEST_RANK} dimensions that is not dense")
        root, guards, param = trace.root, trace.guards, self.param
        kind = Lent if self.is_apart else EagerValue
        guards.inputs[root.params.index(param)] = f"{guards.constant(kind)}({self.slot.name})"
        with Builder(start := Block()).active() as builder, setting(grad_enabled, True):
            apply(ops.lend, param, stored=self.stored)
            loaded = self._load()
            renames = {param: builder.as_var(ops.replace_data(param, loaded) if param.requires_grad else loaded)}
        own = [each for each in root.walk_executed() if each.op.stores or each.op in (ops.load, ops.load_copy)]
        own = [each for each in own if each.inputs[0] is param]
        root.rename(renames)
        for operation in own:
            operation.inputs[0] = param
        root.ops[:0] = start.ops


def stored_dtype(array: Array, is_plain: bool) -> DType | None:
    """A dense array of bools would be searched for bytes other than 0 and 1, and a scalar is passed by value."""
    return None if is_plain and array.dtype != BOOL and array.ndim else array.dtype


def _part_of(elements: Value, view: Box) -> Value:
    """What the view shows of its storage's new elements, which a read would not find in memory yet."""
    return elements if view is view._storage() else view._step.read(_part_of(elements, view._parent))


def _in_parent(view: NDArray, change: Change, elements: Value) -> Change:
    step, parent = view._step, view._parent
    assert isinstance(parent, NDArray)
    if isinstance(step, views.Lens) and isinstance(change, Whole):
        return Window(step.arranged(change.update), step.starts, step.steps)
    if isinstance(step, views.Reshape) and isinstance(change, Whole):
        return Whole(ops.reshape(change.update, parent._sizes))
    if isinstance(step, views.RealPart):  # Whole numbers are stored, with their other part as it is.
        if isinstance(change, Whole):
            return Whole(_part_of(elements, parent))
        _, coordinates, _ = scattered = changes.scattered(change)
        flat = ops.reshape(_part_of(elements, parent), [ops.size_product(parent._sizes)])
        positions = fitted(changes.raveled(coordinates, parent._sizes), scattered.update.sizes)
        return Scattered(ops.take(flat, positions, axis=0), coordinates)
    assert isinstance(step, (views.Lens, views.Reshape, views.Strided, views.Diagonal))
    update, coordinates, accumulates = changes.scattered(change)
    return Scattered(update, step.located(coordinates, parent._sizes), accumulates)


def _lost_gradient(problem: str, at: Span | None = None) -> ConversionError:
    return ConversionError(
        f"An array from outside holds values that are being differentiated, and {problem}.",
        why="The gradient could not follow that.",
        fix="Work on a copy of it.",
        at=at,
    )


def refuse_lost_gradient(value: Value, problem: str) -> None:
    if value.requires_grad:
        raise _lost_gradient(problem)


def watching(positions: Sequence[int]) -> Callable[[Sequence[Any]], Callable[[], None]]:
    """See `Front.call_out`. The arrays are at these positions among the call's objects."""
    at = current().here()

    def before(objects: Sequence[Any]) -> Callable[[], None]:
        copies = [(objects[i], to_host(objects[i]).copy()) for i in positions]

        def after() -> None:
            if not all(same_array(to_host(array), copy) for array, copy in copies):
                raise _lost_gradient("a host call has changed it", at)

        return after

    return before
