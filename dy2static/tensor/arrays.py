"""Paddle's tensor arrays, which are lists. This module is converted like the user's code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .box import Tensor
from .typing import DTypeLike


def _tensor(x: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"a tensor array holds tensors, but got a {type(x).__name__}")
    return x


def create_array(dtype: DTypeLike, initialized_list: Sequence[Tensor] | None = None) -> list[Tensor]:
    """A new list of tensors. As in Paddle's eager mode, each keeps its own dtype."""
    return [] if initialized_list is None else [_tensor(each) for each in initialized_list]


def array_write(x: Tensor, i: Any, array: list[Tensor] | None = None) -> list[Tensor]:
    """Put `x` at the position `i`, which may be just past the end, and return the list; by default a new one."""
    items, position = [] if array is None else array, int(i)
    if position == len(items):
        items.append(_tensor(x))
    else:
        items[position] = _tensor(x)
    return items


def array_read(array: Sequence[Tensor], i: Any) -> Tensor:
    """The tensor at the position `i`."""
    return array[int(i)]


def array_length(array: Sequence[Tensor]) -> int:
    """How many tensors the list holds."""
    return len(array)
