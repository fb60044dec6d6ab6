"""Lists: immutable maps from an index to a value, which executors update in place when they can."""

from __future__ import annotations

from typing import TypeAlias

from .. import types
from ..dispatch import Op
from ..types import BOOL, FLAG, INDEX, INT64, Array, ArrayModule, ListType, Type
from .indexing import index_error

Datum: TypeAlias = "Array | SparseList"  # What a variable holds when a program is interpreted.


class SparseList:
    """A persistent array. The version in use owns the storage; the others are differences from it.

    A program nearly always goes on with the newest version, so reads and writes take constant time.
    """

    __slots__ = ("_difference", "_items")

    def __init__(self, items: dict[int, Datum] | None = None) -> None:
        self._items = {} if items is None else items
        self._difference: tuple[int, Datum | None, SparseList] | None = None

    def items(self) -> dict[int, Datum]:
        path, version = [], self
        while version._difference is not None:
            path.append(version)
            version = version._difference[2]
        for older in reversed(path):
            assert older._difference is not None
            index, value, newer = older._difference
            newer._difference, older._difference = (index, self._exchange(index, value), older), None
        return self._items

    def extent(self) -> int:
        """One more than the last index that holds a value."""
        return max(self.items(), default=-1) + 1

    def _exchange(self, index: int, value: Datum | None) -> Datum | None:
        previous = self._items.pop(index, None)
        if value is not None:
            self._items[index] = value
        return previous

    def replaced(self, index: int, value: Datum | None) -> SparseList:
        newer = SparseList(self.items())
        self._difference = (index, self._exchange(index, value), newer)
        return newer


def _slot(items: Type, index: Type) -> ListType:
    if not isinstance(items, ListType) or index != INDEX:
        raise TypeError(f"expected a list and an int64 scalar, not {items} and {index}")
    return items


def _new_type(*, element: Type) -> Type:
    return ListType(element)


def _get_type(items: Type, index: Type) -> Type:
    return types.instantiate(_slot(items, index).element)


def _get_kernel(xp: ArrayModule, items: SparseList, index: Array) -> Datum:
    slots = items.items()
    if int(index) not in slots:
        raise index_error(int(index), items.extent())
    return slots[int(index)]


def _set_type(items: Type, index: Type, x: Type) -> Type:
    return ListType(types.join(_slot(items, index).element, x))


def _retype_type(items: Type, *, element: Type) -> Type:
    if not types.compatible(items, ListType(element), lambda _a, _b: True):
        raise TypeError(f"{items} is not a list of {element}")
    return ListType(element)


def _has_type(items: Type, index: Type) -> Type:
    _slot(items, index)
    return FLAG


def _extent_type(items: Type) -> Type:
    _slot(items, INDEX)
    return INDEX


_INDEX = slice(1, 2)
list_new = Op("list_new", _new_type, lambda xp, element: SparseList(), differentiable=False)
list_get = Op("list_get", _get_type, _get_kernel, moves_items=True, trusts_operands=True, host_operands=_INDEX)
list_set = Op(
    "list_set",
    _set_type,
    lambda xp, items, index, x: items.replaced(int(index), x),
    moves_items=True,
    host_operands=_INDEX,
)
list_clear = Op(
    "list_clear",
    _slot,
    lambda xp, items, index: items.replaced(int(index), None),
    moves_items=True,
    host_operands=_INDEX,
)
# The same list, with other sizes declared for its elements. Whoever builds one knows that they hold.
list_retype = Op("list_retype", _retype_type, lambda xp, items, element: items, moves_items=True)
list_has = Op(
    "list_has",
    _has_type,
    lambda xp, items, index: xp.asarray(int(index) in items.items(), BOOL),
    differentiable=False,
    host_operands=_INDEX,
)
list_extent = Op("list_extent", _extent_type, lambda xp, items: xp.asarray(items.extent(), INT64), differentiable=False)
