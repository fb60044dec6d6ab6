"""Objects of the library's that a program makes and uses later, such as a factorisation or a spline.

A program holds only arrays. So the object rides on a *handle*, an array that keeps it alive for as long as the
program does. Each use is also given what the object was made from, and makes it again if the handle is a copy.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from dy2static.ir.dispatch import Value
from dy2static.ir.lib.library import library_call
from dy2static.ir.types import INT64, Array

from ...core.stand_ins import StandIn
from ...runtime.python import scipy_objects
from ...runtime.trace import current
from ..box import NDArray
from ..operands import unsupported
from .arguments import Arguments, Filler, NoExample, Packed
from .calling import Errors

T = TypeVar("T")

_HANDLE_SIZE = 4200  # Compiled code copies a smaller array, and would let go of the object.
_serial_numbers = itertools.count()


class _Handle(np.ndarray):
    held: object


_handles: weakref.WeakValueDictionary[int, _Handle] = weakref.WeakValueDictionary()


class Held(StandIn, Packed):
    """`make(*arguments)`. A subclass lists the `methods` that it has."""

    methods: Sequence[str] = ()
    _shared: Sequence[tuple[NDArray, Value]] = ()  # Each with the elements that it had.

    def __init__(self, name: str, make: Callable[..., Any], arguments: Arguments, raises: Errors) -> None:
        self.name, self.make, self.arguments = name, make, arguments
        self.shape = tuple(dim for leaf in arguments.leaves for dim in leaf.shape)
        if arguments.operands:
            (handle,) = library_call(name, self._handle, arguments.operands, [([_HANDLE_SIZE], INT64)], None, raises)
            self.operands = [handle, *arguments.operands]
        else:
            self._constant = self._made(())

    def note_sharing(self, sources: object) -> None:
        """The object may keep some of these arrays, which it was made from, rather than copies."""
        given = Arguments([sources])
        with contextlib.suppress(NoExample):
            model, examples = given.probe(
                lambda each: self.make(**each) if isinstance(each, dict) else self.make(*each)
            )
            kept = list(_arrays_in(model, 3))
            pairs = [pair for leaf, example in examples for pair in leaf.boxes_in(example)]
            self._shared = [
                (box, box._read()) for box, real in pairs if any(np.may_share_memory(real, x) for x in kept)
            ]

    def require_unchanged(self) -> None:
        if any(box._read() is not value for box, value in self._shared):
            raise unsupported(f"A write to an array that the result of `{self.name}` still uses")

    def _made(self, given: Sequence[Array]) -> Any:
        return self.arguments.call(self.make, [array.copy() for array in given])  # It may keep them.

    def _handle(self, *given: Array) -> Array:
        handle = _Handle(_HANDLE_SIZE, INT64)
        handle.held, handle[0] = self._made(given), next(_serial_numbers)
        _handles[int(handle[0])] = handle
        return handle

    def real(self, given: Sequence[Array]) -> Any:
        if not given:
            return self._constant
        handle = _handles.get(int(given[0][0]))
        return self._made(given[1:]) if handle is None else handle.held

    def example(self, size: int, filler: Filler) -> Any:
        return self.arguments.probe(self.make)[0] if self.operands else self._constant

    def attribute(self, name: str) -> Any:
        """What converted code gets for it."""
        self.require_unchanged()
        if name not in self.methods:
            raise unsupported(f"`{name}` of what `{self.name}` returns")
        return getattr(self, name)


def _arrays_in(instance: object, depth: int) -> Iterator[Array]:
    if isinstance(instance, np.ndarray):
        yield instance
    elif depth:
        for part in instance if isinstance(instance, tuple) else getattr(instance, "__dict__", {}).values():
            yield from _arrays_in(part, depth - 1)


def snapshot(instance: T) -> Callable[[], T]:
    """For one of SciPy's objects that is made of constants, or outside the function. Its state is guarded."""
    scipy_objects.guard_state(current(), [instance])
    kept = copy.deepcopy(instance)
    return lambda: kept
