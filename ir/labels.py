"""Short text for people, from names and locations that may hold anything."""

from __future__ import annotations

import os

from .errors import Location


def printable(text: str) -> str:
    """Names and messages may come from a file, and must not steer the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def place(at: Location | None) -> str:
    return f"{os.path.basename(at.file)}:{at.line}" if at else ""
