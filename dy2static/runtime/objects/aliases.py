"""Objects that may, on some path, be the same object.

`y = a if c else b` makes a new box whose candidates are `a` and `b`. A write to one of the three
cannot reach the others, so they go stale, and using a stale object is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from dy2static.ir.errors import user_location

from ...core.box import Box
from ...core.speculation import StaleAlias, StaleList
from ...core.stand_ins import Opaque
from .journal import Journal, SideEntry
from .values import MISSING, Poison

T = TypeVar("T")


class Staleness(SideEntry):
    """Holds a `Poison` once its owner is stale."""

    label = "An object"

    def get(self) -> Any:
        return self.key.get(id(self.owner), (None, MISSING))[1]

    def set(self, value: Any) -> None:
        if value is MISSING:
            self.key.pop(id(self.owner), None)
        else:
            self.key[id(self.owner)] = (self.owner, value)


class Aliases:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.candidates: dict[int, list[Any]] = {}
        self.merges: dict[int, list[Any]] = {}
        self.stale: dict[int, tuple[Any, Poison]] = {}
        self.apart: dict[int, set[int]] = {}  # Merged boxes that are different objects on every path.
        self.were_views: set[int] = set()  # Merged boxes that on some path are views of their candidates.
        # Views that the program holds as copies, each with the function and the arguments that take it.
        self.taken: dict[int, tuple[Any, Callable[..., Any], Sequence[Any]]] = {}
        self.write_count = 0

    def link_view(self, view: object, base: Box) -> None:
        """It may be a view of `base`, so after a write to one the other is refused."""
        self.link(view, [base._storage()])
        self.were_views.add(id(view))

    def note_view(self, view: T, take: Callable[..., Any], base: Box, *args: Any) -> T:
        """If the view outlives the call, it is taken again of the real base, so that the two share their elements."""
        self.link_view(view, base)
        self.taken[id(view)] = view, take, (base, *args)
        return view

    def way_to(self, view: object) -> tuple[Callable[..., Any], Sequence[Any]] | None:
        """What `note_view` was given, unless the view has been written to since."""
        if id(view) not in self.taken:
            return None
        _, take, given = self.taken[id(view)]
        return None if id(given[0]._storage()) in self.stale else (take, given)

    def link(self, merged: Any, candidates: Iterable[Any]) -> None:
        for candidate in candidates:
            self.candidates.setdefault(id(merged), []).append(candidate)
            self.merges.setdefault(id(candidate), []).append(merged)

    def unlink(self, merged: Any) -> None:
        for candidate in self.candidates.pop(id(merged), ()):
            self.merges[id(candidate)] = [each for each in self.merges[id(candidate)] if each is not merged]

    def origins(self, start: Any) -> dict[int, Any]:
        return _closure({id(start): start}, self.candidates)

    def partners(self, start: Any) -> list[Any]:
        if id(start) not in self.candidates and id(start) not in self.merges:
            return []
        others = self.apart.get(id(start), set()) | {id(start)}
        return [each for key, each in _closure(self.origins(start), self.merges).items() if key not in others]

    def are_distinct(self, a: Any, b: Any) -> bool:
        return a is not b and not any(each is b for each in self.partners(a))

    def separate(self, a: Any, b: Any) -> None:
        self.apart.setdefault(id(a), set()).add(id(b))
        self.apart.setdefault(id(b), set()).add(id(a))

    def check(self, value: Any) -> None:
        if id(value) in self.stale:
            raise self.stale[id(value)][1].refusal()

    def poison(self, value: Any, reason: Poison) -> None:
        location = Staleness(value, self.stale)
        self.journal.log(location)
        location.set(reason)

    def note_write(self, written: Any, is_spared: Callable[[object], bool] = lambda partner: False) -> None:
        partners = [each for each in self.partners(written) if not is_spared(each)]
        if not partners:
            return
        self.write_count += 1
        at, is_box = user_location(), isinstance(written, Box)
        noun, copier = (
            (written._noun, written._copier) if is_box else ("list" * isinstance(written, Opaque), Box._copier)
        )
        error = (StaleAlias if is_box else StaleList)(
            f"This {noun or type(written).__name__} may be the same object as one written in place "
            f"at line {at and at.line}.",
            why="Which elements a name refers to is known only when the program runs, so the write cannot be followed.",
            fix=f"Copy it (`x.{copier}()`, `list(x)`) before the write, or build a new one.",
        )
        for partner in partners:
            if id(partner) not in self.stale:
                self.poison(partner, Poison(error))


def _closure(found: dict[int, T], edges: dict[int, list[T]]) -> dict[int, T]:
    pending = list(found)
    while pending:
        for neighbour in edges.get(pending.pop(), ()):
            if id(neighbour) not in found:
                found[id(neighbour)] = neighbour
                pending.append(id(neighbour))
    return found
