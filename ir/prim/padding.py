"""Borders of a constant, of widths that may be unknown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from .. import ops
from ..dispatch import Size, Value
from ..ops.layout import with_symbol

# How much goes before and after an axis.
Margin: TypeAlias = tuple[Size, Size]


def is_zero(size: Size) -> bool:
    return isinstance(size, int) and size == 0


def padded(x: Value, margins: Sequence[Margin], fill: float | Value = 0) -> Value:
    """`x` with a border round its last axes. No width is negative."""
    if all(is_zero(width) for margin in margins for width in margin):
        return x
    margins = [*[(0, 0)] * (x.rank - len(margins)), *margins]
    sizes = [
        size if is_zero(before) and is_zero(after) else with_symbol(size + (before + after))
        for size, (before, after) in zip(x.sizes, margins, strict=True)
    ]
    border = ops.broadcast_to(fill, sizes) if isinstance(fill, Value) else ops.full(sizes, fill, x.dtype)
    return ops.update_slice(border, x, [before for before, _ in margins])
