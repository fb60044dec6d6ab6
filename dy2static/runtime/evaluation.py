"""What every layer of the runtime asks of the current trace."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ..core.box import Box
from ..core.number import Number
from .objects import prelude as _prelude
from .objects.purity import untraceable
from .objects.values import Poison
from .trace import current

P = ParamSpec("P")
T = TypeVar("T")


def call(callee: object) -> Callable[..., Any]:
    """What to call in place of `callee`."""
    return current().call(callee)


def special_method(value: object, name: str) -> Callable[..., Any] | None:
    return current().special_method(value, name)


def prelude(name: str) -> Callable[..., Any]:
    return call(getattr(_prelude, name))


def usable(value: T) -> T:
    """Refuse a value that could not be merged, or that has gone stale."""
    if isinstance(value, Poison):
        raise value.refusal()
    current().aliases.check(value)
    return value


def new(container: T) -> T:
    """An object that the traced code has just made."""
    current().journal.note_birth(container)
    return container


def noting_birth(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call code that the runtime cannot see into. A result that nothing else refers to must be new."""
    result, unshared = function(*args, **kwargs), list[None]()
    if not isinstance(result, (Box, Number, int, float, str)) and sys.getrefcount(result) <= sys.getrefcount(unshared):
        current().journal.note_birth(result)
    return result


def require_private(value: Any) -> None:
    """Changing an object that the journal cannot restore is safe only if no other path or call can see it."""
    base = value.base if isinstance(value, np.ndarray) and value.base is not None else value
    if not current().journal.is_new(base):
        raise untraceable(
            f"Changing this {type(value).__name__} in place", "Build a new one, or use a tensor or a list."
        )
