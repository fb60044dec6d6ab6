"""A function that is differentiated gets copies of the containers around its arguments. Its changes go back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from dy2static.ir.errors import ConversionError

from ..core.number import Number
from ..core.structures import map_items, same_members
from ..core.tracer import is_tracing
from ..runtime.objects.changes import store_changes
from ..runtime.objects.journal import Attribute, Contents, plain_copy
from ..runtime.objects.kinds import attribute_names
from ..runtime.objects.reach import Reach
from ..runtime.objects.values import MISSING
from ..runtime.trace import current
from . import trees


def _held(container: Any) -> Any:
    if not trees.is_record(container):
        return plain_copy(container)
    return {name: Attribute(container, name).get() for name in attribute_names(container)}


@dataclasses.dataclass
class _Pair:
    original: Any
    copy: Any
    original_held: Any
    copy_held: Any


class ArgumentCopies:
    def __init__(self, originals: Sequence[Any], copies: Sequence[Any]) -> None:
        self._pairs: list[_Pair] = []
        self._originals: dict[int, tuple[Any, Any]] = {}  # By the identity of what stands for each.
        for original, copy in zip(originals, copies, strict=True):
            self._add(original, copy)

    def _add(self, original: Any, copy: Any) -> None:
        self._originals[id(copy)] = copy, original
        if (items := trees.children(original)) is None:
            return
        if not isinstance(original, tuple):
            self._pairs.append(_Pair(original, copy, _held(original), _held(copy)))
            if is_tracing():
                current().lineages.containers[id(copy)] = copy, original
        for key, item in (trees.children(copy) or {}).items():
            self._add(items[key], item)

    def _changed(self) -> list[_Pair]:
        return [each for each in self._pairs if not same_members(_held(each.copy), each.copy_held)]

    @property
    def is_changed(self) -> bool:
        return bool(self._changed())

    def refuse_other_names(self, function: object, given: Sequence[object]) -> None:
        """A change to a copy has not reached the container's other names, nor one through those the copy."""
        changed = self._changed()
        others = Reach(function, given).objects() if changed else []
        kept = Reach(function, ()).objects() if changed and not is_tracing() else []
        others += [self._originals[id(each)][1] for each in kept if id(each) in self._originals]
        real = current().guards.real if is_tracing() else {}
        names = [id(real.get(id(each), each)) for each in (*others, *(pair.original for pair in self._pairs))]
        if any(names.count(id(real.get(id(each.original), each.original))) > 1 for each in changed) or any(
            not same_members(_held(each.original), each.original_held) for each in self._pairs
        ):
            raise ConversionError(
                "A container that is being differentiated is changed, and the function has another name for it.",
                why="Only the argument itself has the gradient, so the two are kept apart.",
                fix="Pass a copy.",
            )

    def write_back(self, leaf: Callable[[Any], Any] = lambda value: value) -> None:
        """`leaf` takes a new value off the derivative's tape."""
        for each in self._changed():
            new, old = (
                map_items(lambda item: self.restored(item, leaf), held) for held in (_held(each.copy), each.copy_held)
            )
            if trees.is_record(each.original):
                for name in (name for name in old | new if new.get(name, MISSING) is not old.get(name, MISSING)):
                    location, value = Attribute(each.original, name), new.get(name, MISSING)
                    current().write(location, value) if is_tracing() else location.set(value)
            elif is_tracing():
                current().mutate(contents := Contents(each.original))
                contents.set(new)
            else:
                store_changes(each.original, new, old)

    def restored(self, value: Any, leaf: Callable[[Any], Any] = lambda value: value) -> Any:
        """With the caller's objects in place of ours. A list or a dict that the function has made stays itself."""
        if id(value) in self._originals and not isinstance(value, Number):
            return self._originals[id(value)][1]
        if type(value) not in (list, tuple, dict):
            return leaf(value)
        items = map_items(lambda item: self.restored(item, leaf), value)
        if same_members(items, value) or isinstance(value, tuple):
            return value if same_members(items, value) else items
        if not is_tracing():  # A recipe would do the same.
            store_changes(value, items, plain_copy(value))
        return value
