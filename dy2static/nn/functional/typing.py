"""The types of the arguments that describe windows and spatial sizes."""

from collections.abc import Sequence
from typing import TypeAlias

from ...tensor.typing import Integer, NumPyArray, Real, ShapeLike

PerAxis: TypeAlias = int | list[int] | tuple[int, ...]  # One integer for all spatial axes, or one for each.
Padding: TypeAlias = PerAxis | str | list[PerAxis] | tuple[PerAxis, ...]  # See `arguments.margins_of`.
Geometry: TypeAlias = tuple[PerAxis, Padding, PerAxis, int]  # A convolution's stride, padding, dilation and groups.
OutputSize: TypeAlias = ShapeLike | Sequence[Integer | None]  # None keeps the size of an axis.
ScaleFactor: TypeAlias = Real | Sequence[Real] | NumPyArray
