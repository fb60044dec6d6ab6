"""A view as the route to it from its root, so that a branch or a loop can carry it as a few integers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dy2static.ir.dispatch import Size, Value

from ...core.box import Box
from ...core.indexing import as_size
from ...core.number import Number
from ...core.views import Step

_GAP = 2**64  # No size or position.


@dataclass(frozen=True)
class Route:
    """Each of `steps` has gaps, for the integers that two views on the same route may differ in."""

    root_id: int
    steps: tuple[tuple[Step, tuple[Any, ...]], ...]  # With the options of the view that it gives.
    root: Box = field(compare=False)

    @classmethod
    def to(cls, view: Box) -> tuple[Route, list[int | Number]]:
        steps, numbers = [], list[int | Number]()

        def emptied(name: str, entry: Size) -> Size:
            if name != "starts" and not isinstance(entry, Value):
                return entry
            numbers.append(Number(entry) if isinstance(entry, Value) else entry)
            return _GAP

        while view._root is not None:
            steps.append((_changed(view._step, emptied), view._view_options()))
            view = view._parent
        return cls(id(view), tuple(steps), view), numbers

    def followed(self, numbers: Sequence[int | Number]) -> Box:
        remaining, view = iter(numbers), self.root
        filled = [
            _changed(step, lambda _, entry: as_size(next(remaining)) if entry is _GAP else entry)
            for step, _ in self.steps
        ]
        for step, (_, options) in zip(filled[::-1], self.steps[::-1], strict=True):
            view = view._view(step, *options)
        return view


def _changed(step: Any, change: Callable[[str, Size], Size]) -> Any:
    names = [each.name for each in dataclasses.fields(step)]
    return type(step)(*[tuple(change(name, entry) for entry in getattr(step, name)) for name in names])
