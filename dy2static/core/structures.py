"""Nested lists, tuples and dicts, the type of `Tensor.shape`, and the arguments of a call."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, SupportsIndex, TypeVar

T = TypeVar("T")


class Size(list[Any]):
    """A list of sizes that also equals, and adds to, a tuple."""

    __slots__ = ()

    def numel(self) -> Any:
        """The product of the sizes."""
        return math.prod(self)

    def __eq__(self, other: object) -> bool:
        return list.__eq__(self, list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return list.__ne__(self, list(other) if isinstance(other, tuple) else other)

    def __getitem__(self, index: Any) -> Any:
        return Size(list.__getitem__(self, index)) if type(index) is slice else list.__getitem__(self, index)

    def __add__(self, other: Any) -> Any:
        return Size([*self, *other]) if isinstance(other, (list, tuple)) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        # Python would prefer this method to a list's own `+=`, which must extend that list.
        return Size([*other, *self]) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count: SupportsIndex) -> Size:
        return Size(list.__mul__(self, count))

    __rmul__ = __mul__


SEQUENCES = (list, tuple, Size)  # Those that hold nothing but their items.


def as_sequence(value: Any) -> Sequence[Any]:
    """A list or tuple as it is. Anything else is its own only item."""
    return value if isinstance(value, (list, tuple)) else [value]


def flattened(value: Any) -> list[Any]:
    """The items of lists and tuples at any depth, in order."""
    return [item for each in value for item in flattened(each)] if isinstance(value, (list, tuple)) else [value]


def entries(container: Iterable[T]) -> Iterable[tuple[Any, T]]:
    """Each item with its key or index."""
    return container.items() if isinstance(container, dict) else enumerate(container)


def members(container: Iterable[T]) -> list[T]:
    """Every object that it holds, so of a dict both the keys and the values."""
    return [*container, *(container.values() if isinstance(container, dict) else ())]


def same_members(first: Collection[T], second: Collection[T]) -> bool:
    """Whether they hold the very same objects, in the same order."""
    return len(first) == len(second) and all(map(operator.is_, members(first), members(second)))


def is_plain_tuple(kind: type) -> bool:
    """Whether it is a tuple of nothing but its items, which may have names."""
    return kind is tuple or (issubclass(kind, tuple) and (hasattr(kind, "_fields") or _is_struct(kind)))


def _is_struct(kind: type) -> bool:
    """A named tuple that is defined in C."""
    return getattr(kind, "n_fields", 0) == getattr(kind, "n_sequence_fields", -1)


def new_tuple(kind: Any, items: Iterable[Any]) -> Any:
    """One of that class, without a call of its own `__new__` unless that is in C."""
    return kind(items) if _is_struct(kind) else tuple.__new__(kind, items)


def map_items(change: Callable[[T], T], container: Iterable[T]) -> Any:
    """A new list, tuple or dict, with `change` of each item. Only a tuple keeps its subclass."""
    if isinstance(container, dict):
        return {key: change(item) for key, item in container.items()}
    items = [change(item) for item in container]
    return new_tuple(type(container), items) if isinstance(container, tuple) else items


class Invocation(NamedTuple):
    """A function of the user's, with the arguments of one call."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)
