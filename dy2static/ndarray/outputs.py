"""Real arrays from a program's outputs. Their new owner may write to them, so none shares memory by accident."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static.executor.places import settled, to_host
from dy2static.ir import ops
from dy2static.ir.types import Array, DType

from ..core import memory
from ..core.eager.placement import owner_of_memory
from ..core.eager.values import EagerValue
from ..core.front import IN_USE, Outputs, Recipe, spelled
from ..runtime.trace import current
from .box import NDArray, Scalar
from .methods import Flat
from .operands import unsupported
from .state import arrays


def _exclusive(array: Array, dtype: DType, memo: dict[int, Any]) -> Array:
    taken = memo.get(IN_USE)
    if (
        taken is None
        or array.dtype != dtype
        or not array.flags.c_contiguous
        or not getattr(array.flags, "writeable", False)
    ):
        return array.astype(dtype, order="C")
    if (owner := owner_of_memory(array)) in taken:
        return array.copy()
    taken.add(owner)
    return array


def elements(builder: Outputs, box: NDArray) -> Recipe:
    """A new array, with the order of axes in memory that NumPy would have given it."""
    value, dtype = builder.detached(box._read()), box.dtype
    if isinstance(box, Scalar):
        position = builder.output(value)

        def scalar(outputs: Sequence[EagerValue], *_: object) -> Array:
            return to_host(outputs[position].array).astype(dtype)[()]

        return builder.leaving(
            spelled(scalar, "output", position, dtype.type) if value.dtype == dtype else scalar, position
        )
    is_outside = current().is_outside(box)
    order = (not is_outside and memory.order_of(box._dims, box._strides)) or tuple(range(box.ndim))
    position, back = builder.output(ops.transpose(value, order)), tuple(np.argsort(order).tolist())
    must_own = builder.is_for_host and builder.finds_by_lineage
    fetch = sys.modules["cupy"].asarray if arrays().library == "cupy" else to_host

    def make(outputs: Sequence[EagerValue], objects: Sequence[Any], memo: dict[int, Any]) -> Array:
        array = _exclusive(fetch(settled(outputs[position].array)), dtype, memo)
        if back == order == tuple(sorted(order)):
            return array
        # Views keep only the owner of the memory alive, and that is what shows whether Python has kept an array.
        return array.transpose(back).copy("K") if must_own else array.transpose(back)

    is_plain = value.dtype == dtype and order == tuple(sorted(order))
    return builder.leaving(spelled(make, "output", position, np.ndarray) if is_plain else make, position, order)


def recipe(builder: Outputs, box: NDArray) -> Recipe:
    """A view is taken again of the real array, so that it shares memory with whatever else does."""
    if isinstance(box, Flat):
        raise unsupported("Returning or printing `ndarray.flat`")
    if id(box) in current().guards.slots and not builder.snapshot:
        index = current().expose(box)
        return spelled(lambda outputs, objects, memo: objects[index], "object", index)
    if box._root is None or builder.snapshot:
        return elements(builder, box)
    base, views = builder.chain_of_views(box)
    steps, viewer = [builder.step(view._step) for view in views], ArrayViewer.of(box)
    return lambda *given: viewer.view(base(*given), [step(*given) for step in steps])


class ArrayViewer(NamedTuple):
    dtype: DType
    order: tuple[int, ...] | None  # Of its axes in memory.
    is_read_only: bool

    @classmethod
    def of(cls, box: NDArray) -> ArrayViewer:
        order = memory.order_of(box._value.shape, box._strides) if box._root is None else None
        return cls(box.dtype, order, box._is_read_only)

    def view(self, root: Array, steps: Sequence[Any]) -> Array:
        for step in steps:
            root = step.taken(root)
        if self.is_read_only and isinstance(root, np.ndarray):
            root.flags.writeable = False
        return root

    def blank(self, shape: Sequence[int], beside: Array) -> Array:
        order = self.order or tuple(range(len(shape)))
        made = np.zeros_like(beside, self.dtype, "C", shape=tuple(shape[axis] for axis in order))
        return made.transpose(np.argsort(order).tolist())

    def fill(self, view: Array, elements: Array) -> None:
        if isinstance(view, np.ndarray):
            view = view.view()
            view.flags.writeable = True
        view[...] = elements
