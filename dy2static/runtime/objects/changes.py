"""Storing in a container only what a call has changed, since another thread may have changed the rest."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Iterable, MutableSequence
from typing import Any, TypeVar

import numpy as np

from .kinds import distinguished, same_constant
from .values import MISSING

K = TypeVar("K")
T = TypeVar("T")


def _same(a: object, b: object) -> bool:
    if type(a) is type(b) and isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return same_constant(a, b)


def store_changes(container: Any, new: Any, old: Any) -> None:
    """`new` and `old` are plain copies. No method of a subclass runs: the trace has followed those."""
    if isinstance(container, set):
        set.difference_update(container, old - new)
        set.update(container, new - old)
    elif isinstance(container, dict):
        _store_entries(container, new, old)
    else:
        _store_items(container, new, old)


def _store_entries(container: dict[K, T], new: dict[K, T], old: dict[K, T]) -> None:
    base: Any = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
    keys, in_place = list(new), 0
    for key in old:  # The keys that are still in their order stay. The rest have been put in again.
        if in_place < len(keys) and (key is keys[in_place] or key == keys[in_place]):
            in_place += 1
        elif base.__contains__(container, key):
            base.__delitem__(container, key)
    for position, (key, value) in enumerate(new.items()):
        if position >= in_place or not _same(old.get(key, MISSING), value):
            base.__setitem__(container, key, value)


def _store_items(container: MutableSequence[T], new: list[T], old: list[T]) -> None:
    base: Any = list if isinstance(container, list) else collections.deque
    dropped = _dropped(new, old) if base is collections.deque or len(new) < len(old) else 0
    for _ in range(dropped):
        base.__delitem__(container, 0)
    old = old[dropped:]
    store = base.__setitem__.__get__(container)
    for position in itertools.compress(itertools.count(), _differences(new[: len(old)], old[: len(new)])):
        store(position, new[position])
    for position in reversed(range(len(new), len(old))):
        base.__delitem__(container, position)
    base.extend(container, new[len(old) :])


def _differences(new: list[T], old: list[T]) -> Iterable[bool]:
    """Quickly, if the items are numbers of one kind."""
    kinds = {*map(type, new), *map(type, old)}
    if kinds == {float} and distinguished.get() is None:
        return list((np.array(new).view(np.int64) != np.array(old).view(np.int64)).tolist())
    return map(operator.ne if kinds in ({int}, {bool}) else lambda a, b: not _same(a, b), new, old)


def _dropped(new: list[T], old: list[T]) -> int:
    """How many items have left from the front, as from a queue."""
    counts = range(max(len(old) - len(new), 0), len(old))
    return next((count for count in counts if new and all(map(_same, new, old[count:]))), 0)
