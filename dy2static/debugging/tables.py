"""Plain-text tables and quantities."""

from __future__ import annotations

import linecache
import operator
from collections.abc import Sequence

from dy2static.ir.errors import Span
from dy2static.ir.labels import printable

_WIDEST_CELL = 64


def table(
    title: str, heading: str, rows: Sequence[Sequence[object]], most: int | None = None, field: str = ""
) -> list[str]:
    """`heading` has the columns' names between `|`; one that starts with `>` is aligned right. No rows, no table."""
    if not rows:
        return []
    columns = heading.split("|")
    cells = [[name.lstrip(">") for name in columns], *([_cell(each) for each in row] for row in rows[:most])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.rjust if name.startswith(">") else str.ljust for name in columns]
    lines = ["  ".join(["", *map(operator.call, aligners, row, widths)]).rstrip() for row in cells]
    rest = [f"  ... and {len(rows) - most} more, in `.{field}`"] if most and len(rows) > most else []
    return ["", title, *lines, *rest]


def _cell(value: object) -> str:
    text = printable(" ".join(str(value).split()))
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 3]}..."


def source(at: Span | None) -> str:
    return linecache.getline(at.file, at.line).strip() if at else ""


def duration(seconds: float) -> str:
    scale, unit = next((each for each in ((1, "s"), (1e-3, "ms")) if seconds >= each[0]), (1e-6, "us"))
    return f"{seconds / scale:.{1 if unit == 'us' else 2}f} {unit}"


def size(count: int) -> str:
    units = (2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")
    return next((f"{count / scale:.1f} {unit}" for scale, unit in units if count >= scale), f"{count} B")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
