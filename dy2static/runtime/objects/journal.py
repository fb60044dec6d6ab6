"""The journal: every write made during a trace, with the old value, so that it can be undone and merged."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from types import CellType, FunctionType, MemberDescriptorType
from typing import Any

from dy2static.ir.dispatch import Value

from ...core.box import Box, clock
from ...core.structures import same_members
from .overlay import overlay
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

    def load(self) -> Any:
        """As `get`, from the real object."""
        return self.get()

    def store(self, value: Any) -> None:
        self.set(value)

    def visible(self) -> Any:
        """What reading the location gives."""
        return self.get()


class Binding(Location):
    """A name. While a function is traced, that of an outside object is read and written in the overlay."""

    def get(self) -> Any:
        found = overlay()
        return found.values[self] if found and self in found.values else self.load()

    def set(self, value: Any) -> None:
        if (found := overlay()) and id(self.owner) in found.owners and self not in found.lent:
            found.values[self] = value
        else:
            self.store(value)


class Variable(Binding):
    """A closure cell."""

    owner: CellType

    @property
    def label(self) -> str:
        return "The return value" if self.key.startswith("_d2s_result") else f"`{self.key}`"

    def load(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return MISSING

    def store(self, value: Any) -> None:
        if value is MISSING:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = value


class Entry(Binding):
    """One key of a dict, such as a module's globals."""

    def load(self) -> Any:
        return self.owner.get(self.key, MISSING)

    def store(self, value: Any) -> None:
        if value is MISSING:
            self.owner.pop(self.key, None)
        else:
            self.owner[self.key] = value


def class_member(kind: type, name: str) -> Any:
    """What the class or its bases define under `name`, without calling any descriptor."""
    found = overlay()
    for base in kind.__mro__:
        value = Attribute(base, name).get() if found and id(base) in found.owners else base.__dict__.get(name, MISSING)
        if value is not MISSING:
            return value
    return MISSING


def own_attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, type):
        return vars(owner).get(name, MISSING)
    if isinstance(class_member(type(owner), name), MemberDescriptorType):
        return getattr(owner, name, MISSING)
    try:
        return object.__getattribute__(owner, "__dict__").get(name, MISSING)
    except AttributeError:
        return MISSING


class Attribute(Binding):
    """An object's own attribute, past any `__setattr__`."""

    @property
    def label(self) -> str:
        return f"`{type(self.owner).__name__}.{self.key}`"

    def load(self) -> Any:
        return own_attribute(self.owner, self.key)

    def visible(self) -> Any:
        value = self.get()
        if value is not MISSING:
            return value
        inherited = class_member(self.owner if isinstance(self.owner, type) else type(self.owner), self.key)
        return MISSING if hasattr(type(inherited), "__get__") else inherited

    def store(self, value: Any) -> None:
        base: Any = type if isinstance(self.owner, type) else object
        if base is object and isinstance(class_member(type(self.owner), self.key), property):
            Entry(vars(self.owner), self.key).store(value)  # A property may keep its value under its own name.
        elif value is not MISSING:
            base.__setattr__(self.owner, self.key, value)
        elif self.load() is not MISSING:
            base.__delattr__(self.owner, self.key)


def own_names(owner: Any) -> list[str]:
    """The keys of its `__dict__`, as the trace has it."""
    names, found = dict.fromkeys(getattr(owner, "__dict__", ())), overlay()
    if found and id(owner) in found.owners and hasattr(owner, "__dict__"):
        own = [each for each in found.values if isinstance(each, Attribute) and each.owner is owner]
        slots = {each.key for each in own if isinstance(class_member(type(owner), each.key), MemberDescriptorType)}
        names |= dict.fromkeys(each.key for each in own if each.key not in slots)
        return [name for name in names if Attribute(owner, name).get() is not MISSING]
    return list(names)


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


class Item(Location):
    """One item of a list or dict. Only a flag has a location of its own: see control/safepoints.py."""

    label = "An item"

    def get(self) -> Any:
        return self.owner[self.key]

    def set(self, value: Any) -> None:
        self.owner[self.key] = value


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
        self.is_certain = False  # Whether it only marks where a `try` began, which every path goes on from.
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
        """Whether it was made in the innermost branch or loop."""
        return self.birth(owner) > next(each for each in self.transactions[::-1] if not each.is_certain).start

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


def holds(location: Location, old: Any) -> bool:
    """Whether it still has what `get` gave."""
    new = location.get()
    if not isinstance(location, Contents):
        return new is old
    return bool(new == old) if isinstance(new, set) else same_members(new, old)
