"""The values that a leaf had before it was updated or frozen. Gradients that reach them still go to the leaf."""

from __future__ import annotations

from dy2static.ir.program import Var

from ...core.box import is_in_scope
from ...tensor.box import Tensor


class Versions:
    """A leaf's *sources* are the variables at which its gradient ends up, each with a part of its own."""

    def __init__(self) -> None:
        self._earlier: dict[Tensor, list[Var]] = {}
        self._retired: dict[Tensor, list[Var]] = {}  # Those from before a freeze, which only `backward` looks at.

    def sources(self, box: Tensor, now: Var) -> list[Var]:
        earlier = [var for var in self._earlier.get(box, ()) if is_in_scope(var)]
        # A write passes the gradient on to the value before it. A view or a loop's state is a new source.
        is_source = not earlier or box._storage() is not box or (now.scope is not None and now in now.scope.params)
        return [*earlier, now] if is_source and now not in earlier else earlier

    def retired(self, box: Tensor) -> list[Var]:
        return self._retired.get(box, [])

    def known(self, box: Tensor) -> list[Var]:
        return [*self._earlier.get(box, ()), *self.retired(box)]

    def overwritten(self) -> list[Tensor]:
        return list(self._earlier)

    def note_write(self, box: Tensor, old: Var) -> None:
        self._earlier[box] = self.sources(box, old)

    def note_freeze(self, box: Tensor, old: Var) -> None:
        self._retired[box] = list(dict.fromkeys([*self.retired(box), *self.sources(box, old)]))

    def start_anew(self, box: Tensor) -> None:
        self._earlier.pop(box, None)
