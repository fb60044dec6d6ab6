"""Short text for people, from names and locations that may hold anything."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable

from .errors import Span


def printable(text: str) -> str:
    """Names and messages may come from a file, and must not steer the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def tally(names: Iterable[str]) -> str:
    """As in "add x2, tanh"."""
    return ", ".join(name + f" x{count}" * (count > 1) for name, count in collections.Counter(names).items())


def place(at: Span | None) -> str:
    return f"{os.path.basename(at.file)}:{at.line}" if at else ""
