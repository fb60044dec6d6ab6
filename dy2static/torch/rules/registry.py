"""The table of rules, and what they all need.

A rule has the op's parameters. It is given a `Value` for each tensor, or a box if it makes views or writes. A trial has
checked the arguments, unless some size is unknown. A rule may raise `Declined`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from dy2static.ir.errors import user_error

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]
    takes_boxes: bool


RULES: dict[Any, Rule] = {}


def rule(names: str, takes_boxes: bool = False) -> Callable[[F], F]:
    """`names` are overloads, such as `add.Tensor`. One without a dot is the default overload."""

    def register(function: F) -> F:
        for name in names.split():
            packet, _, overload = name.partition(".")
            RULES[getattr(getattr(torch.ops.aten, packet), overload or "default")] = Rule(function, takes_boxes)
        return function

    return register


def axis_of(dim: int, rank: int) -> int:
    """A tensor without dimensions takes 0 and -1."""
    count = max(rank, 1)
    if not -count <= dim < count:
        raise user_error(
            IndexError, f"Dimension out of range (expected to be in range of [{-count}, {count - 1}], but got {dim})"
        )
    return dim % count


def axes_of(dim: int | Sequence[int] | None, rank: int) -> list[int]:
    """Those of a reduction, in order. None, or an empty list, is all of them."""
    listed = [dim] if isinstance(dim, int) else dim or range(rank)
    return sorted(axis_of(each, rank) for each in listed) if rank else []
