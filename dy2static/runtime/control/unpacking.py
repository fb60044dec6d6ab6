"""Taking all the items of an iterable: into a container, after a star, or in an assignment."""

from __future__ import annotations

import itertools
from collections import deque
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value

from ...core.number import Condition, Number
from ...core.structures import SEQUENCES
from ..evaluation import call, usable
from ..objects.values import Choice, Row
from ..trace import current
from . import branches, loops, rows
from .conditions import not_
from .iteration import Cursor, drain, iterate


def collect(kind: str, iterable: Any) -> Any:
    """`list(iterable)`, `set(iterable)`, or `dict(iterable)` of pairs."""
    if isinstance(iterable, Choice):
        return branches.decide(collect, kind, iterable)
    made: Any = {"list": list, "set": set, "dict": dict}[kind]()
    current().journal.note_birth(made)
    if kind == "list" and type(iterable) in (*SEQUENCES, deque, Row):
        made += usable(rows.loaded(iterable))
        return made
    add = call(made.append if kind == "list" else made.add if kind == "set" else made.__setitem__)
    loops.for_each(iterable, (lambda pair: add(*drain(pair))) if kind == "dict" else add, (), branches.nothing, None)
    return made


def spread(value: Any) -> Any:
    """The items of `*value`."""
    return usable(value) if type(value) is tuple else list(drain(value))


def unpack(value: Any, pattern: Any) -> Any:
    """`value` as nested tuples, for an assignment whose targets are nested like `pattern`."""
    if isinstance(value, Choice):
        return branches.decide(unpack, value, pattern)
    items = iterate(value)
    if isinstance(items, Cursor) and items.remaining() is None and "*" not in pattern:
        parts = []
        expected = f"values to unpack (expected {len(pattern)})"
        for _ in pattern:
            ops.require(_as_flag(items.has_more()), ValueError, f"not enough {expected}")
            parts.append(items.take())
        ops.require(_as_flag(not_(items.has_more())), ValueError, f"too many {expected}")
        items.finish()
    else:
        parts = list(drain(items) if "*" in pattern else itertools.islice(drain(items), len(pattern) + 1))
    if len(parts) != len(pattern) or "*" in pattern:
        return tuple(parts)
    return tuple(unpack(part, inner) if inner else part for part, inner in zip(parts, pattern, strict=True))


def _as_flag(condition: Condition) -> Value | bool:
    return condition.value if isinstance(condition, Number) else condition


def unpack_flat(value: Any, pattern: Any) -> tuple[Any, ...]:
    """One value per name of a comprehension's target."""
    parts = list(unpack(value, pattern))
    if "*" in pattern and len(parts) >= len(pattern) - 1:
        first = pattern.index("*")
        end = first + len(parts) - len(pattern) + 1
        parts[first:end] = [collect("list", parts[first:end])]
    if len(parts) != len(pattern):
        raise ValueError(
            f"{'too many' if len(parts) > len(pattern) else 'not enough'} values to unpack (expected {len(pattern)})"
        )
    nested = (
        unpack_flat(part, inner) if isinstance(inner, tuple) else [part]
        for part, inner in zip(parts, pattern, strict=True)
    )
    return tuple(leaf for group in nested for leaf in group)
