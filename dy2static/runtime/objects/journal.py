"""The journal: every write made during a trace, with the old value, so that it can be undone and merged."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any

from dy2static.ir.dispatch import Value

from ...core.box import Box, clock
from .values import MISSING

CONTAINERS = (list, dict, set, collections.deque)


class Location:
    """Somewhere that a value can be written. Two locations are equal if they are the same spot of the same object."""

    __slots__ = ("key", "owner")

    def __init__(self, owner: Any, key: Any = None) -> None:
        self.owner, self.key = owner, key

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.owner is other.owner and self.key == other.key

    @property
    def label(self) -> str:
        return f"`{self.key}`"

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def visible(self) -> Any:
        """What reading the location gives."""
        return self.get()


class Variable(Location):
    """A closure cell."""

    owner: CellType

    @property
    def label(self) -> str:
        return "The return value" if self.key.startswith("_d2s_result") else f"`{self.key}`"

    def get(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return MISSING

    def set(self, value: Any) -> None:
        if value is MISSING:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = value


class Entry(Location):
    """One key of a dict, such as a module's globals."""

    def get(self) -> Any:
        return self.owner.get(self.key, MISSING)

    def set(self, value: Any) -> None:
        if value is MISSING:
            self.owner.pop(self.key, None)
        else:
            self.owner[self.key] = value


def class_member(kind: type, name: str) -> Any:
    """What the class or its bases define under `name`, without calling any descriptor."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def own_attribute(owner: Any, name: str) -> Any:
    member = class_member(type(owner), name)
    if isinstance(member, MemberDescriptorType):
        return getattr(owner, name, MISSING)
    try:
        return object.__getattribute__(owner, "__dict__").get(name, MISSING)
    except AttributeError:
        return MISSING


class Attribute(Location):
    """An object's own attribute, past any `__setattr__`."""

    @property
    def label(self) -> str:
        return f"`{type(self.owner).__name__}.{self.key}`"

    def get(self) -> Any:
        return own_attribute(self.owner, self.key)

    def visible(self) -> Any:
        value = self.get()
        if value is not MISSING:
            return value
        inherited = class_member(self.owner if isinstance(self.owner, type) else type(self.owner), self.key)
        return MISSING if hasattr(type(inherited), "__get__") else inherited

    def set(self, value: Any) -> None:
        base: Any = type if isinstance(self.owner, type) else object
        if base is object and isinstance(class_member(type(self.owner), self.key), property):
            Entry(vars(self.owner), self.key).set(value)  # A property may keep its value under its own name.
        elif value is not MISSING:
            base.__setattr__(self.owner, self.key, value)
        elif self.get() is not MISSING:
            base.__delattr__(self.owner, self.key)


def plain_copy(container: Any) -> Any:
    """The contents, in the built-in type that the container is or derives from."""
    if isinstance(container, dict):
        base = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
        return dict(base.items(container))
    return set(container) if isinstance(container, set) else list(container)


class Contents(Location):
    """Everything in a list, dict, set or deque. Its value is a copy."""

    @property
    def label(self) -> str:
        return f"A {type(self.owner).__name__}"

    def get(self) -> Any:
        return plain_copy(self.owner)

    def set(self, value: Any) -> None:
        base: Any = next(kind for kind in (collections.OrderedDict, *CONTAINERS) if isinstance(self.owner, kind))
        base.clear(self.owner)
        (base.update if isinstance(self.owner, (dict, set)) else base.extend)(self.owner, value)


class SideEntry(Location):
    """Something about an object that a table on the side holds, by its identity. `key` is that table."""

    def __hash__(self) -> int:
        return id(self.owner)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.owner is other.owner


class Elements(SideEntry):
    """The value in a box. That of a box from outside is kept in the table, and the box is left alone."""

    owner: Box
    label = "A tensor"

    def get(self) -> Any:
        return self.key.get(id(self.owner), self.owner._value)

    def set(self, value: Value) -> None:
        if id(self.owner) in self.key:
            self.key[id(self.owner)] = value
        else:
            self.owner._value = value


class Transaction:
    """A stretch of the trace whose writes to objects older than `start` are logged."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.before: dict[Location, Any] = {}
        self.after: dict[Location, Any] = {}


class Journal:
    def __init__(self) -> None:
        self.transactions: list[Transaction] = []
        self._births: dict[int, tuple[Any, int]] = {}

    def note_birth(self, owner: Any) -> None:
        if id(owner) not in self._births:
            self._births[id(owner)] = (owner, next(clock))

    def birth(self, owner: Any) -> int:
        """An object whose birth was not seen counts as older than everything."""
        if isinstance(owner, Box):
            return owner._born
        return self._births.get(id(owner), (None, -1))[1]

    def is_new(self, owner: Any) -> bool:
        """Whether it was made in the innermost transaction."""
        return self.birth(owner) > self.transactions[-1].start

    def log(self, location: Location) -> None:
        transaction = self.transactions[-1]
        if location not in transaction.before and self.birth(location.owner) < transaction.start:
            transaction.before[location] = location.get()

    @contextlib.contextmanager
    def tentatively(self, start: int | None = None) -> Iterator[Transaction]:
        """Run a block and then undo its writes, which the transaction remembers."""
        transaction = Transaction(next(clock) if start is None else start)
        self.transactions.append(transaction)
        try:
            yield transaction
        finally:
            self.transactions.pop()
            transaction.after = {location: location.get() for location in transaction.before}
            for location, value in reversed(transaction.before.items()):
                location.set(value)

    def redo(self, transaction: Transaction) -> None:
        for location, value in transaction.after.items():
            self.log(location)
            location.set(value)


def variables(cells: FunctionType) -> list[Variable]:
    """Those in a function's closure. The transformers make lambdas only to name some."""
    return list(map(Variable, cells.__closure__ or (), cells.__code__.co_freevars))
