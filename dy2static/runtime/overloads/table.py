"""The overloads, by the function that each stands for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

TABLE: dict[int, Callable[..., Any]] = {}  # By the identity of the function that each stands for.


def overload(*originals: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function for the originals. One that stands for several is told which, as its first argument."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for original in originals:
            TABLE[id(original)] = function if len(originals) == 1 else functools.partial(function, original)
        return function

    return register
