"""The types of the arguments of tensor functions. A `Number` is a Python number that is being traced."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dy2static.executor.places import Place
from dy2static.ir.types import DType

from ..core.box import Box
from ..core.number import Number

NumPyArray: TypeAlias = NDArray[np.generic]
Integer: TypeAlias = int | np.integer | Number | Box  # A box of one element.
Real: TypeAlias = float | np.generic | Number | Box  # Likewise.
Operand: TypeAlias = Real | NumPyArray  # Of an elementwise function.
ShapeLike: TypeAlias = Integer | Sequence[Integer] | NumPyArray
TensorLike: TypeAlias = Operand | Sequence["TensorLike"]  # What `to_tensor` takes.
Index: TypeAlias = TensorLike | slice | EllipsisType | Sequence["Index"] | None
Axes: TypeAlias = int | Sequence[int] | None  # None means all of them.
DTypeLike: TypeAlias = str | type | DType | None  # None means the default.
DeviceLike: TypeAlias = str | Place
