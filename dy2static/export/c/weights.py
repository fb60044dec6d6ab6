"""The data file, which model_open.c reads. It holds the arrays, and all text that came from the user.

Each part starts at a multiple of 64 bytes. First is the header: the magic, then as little-endian
64-bit words the fingerprint of the code, the file's size, and the sum of the words after the header.
Then come the arrays, and last the texts, in UTF-8, each ending in a zero byte.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from dy2static.ir.types import Array

from ...files import bytes_of

_MAGIC, _ALIGNMENT = b"D2S-C-01", 64


class Weights:
    def __init__(self, arrays: Sequence[Array], texts: Sequence[str]) -> None:
        self.arrays = arrays
        text = "".join(each.replace("\0", "?") + "\0" for each in texts).encode(errors="backslashreplace")
        self._parts = [*map(bytes_of, arrays), memoryview(text)]
        sizes = (len(part) + -len(part) % _ALIGNMENT for part in self._parts)
        *self.offsets, self.text_offset, self._size = itertools.accumulate(sizes, initial=_ALIGNMENT)
        self.checksum = sum(map(_word_sum, self._parts)) % 2**64

    def write(self, stream: BinaryIO, fingerprint: int) -> None:
        header = struct.pack("<8sQQQ", _MAGIC, fingerprint, self._size, self.checksum)
        for part in (memoryview(header), *self._parts):
            stream.write(part)
            stream.write(bytes(-len(part) % _ALIGNMENT))


def _word_sum(part: memoryview) -> int:
    whole = len(part) - len(part) % 8
    return int(np.frombuffer(part[:whole], "<u8").sum()) + int.from_bytes(part[whole:], "little")
