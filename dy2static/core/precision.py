"""The state that `amp.auto_cast` sets. `tensor/casting.py` acts on it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from dy2static.ir.types import DType

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Precision:
    """Which dtype each function computes in. Equal settings share one of these, so a guard tests its identity."""

    description: str
    dtype: DType
    white: frozenset[str]  # The functions that compute in `dtype`.
    black: frozenset[str]  # Those that compute in float32.
    otherwise: DType | None  # For the rest. None leaves operands that agree alone, and widens those that do not.

    def __str__(self) -> str:
        return self.description


precision: ContextVar[Precision | None] = ContextVar("precision", default=None)


class PrecisionMode:
    """A context manager and a decorator."""

    def __init__(self, mode: Precision | None) -> None:
        self.mode = mode
        self.outer: list[Precision | None] = []

    def __enter__(self) -> None:
        self.outer.append(precision.get())
        precision.set(self.mode)

    def __exit__(self, *exception: object) -> None:
        precision.set(self.outer.pop())

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        mode = self.mode

        @functools.wraps(function)
        def in_mode(*args: P.args, **kwargs: P.kwargs) -> T:
            with PrecisionMode(mode):
                return function(*args, **kwargs)

        return in_mode


def without_casting() -> PrecisionMode:
    """For arithmetic that is no part of the model, such as an update."""
    return PrecisionMode(None)
