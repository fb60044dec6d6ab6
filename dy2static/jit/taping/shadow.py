"""The place on the tape of real floats and arrays.

A float never changes, so it is known by its identity. An array's gradient is kept in a buffer that mirrors the array's
own, where views and writes in place then need no bookkeeping: reading adds to the mirror, and writing empties it.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from dy2static.executor.places import to_host
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import BFLOAT16, Array, dtype_kind

from ...core.box import eager_value
from ...core.eager.cuts import Barrier
from ...core.eager.placement import overlaps_itself
from ...core.eager.tape import Node, Origin, backpropagate
from ...core.eager.values import EagerValue, Unplaced
from ...runtime.objects.kinds import same_array
from ...tensor.box import Tensor

INEXACT = (float, complex, np.inexact, BFLOAT16.type)
_TOKEN = EagerValue(np.array(0.0))

active: ContextVar[Shadow] = ContextVar("shadow")


def operands_of(iterator: np.nditer) -> Sequence[Array]:
    try:
        return iterator.operands
    except ValueError:  # It is closed.
        return ()


def root_of(array: Array) -> Array:
    """The outermost array over the same memory."""
    holder, seen = array, list[object]()  # Cython's arrays are their own bases.
    while (holder := holder.obj if isinstance(holder, memoryview) else getattr(holder, "base", None)) is not None:
        if any(holder is each for each in seen):
            break
        seen.append(holder)
        if isinstance(holder, np.nditer):
            holder = next((each for each in operands_of(holder) if np.may_share_memory(each, array)), holder)
        array = holder if isinstance(holder, np.ndarray) else array
    return array


def float_parts(value: object) -> list[Array]:
    """An array of floats itself, or those fields of a structured one."""
    if not isinstance(value, (np.ndarray, np.void)):
        return []
    if value.dtype.names:
        return [part for name in value.dtype.names for part in float_parts(np.asarray(value)[name])]
    return [value] if dtype_kind(value.dtype) in "fc" else []


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


class _Mirror:
    def __init__(self, root: Array) -> None:
        self.begin, self.end = np.lib.array_utils.byte_bounds(root)
        self.buffer: Array | None = None  # Until a gradient arrives.


class _Window:
    """Where an array's elements lie in a mirror. It does not keep the array alive."""

    def __init__(self, mirror: _Mirror, array: Array) -> None:
        self.mirror, self.offset = mirror, _address(array) - mirror.begin if array.size else 0
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides

    def gradient(self) -> Array:
        mirror = self.mirror
        if mirror.buffer is None:
            mirror.buffer = np.zeros(mirror.end - mirror.begin, np.uint8)
        return np.ndarray(self.shape, self.dtype, mirror.buffer, self.offset, self.strides)


class _Read(Node):
    __slots__ = ("window",)

    def __init__(self, anchor: Origin, window: _Window) -> None:
        super().__init__([anchor])
        self.window = window

    def backward(self, grads: dict[int, Any], retain: bool) -> Sequence[None]:
        total, grad = self.window.gradient(), to_host(grads[0].array)
        with np.errstate(all="ignore"):
            if overlaps_itself(total):
                np.add.at(total, np.ix_(*map(range, total.shape)), grad)
            else:
                total += grad
        return [None]


class _Write(Node):
    """It runs whether or not a gradient has reached it, and hands on what the mirror has gathered since."""

    __slots__ = ("window",)

    def __init__(self, anchor: Origin, window: _Window, origin: Origin | None) -> None:
        super().__init__([anchor, origin])
        self.window = window

    def backward(self, grads: dict[int, Any], retain: bool) -> Sequence[Value | None]:
        if self.window.mirror.buffer is None:
            return [None, None]
        total = self.window.gradient()
        grad, total[...] = total.copy(), 0
        return [None, Unplaced(grad)]


class Shadow:
    def __init__(self) -> None:
        self.anchor: Origin = (Node(()), 0)  # Every node of ours leads to it, so that the walk back skips none.
        self.has_escaped = False  # Whether tracked numbers have been written out, from where they may be read back.
        self.spoiled: ConversionError | None = None
        self.caches: set[object] = set()  # The cached functions that this call has defined.
        self._mirrors: dict[int, tuple[weakref.ref[Any], _Mirror]] = {}
        self._origins: dict[int, tuple[object, Origin]] = {}  # Of floats, and of objects that foreign calls have made.
        self._writes: list[_Write] = []
        self._copies: dict[tuple[object, ...], Array] = {}

    def tracks(self, value: object) -> bool:
        if id(value) in self._origins:
            return True
        if isinstance(value, np.flatiter):
            return self.tracks(value.base)
        if isinstance(value, (np.ndarray, np.void)):
            return (dtype_kind(value.dtype) in "fc" or bool(float_parts(value))) and self._mirror(value) is not None
        return isinstance(value, Tensor) and eager_value(value).origin is not None

    def _mirror(self, array: Array) -> _Mirror | None:
        found = self._mirrors.get(id(root := root_of(array)))
        return found[1] if found and found[0]() is root else None

    def origin_of(self, value: Any) -> Origin | None:
        """Of its elements as they are now."""
        if isinstance(value, Tensor):
            origin: Origin | None = eager_value(value).origin
            return origin
        if isinstance(value, np.ndarray) and (mirror := self._mirror(value)):
            return _Read(self.anchor, _Window(mirror, value)), 0
        return self._origins.get(id(value), (None, None))[1]

    def assign(self, value: Any, origin: Origin | None) -> None:
        """A float that nothing else holds yet, or the elements of an array, have just come from there."""
        if origin is not None and isinstance(origin[0], Barrier):  # Gradients of several shapes may reach one.
            origin = origin[0], len(self._writes) + len(self._origins)
        if not isinstance(value, np.ndarray):
            if origin is not None:
                self._origins[id(value)] = value, origin
            return
        if value.dtype.names:
            for part in float_parts(value):
                self.assign(part, origin)
            return
        if (mirror := self._mirror(value)) is None:
            if origin is None:
                return
            mirror = _Mirror(root := root_of(value))
            self._mirrors[id(root)] = weakref.ref(root), mirror
        self._writes.append(_Write(self.anchor, _Window(mirror, value), origin))

    def element(self, vector: Array, position: int) -> Any:
        value = vector[position]
        self.assign(value, self.origin_of(vector[position, ...]))
        return value

    def barrier(self, error: ConversionError) -> Origin:
        return Barrier([self.anchor], error), 0

    def copy_of(self, array: Array) -> Array:
        """For backward, since Python may write to the array. One that has not changed is copied only once."""
        if not array.ndim:
            return array.copy()
        key = _address(array), array.shape, array.strides
        if key not in self._copies or not same_array(array, self._copies[key]):
            self._copies[key] = array.copy()
        return self._copies[key]

    def written(self) -> list[Origin]:
        return [(write, 0) for write in self._writes]

    def gradients(
        self, seeds: Sequence[tuple[Origin, Value]], sources: Sequence[Origin], retain: bool
    ) -> list[Value | None]:
        if self.spoiled:
            raise self.spoiled
        if not seeds:
            return [None] * len(sources)
        for write in self._writes:  # An earlier walk may have left gradients there.
            write.window.mirror.buffer = None
        every = [*seeds, *((write, _TOKEN) for write in self.written())]
        totals = backpropagate(every, [self.anchor, *sources], retain=retain, create_graph=False)
        return [totals.get(node, {}).get(index) for node, index in sources]
