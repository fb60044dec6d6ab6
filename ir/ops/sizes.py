"""Sizes that may be unknown: passing them to ops, and computing with them.

An op takes a tuple of sizes as an attribute with `None` for each unknown one, plus one int64 scalar
operand per `None`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from .. import dims
from ..dims import Dim
from ..dispatch import OPS, Size, Value
from ..types import INDEX, INT64, Array, TensorType

Pattern: TypeAlias = tuple[int | None, ...]


def split_sizes(sizes: Iterable[Size]) -> tuple[Pattern, list[Value]]:
    sizes = list(sizes)
    return tuple(None if isinstance(s, Value) else s for s in sizes), [s for s in sizes if isinstance(s, Value)]


def fill_dims(pattern: Pattern, operands: Iterator[TensorType]) -> tuple[Dim, ...]:
    def unknown() -> Dim:
        operand = next(operands, None)
        if operand != INDEX:
            raise TypeError(f"each unknown size needs an int64 scalar, not {operand}")
        return dims.fresh() if operand is None or operand.value is None else operand.value

    return tuple(unknown() if entry is None else entry for entry in pattern)


def fill_shape(pattern: Pattern, operands: Iterable[TensorType]) -> tuple[Dim, ...]:
    shape = fill_dims(pattern, iter(operands))
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise ValueError(f"a shape cannot have a negative size, but got {list(shape)}")
    return shape


def fill_numbers(pattern: Pattern, operands: Iterable[Array]) -> tuple[int, ...]:
    remaining = iter(operands)
    return tuple(int(next(remaining)) if entry is None else entry for entry in pattern)


def fill_sizes(pattern: Pattern, operands: Iterable[Value]) -> tuple[Size, ...]:
    remaining = iter(operands)
    return tuple(next(remaining) if entry is None else entry for entry in pattern)


def as_index(size: Size) -> Value:
    return size if isinstance(size, Value) else OPS["fill_constant"](shape=(), value=size, dtype=INT64)


def known_dim(size: Size) -> Dim | None:
    return size.tensor_type.value if isinstance(size, Value) else size


def size_product(sizes: Sequence[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = size if isinstance(total, int) and total == 1 else total * size
    return total


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else OPS["maximum"](as_index(a), as_index(b))


def smaller(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else OPS["minimum"](as_index(a), as_index(b))
