"""Nested lists, tuples and dicts. This module is converted like the user's code, whose functions it calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """`func` of the matching leaves of structures that are nested alike, nested in the same way."""
    first = structure[0]
    if isinstance(first, dict):
        parts = {key: map_structure(func, *[each[key] for each in structure]) for key in sorted(first)}
        return {key: parts[key] for key in first}
    if not isinstance(first, (list, tuple)):
        return func(*structure)
    items = [map_structure(func, *branches) for branches in zip(*structure, strict=True)]
    return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)


def flatten(nest: Any) -> list[Any]:
    """The leaves, in order; those of a dict by sorted key."""
    leaves: list[Any] = []
    map_structure(leaves.append, nest)
    return leaves
