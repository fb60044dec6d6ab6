"""Structural patterns. This module is converted like the user's code, so a subject may hold traced values.

A pattern is a tuple: its kind, and then its parts. `found` gains the value of each name that it binds.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

Pattern: TypeAlias = tuple[Any, ...]

_ABSENT = object()
_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def matches(subject: Any, pattern: Pattern, found: dict[str, Any]) -> bool:
    kind, *parts = pattern
    if kind == "value":
        return bool(subject == parts[0])
    if kind == "singleton":
        return subject is parts[0]
    if kind == "or":
        return any(matches(subject, each, found) for each in parts)
    if kind == "as":
        if parts[1] is not None:
            found[parts[1]] = subject
        return parts[0] is None or matches(subject, parts[0], found)
    structures: dict[str, Callable[..., bool]] = {"sequence": _sequence, "mapping": _mapping, "class": _instance}
    return structures[kind](subject, found, *parts)


def _sequence(
    subject: Any, found: dict[str, Any], before: Sequence[Pattern], star: Pattern | None, after: Sequence[Pattern]
) -> bool:
    if not isinstance(subject, Sequence) or isinstance(subject, (str, bytes, bytearray)):
        return False
    spare = len(subject) - len(before) - len(after)
    if spare < 0 or (star is None and spare > 0):
        return False
    return (
        all(matches(subject[i], each, found) for i, each in enumerate(before))
        and (star is None or matches(list(subject)[len(before) : len(before) + spare], star, found))
        and all(matches(subject[i - len(after)], each, found) for i, each in enumerate(after))
    )


def _mapping(
    subject: Any, found: dict[str, Any], keys: Sequence[Hashable], patterns: Sequence[Pattern], rest: str | None
) -> bool:
    if not isinstance(subject, Mapping) or not all(key in subject for key in keys):
        return False
    if rest is not None:
        found[rest] = {key: value for key, value in subject.items() if key not in keys}
    return all(matches(subject[key], each, found) for key, each in zip(keys, patterns, strict=True))


def _instance(
    subject: Any,
    found: dict[str, Any],
    kind: type,
    positional: tuple[Pattern, ...],
    names: Sequence[str],
    named: tuple[Pattern, ...],
) -> bool:
    if not isinstance(subject, kind):
        return False
    fields = getattr(kind, "__match_args__", None)
    if fields is None and issubclass(kind, _MATCH_THEMSELVES):
        values = [subject]
    else:
        values = [getattr(subject, name, _ABSENT) for name in (fields or ())[: len(positional)]]
    if len(positional) > len(values):
        raise TypeError(f"{kind.__name__}() accepts {len(values)} positional sub-patterns ({len(positional)} given)")
    values = values[: len(positional)] + [getattr(subject, name, _ABSENT) for name in names]
    pairs = zip(values, positional + named, strict=True)
    return all(value is not _ABSENT and matches(value, each, found) for value, each in pairs)
