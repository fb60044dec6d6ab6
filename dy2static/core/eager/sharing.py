"""Values on memory that another library can write to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType

import numpy as np

from dy2static.executor import places
from dy2static.executor.cuda import device
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, default_handler, handler, setting
from dy2static.ir.errors import user_error
from dy2static.ir.types import BOOL, Array

from ..views import Diagonal, Step
from .placement import apart_from, may_overlap
from .tape import Origin
from .values import EagerValue


class Revision(EagerValue):
    """A value that was computed from the elements `before`. Where it equals them, a write spares shared memory."""

    __slots__ = ("before",)

    def __init__(self, value: Value, before: EagerValue) -> None:
        assert isinstance(value, EagerValue)
        super().__init__(value.array, value.origin)
        self.before = before.array


class Borrowed(EagerValue):
    """Only the box that shares the memory, or a view of it, may hold one. Anything else holds what `kept` gives.

    `steps` lead from `memory` to the elements of a view that strides cannot describe.
    """

    __slots__ = ("memory", "steps")

    def __init__(self, memory: Array, origin: Origin | None = None, steps: tuple[Step, ...] = ()) -> None:
        self.memory, self.origin, self.steps = memory, origin, steps

    @property
    def elements(self) -> Array:
        array = self.memory
        for step in self.steps:
            array = _read(step, EagerValue(array)).array
        return array

    @property
    def array(self) -> Array:
        """A copy, so that code which knows nothing of sharing may keep it."""
        return self.elements.copy()

    @property
    def is_writeable(self) -> bool:
        return bool(getattr(self.memory.flags, "writeable", True))

    def kept(self) -> EagerValue:
        return EagerValue(self.array, self.origin)

    def through(self, step: Step) -> Borrowed:
        """The value of a view."""
        seen = _read(step, EagerValue(self.elements, self.origin))
        if not self.steps and (seen.array is self.memory or may_overlap(seen.array, self.memory)):
            return Borrowed(seen.array, seen.origin)
        if not self.steps and isinstance(step, Diagonal):
            return Borrowed(_diagonal(self.memory, step), seen.origin)
        return Borrowed(self.memory, seen.origin, (*self.steps, step))

    def store(self, value: EagerValue) -> None:
        if not self.is_writeable:
            raise user_error(ValueError, "this tensor shares memory that is read-only")
        place, before = places.place_of(self.memory), value.before if isinstance(value, Revision) else None
        new = places.moved(np.asarray(value.array) if isinstance(value.array, np.generic) else value.array, place)
        places.settled(new)
        with _library(place) as xp:
            if before is None and not self.steps:
                self.memory[...] = new
                return
            bits = f"u{new.dtype.itemsize}"
            named = (
                xp.full(new.shape, True, BOOL) if before is None else xp.not_equal(new.view(bits), before.view(bits))
            )
            if self.steps:
                new, named = (
                    _spread(each, EagerValue(xp.zeros(self.memory.shape, each.dtype)), self.steps).array
                    for each in (new, named)
                )
            xp.copyto(self.memory, new, where=named)


@contextlib.contextmanager
def _library(place: places.Place) -> Iterator[ModuleType]:
    if place.gpu is None:
        yield np
    else:
        with (gpu := device.open_gpu(place.gpu)).active():
            yield gpu.cupy


def _read(step: Step, parent: EagerValue) -> EagerValue:
    with setting(handler, default_handler):  # A guard reads a view while its function is traced.
        seen = step.read(parent)
        seen = ops.identity(seen) if seen is parent and seen.requires_grad else seen
    assert isinstance(seen, EagerValue)
    return seen


def _spread(array: Array, parent: EagerValue, steps: Sequence[Step]) -> EagerValue:
    """`parent`, with `array` where the steps lead."""
    inner = _spread(array, _read(steps[0], parent), steps[1:]) if steps[1:] else EagerValue(array)
    whole = steps[0].write(parent, inner)
    assert isinstance(whole, EagerValue)
    return whole


def _diagonal(memory: Array, step: Diagonal) -> Array:
    view = memory[..., step.corner[0] :, step.corner[1] :].diagonal(0, -2, -1)
    if isinstance(view, np.ndarray):
        view.flags.writeable = memory.flags.writeable
    return view


def kept(value: Value) -> Value:
    """`value` as it is now, whatever is written later."""
    return value.kept() if type(value) is Borrowed else value


def run_on_borrowed(
    run: Callable[[list[EagerValue]], Sequence[Value]], inputs: Sequence[EagerValue], may_save: bool
) -> list[EagerValue]:
    """`run(inputs)`, so that neither its results nor what it saves for backward lie in borrowed memory."""
    plain, borrowed = list(inputs), []
    for position, value in enumerate(inputs):
        if type(value) is Borrowed:
            plain[position] = value.kept() if may_save else EagerValue(value.elements, value.origin)
            borrowed += [] if may_save else [value]
    results = [each for each in run(plain) if isinstance(each, EagerValue)]
    arrays = apart_from([each.array for each in results], borrowed)
    return [
        each if each.array is new else EagerValue(new, each.origin) for each, new in zip(results, arrays, strict=True)
    ]
