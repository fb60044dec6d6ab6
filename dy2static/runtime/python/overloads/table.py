"""The overloads, by the function that each stands for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

TABLE: dict[int, Callable[..., Any]] = {}  # By the identity of the function that each stands for.
COERCIONS: dict[int, Callable[[Any], Any]] = {}  # What spares an overload a branch on each of its arguments.


def overload(*originals: Any, coercion: Callable[[Any], Any] | None = None) -> Callable[[F], F]:
    """Register a function for the originals. One that stands for several is told which, as its first argument."""

    def register(function: F) -> F:
        for original in originals:
            TABLE[id(original)] = function if len(originals) == 1 else functools.partial(function, original)
            if coercion is not None:
                COERCIONS[id(original)] = coercion
        return function

    return register
