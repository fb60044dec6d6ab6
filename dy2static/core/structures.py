"""The type of `Tensor.shape`."""

from __future__ import annotations

import math
from typing import Any, SupportsIndex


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
