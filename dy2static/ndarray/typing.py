"""The types of the arguments of NumPy's functions under tracing. A `Number` is a Python number that is being traced."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray as _NDArray

from dy2static.ir.types import DType

from ..core.number import Number
from .box import NDArray

RealArray: TypeAlias = _NDArray[Any]
Operand: TypeAlias = NDArray | Number | float  # A box, or a weakly typed number.
Real: TypeAlias = Operand | np.generic  # Without dimensions.
ArrayLike: TypeAlias = Real | RealArray | Sequence["ArrayLike"]
Integer: TypeAlias = int | np.integer | Number | NDArray
ShapeLike: TypeAlias = Integer | Sequence[Integer] | RealArray
Index: TypeAlias = ArrayLike | slice | EllipsisType | Sequence["Index"] | None
IndexEntry: TypeAlias = int | Number | NDArray | slice | EllipsisType | None  # An array holds bools or int64.
Axes: TypeAlias = int | Sequence[int] | None  # None means all of them.
DTypeLike: TypeAlias = str | type | DType | None
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Order: TypeAlias = str | None  # "C", "F", "A" or "K".
