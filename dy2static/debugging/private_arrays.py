"""Copies of arrays that overlap one another as the originals do."""

from __future__ import annotations

import bisect
from collections.abc import Iterable

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dy2static.ir.types import Array

_ALIGNMENT = 64


class PrivateArrays:
    """Each stretch of memory that `arrays` cover gets one buffer. Its pages cost nothing until they are written."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        spans: list[list[int]] = []
        for start, end in sorted(byte_bounds(array) for array in arrays if _is_plain_memory(array)):
            if spans and start < spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], end)
            else:
                spans.append([start, end])
        self._spans, self._buffers = spans, dict[int, Array]()

    def copy(self, array: Array) -> Array:
        if not _is_plain_memory(array):
            return array.copy()
        start, end = byte_bounds(array)
        position = bisect.bisect_right(self._spans, start, key=lambda span: span[0]) - 1
        if position < 0 or end > self._spans[position][1]:  # Another thread has only just made it.
            return array.copy("K")
        first, last = self._spans[position]
        if position not in self._buffers:
            self._buffers[position] = np.empty(last - first + _ALIGNMENT, np.uint8)
        buffer = self._buffers[position]
        offset = (first - buffer.ctypes.data) % _ALIGNMENT + array.ctypes.data - first
        twin = np.ndarray.__new__(type(array), array.shape, array.dtype, buffer, offset, array.strides)
        np.copyto(np.asarray(twin), np.asarray(array))
        twin.flags.writeable = array.flags.writeable
        return twin


def _is_plain_memory(array: Array) -> bool:
    return isinstance(array, np.ndarray) and array.size > 0 and not array.dtype.hasobject
