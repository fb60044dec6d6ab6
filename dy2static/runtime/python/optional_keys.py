"""A dict whose keys depend on the path. It has them all, each with an `OptionalEntry`: see merging/entries.py."""

from __future__ import annotations

import collections
import functools
import gc
import re
from collections.abc import Callable, Hashable, ItemsView, ValuesView
from typing import Any, TypeAlias

from dy2static.ir import ops
from dy2static.ir.types import INT64

from ...core.box import is_scalar_box
from ...core.number import Int, Number, number_value
from ..control import branches
from ..evaluation import call, prelude, usable
from ..objects.journal import Contents
from ..objects.kinds import DICT_VIEWS
from ..objects.values import DEAD, OptionalEntry, has_optional_keys
from ..trace import current
from . import untransformed

Entries: TypeAlias = dict[Hashable, OptionalEntry]

_ABSENT = OptionalEntry(False, -1, DEAD)
_UNAFFECTED = re.compile("keys|values|items|copy|clear|__(getattribute|setattr|missing|repr|str|format)__")


def method_of(value: Any, name: str) -> Callable[..., Any] | None:
    """What stands for a method of such a dict, or of a view of one. One that we lack is refused at once."""
    entries = gc.get_referents(value)[0] if isinstance(value, DICT_VIEWS) else value
    if not has_optional_keys(entries) or not hasattr(type(value), name) or _UNAFFECTED.fullmatch(name):
        return None
    usable(entries)
    part = slice(None) if isinstance(value, ItemsView) else int(isinstance(value, ValuesView))
    if name == "__len__":
        return lambda: sum(each.is_present for each in entries.values())
    if name in ("__iter__", "__reversed__"):
        return lambda: _iterator(entries, part, name == "__reversed__")
    if name == "__contains__" and part:
        return functools.partial(prelude("contains"), value)
    if name == "setdefault" or (name == "__getitem__" and has_factory(value)):
        return functools.partial(inserting, functools.partial(_at_key, _BY_KEY[name], entries), entries)
    if name == "__contains__" or (name in _BY_KEY and value is entries):
        return functools.partial(_at_key, _BY_KEY[name], entries)
    if name == "update":
        return functools.partial(prelude("update_entries"), entries)
    raise _ABSENT.refusal()


def has_factory(value: object) -> bool:
    return type(value) is collections.defaultdict and value.default_factory is not None


def inserting(look_up: Callable[..., Any], entries: dict[Any, Any], key: Hashable, *args: Any) -> Any:
    """A look-up that may insert its key. The value is read afterwards, so that it is the very object in the dict."""

    def insert(chosen: Hashable) -> None:
        look_up(chosen, *args)

    def held(chosen: Hashable) -> Any:
        found = usable(entries)[chosen.item() if is_scalar_box(chosen) else chosen]
        return found.value if isinstance(found, OptionalEntry) else found

    branches.on_each_path(insert, key)
    return branches.on_each_path(held, key)


def _iterator(entries: Entries, part: int | slice, is_reversed: bool) -> Any:
    def item(key: Hashable) -> Any:
        return branches.on_each_path(lambda chosen: (chosen, entries[chosen].value)[part], key)

    found = [(entry.rank, entry.is_present, key) for key, entry in entries.items()]
    if any(isinstance(rank, Number) for rank, _, _ in found):
        return prelude("present_by_rank")(found, item, is_reversed)
    return prelude("present")(sorted(found, key=lambda each: each[0], reverse=is_reversed), item)


def _at_key(function: Callable[..., Any], entries: Entries, key: Hashable, *args: Any) -> Any:
    def at(chosen: Hashable) -> Any:
        chosen = chosen.item() if is_scalar_box(chosen) else chosen
        untransformed.expose_operands(chosen)
        return function(entries, chosen, entries.get(chosen, _ABSENT), *args)

    return branches.on_each_path(at, key)


def _put(entries: Entries, key: Hashable, entry: OptionalEntry) -> None:
    current().mutate(Contents(entries))
    entries[key] = entry


def _store(entries: Entries, key: Hashable, entry: OptionalEntry, value: Any) -> None:
    def last() -> Int:
        """A key that surely has the highest rank can keep it, so that a loop need not count."""
        ranks = [each.rank for each in entries.values() if each is not entry]
        if any(isinstance(rank, Number) for rank in (entry.rank, *ranks)):
            values = [number_value(rank, INT64) for rank in (entry.rank, *ranks)]
            return Number(functools.reduce(ops.maximum, values) + 1)
        return max(entry.rank, max(ranks, default=-1) + 1)

    _put(entries, key, OptionalEntry(True, branches.if_expression(entry.is_present, lambda: entry.rank, last), value))


def _missing(entries: Entries, key: Hashable) -> Any:
    if (fallback := current().special_method(entries, "__missing__")) is not None:
        return fallback(key)
    if (factory := getattr(entries, "default_factory", None)) is None:
        raise KeyError(key)
    _store(entries, key, _cleared(entries.get(key, _ABSENT)), value := call(factory)())
    return value


def _cleared(entry: OptionalEntry) -> OptionalEntry:
    return OptionalEntry(False, entry.rank, DEAD)


def _item(entries: Entries, key: Hashable, entry: OptionalEntry) -> Any:
    return branches.if_expression(entry.is_present, lambda: entry.value, lambda: _missing(entries, key))


def _get(entries: Entries, key: Hashable, entry: OptionalEntry, default: Any = None) -> Any:
    return branches.if_expression(entry.is_present, lambda: entry.value, lambda: default)


def _set_default(entries: Entries, key: Hashable, entry: OptionalEntry, default: Any = None) -> None:
    branches.if_expression(entry.is_present, branches.nothing, lambda: _store(entries, key, _cleared(entry), default))


def _pop(entries: Entries, key: Hashable, entry: OptionalEntry, *default: Any) -> Any:
    def absent() -> Any:
        if not default:
            raise KeyError(key)
        return default[0]

    value = branches.if_expression(entry.is_present, lambda: entry.value, absent)
    if entry is not _ABSENT:
        _put(entries, key, _cleared(entry))
    return value


_BY_KEY: dict[str, Callable[..., Any]] = {
    "__contains__": lambda entries, key, entry: entry.is_present,
    "__getitem__": _item,
    "__setitem__": _store,
    "__delitem__": _pop,
    "get": _get,
    "pop": _pop,
    "setdefault": _set_default,
}
