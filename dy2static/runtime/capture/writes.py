"""What a trace wrote to outside objects. The program gives the values, and each call stores them afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core.front import Recipe, Store
from ...core.structures import same_members
from ..control.recipes import RecipeBuilder
from ..evaluation import usable
from ..objects.aliases import Staleness
from ..objects.journal import Attribute, Contents, Elements, Entry, Location, Transaction, Variable
from ..trace import Trace


@dataclass
class Write:
    """A write to an outside object, made again after every run."""

    owner: Recipe
    value: Recipe
    store: Store


def result_and_writes(builder: RecipeBuilder, returned: object, transaction: Transaction) -> tuple[Recipe, list[Write]]:
    """How a call is finished. Whatever this refuses, an export must refuse too."""
    trace, result, writes = builder.trace, builder.recipe(returned), []
    for location, old in list(transaction.before.items()):
        if not trace.is_outside(location.owner):
            continue
        if isinstance(location, Staleness):
            usable(location.owner)
        elif not is_unchanged(trace, location, old):
            writes.append(_write(trace, location, builder))
    for target, gained in trace.appended.values():
        writes.append(Write(builder.recipe(target), builder.recipe(gained), list.extend))
    written = [each.owner for each in transaction.before if isinstance(each, Elements) and trace.is_outside(each.owner)]
    for front in trace.fronts.values():
        if front.is_used:
            front.conclude([box for box in written if box._front == front.name], builder)
    return result, writes


def is_unchanged(trace: Trace, location: Location, old: Any) -> bool:
    """Whether the location was read, and holds again what it held then."""
    new = location.get()
    if not isinstance(location, Contents):
        return new is old and (isinstance(location, Elements) or location in trace.guarded)
    return bool(new == old) if isinstance(new, set) else same_members(new, old)


def _write(trace: Trace, location: Location, builder: RecipeBuilder) -> Write:
    index, key = trace.expose(location.owner), location.key

    def owner(outputs: Sequence[Any], objects: Sequence[Any], memo: Any) -> Any:
        return objects[index]

    if isinstance(location, Contents):
        return Write(owner, builder.contents(location.owner), lambda target, value: Contents(target).set(value))
    if isinstance(location, Elements):
        return Write(owner, *trace.fronts[location.owner._front].write_back(location.owner, builder))
    assert isinstance(location, (Attribute, Entry, Variable))
    kind = type(location)
    return Write(owner, builder.recipe(location.get()), lambda target, value: kind(target, key).set(value))
