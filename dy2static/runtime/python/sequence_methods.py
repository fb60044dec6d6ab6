"""The methods of lists and deques that hold traced values, or a number of items that only the program knows."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..control import branches, lists, rows
from ..control.conditions import truth
from ..control.unpacking import collect
from ..evaluation import call, new, prelude
from ..merging import widening
from ..objects.journal import Contents
from ..objects.purity import CONTAINER_READERS
from ..objects.values import Row, is_traced
from ..trace import current

T = TypeVar("T")

_SEARCHES = ("index", "count", "remove")
_ROW_READERS = ("__len__", "__contains__", "__copy__", "copy", "index", "count")


def method_of(owner: Any, name: str, args: tuple[Any, ...]) -> Callable[..., Any] | None:
    """What stands for a method of a list, a tuple or a deque. None if Python's own will do."""
    is_deque = isinstance(owner, deque)
    if is_deque and name not in CONTAINER_READERS:
        current().resizes[id(owner)] += 1
    if name in _SEARCHES and is_traced([owner, args]):
        return functools.partial(prelude(f"{name}_"), owner)
    if name in ("pop", "popleft") and not (is_deque and args):
        return lambda *index: _at(lists.pop, owner, *(index or [-1 if name == "pop" else 0]))
    if (
        name == "insert"
        and (lists.has_segment(owner) or is_traced(args[:1]))
        and not (is_deque and owner.maxlen is not None)
    ):
        return functools.partial(_at, lists.insert, owner)
    if is_deque and name in ("extend", "extendleft"):
        return lambda items: prelude("extend_with")(
            call(getattr(owner, name.replace("extend", "append"))), _copy(items)
        )
    if not (is_deque and (lists.has_segment(owner) or (name == "rotate" and is_traced(args)))):
        return None
    if name in ("append", "appendleft"):
        return functools.partial(_push, owner, name == "append")
    if name == "reverse":
        return lambda: _refill(owner, lists.getitem(list(owner), slice(None, None, -1)))
    return functools.partial(prelude("rotate"), owner) if name == "rotate" else None


def _copy(items: Any) -> Any:
    return collect("list", items)


def _at(function: Callable[..., Any], owner: Any, index: Any, *args: Any) -> Any:
    return branches.on_each_path(lambda chosen: function(owner, chosen, *args), widening.for_index(index))


def _refill(queue: deque[T], items: list[T]) -> None:
    current().mutate(Contents(queue))
    Contents(queue).set(items)


def _push(queue: deque[T], is_right: bool, item: T) -> None:
    def drop() -> None:
        lists.pop(queue, 0 if is_right else -1)

    if queue.maxlen is not None:
        branches.if_expression(truth(lists.length(queue) >= queue.maxlen), drop, branches.nothing)
    lists.append(queue, item) if is_right else lists.insert(queue, 0, item)


def new_deque(iterable: Iterable[T] = (), maxlen: int | None = None) -> deque[T]:
    made, items = new(deque[T]((), maxlen)), _copy(iterable)
    if lists.has_segment(items) and maxlen is not None:
        items = lists.getitem(items, slice(-maxlen, None)) if maxlen else []
    made.extend(items)
    return made


def method_of_row(row: Row, name: str) -> Callable[..., Any] | None:
    if name == "__getitem__":
        return lambda index: branches.on_each_path(functools.partial(rows.getitem, row), widening.for_index(index))
    if name in _ROW_READERS:
        return lambda *args: _applied(name, rows.loaded(row), *args)
    if name in ("__setitem__", "__delitem__") or (not name.startswith("_") and hasattr(list, name)):
        return lambda *args, **kwargs: rows.update(row, lambda items: _applied(name, items, *args, **kwargs))
    if name == "__iadd__":
        return lambda more: rows.update(row, lambda items: call(items.extend)(more)) or row
    return None


def _applied(name: str, items: list[Any], /, *args: Any, **kwargs: Any) -> Any:
    if name in ("__len__", "__copy__"):
        return call(len if name == "__len__" else list)(items)
    if name.startswith("__"):
        return call(getattr(operator, name.strip("_")))(items, *args)
    return call(getattr(items, name))(*args, **kwargs)
