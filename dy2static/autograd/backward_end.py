"""Acting at the end of a backward pass, eager or traced."""

from __future__ import annotations

import itertools
import weakref

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value

from ..core.box import clock
from ..core.eager.tape import Leaf
from ..core.eager.values import EagerValue
from ..core.views import with_data
from ..tensor.box import Tensor

_numbers = itertools.count(1)


class BackwardEnd(Tensor):
    """A leaf that keeps no gradient. A `backward` that reaches it calls `finish`, once every `.grad` is complete."""

    def __init__(self) -> None:
        self._number, reference = next(_numbers), weakref.ref(self)

        def receive(grad: Value) -> None:
            if (owner := reference()) is not None:
                owner.finish()

        leaf = Leaf(receive)
        leaf.serial = 1 / (self._number + 1) - 1  # type: ignore[assignment]  # Negative, so after all other nodes.
        self._value, self._root, self._grad = EagerValue(np.zeros((), "float32"), (leaf, 0)), None, None
        self._born = next(clock)

    def finish(self) -> None:
        raise NotImplementedError

    def behind(self, x: Tensor) -> Tensor:
        """`x`, but a gradient that reaches it comes here too."""
        value = x._read()
        return Tensor._of(with_data(value + ops.cast(self._read(), value.dtype), value))


def finish_order(leaf: Tensor) -> int:
    """Ordinary leaves come first, and then the ends in the order in which they were made."""
    return leaf._number if isinstance(leaf, BackwardEnd) else 0
