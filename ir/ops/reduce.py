"""Ops that combine elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from ..dispatch import Op, Value
from ..types import FLOAT32, FLOAT64, INT64, Array, ArrayModule, DType, TensorType, dtype_kind
from . import elementwise
from .elementwise import Elementwise, common_dtype
from .library import Routine

_MOST_IN_A_ROW = 1024  # Of float32 terms. The error of adding them one by one grows with their number.


def _adds_in_a_long_row(x: Array, axes: tuple[int, ...]) -> bool:
    """NumPy adds pairwise only along the run of elements that is dense in memory."""
    run = 1
    for axis in sorted(range(x.ndim), key=lambda axis: abs(x.strides[axis])):
        if x.shape[axis] > 1 and (axis not in axes or x.strides[axis] != run * x.itemsize):
            break
        run *= x.shape[axis]
    return bool(x.dtype == FLOAT32 and math.prod(x.shape[axis] for axis in axes) > _MOST_IN_A_ROW * run)


class Reduction(Op):
    """Folds `combine` over `axes`. An empty extreme is its starting value; public functions refuse one."""

    def __init__(self, name: str, combine: Elementwise) -> None:
        def infer(x: TensorType, *, axes: tuple[int, ...], keepdim: bool) -> TensorType:
            if list(axes) != [axis for axis in range(len(x.shape)) if axis in axes]:
                raise ValueError(f"{list(axes)} are not ascending axes of {list(x.shape)}")
            common_dtype((x,), "fiu" if combine is elementwise.add else "bfiu")
            return x.with_shape([1 if i in axes else dim for i, dim in enumerate(x.shape) if keepdim or i not in axes])

        def kernel(xp: ArrayModule, x: Array, *, axes: tuple[int, ...], keepdim: bool) -> Array:
            if x.size == 0:
                shape = infer(TensorType(x.shape, x.dtype), axes=axes, keepdim=keepdim).shape
                return xp.full(shape, self.start(x.dtype), x.dtype)
            if x.size > _MOST_IN_A_ROW and name == "sum" and xp is np and _adds_in_a_long_row(x, axes):
                return x.sum(axes, FLOAT64, keepdims=keepdim).astype(x.dtype)
            return getattr(x, name)(axis=axes, keepdims=keepdim).astype(x.dtype, copy=False)

        super().__init__(f"reduce_{name}", infer, kernel, computes=True)
        self.combine = combine

    def start(self, dtype: DType) -> float:
        if self.combine is elementwise.add:
            return 0
        lowest: float
        highest: float
        if dtype.kind in "iu":
            lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
        else:
            lowest, highest = (-np.inf, np.inf) if dtype_kind(dtype) == "f" else (False, True)
        return lowest if self.combine is elementwise.maximum else highest

    def over(self, x: Value, axes: Iterable[int] | None = None, keepdim: bool = False) -> Value:
        ordered = tuple(range(x.rank) if axes is None else sorted(axes))
        return self(x, axes=ordered, keepdim=keepdim) if ordered else x


reduce_sum = Reduction("sum", elementwise.add)
reduce_max = Reduction("max", elementwise.maximum)
reduce_min = Reduction("min", elementwise.minimum)


def _argmax_type(x: TensorType, *, axis: int, largest: bool) -> TensorType:
    return TensorType(x.shape[:axis] + x.shape[axis + 1 :], INT64)


def _argmax_kernel(xp: ArrayModule, x: Array, *, axis: int, largest: bool) -> Array:
    return (x.argmax if largest else x.argmin)(axis=axis).astype(INT64)


def _argsort_type(x: TensorType, *, axis: int, descending: bool) -> TensorType:
    return TensorType(x.shape, INT64)


def _argsort_kernel(xp: ArrayModule, x: Array, *, axis: int, descending: bool) -> Array:
    """Stable in both directions, with NaN as the largest value."""
    if not descending:
        return xp.argsort(x, axis=axis, kind="stable").astype(INT64)
    order = xp.argsort(xp.flip(x, axis), axis=axis, kind="stable").astype(INT64)
    return x.shape[axis] - 1 - xp.flip(order, axis)


def _argsort_by_numpy(x: Array, *, axis: int, descending: bool) -> Array:
    """Without ties, the fast sort's order is the stable one."""
    if dtype_kind(x.dtype) == "f" and not descending:
        order = np.argsort(x, axis)
        ascending = np.moveaxis(np.take_along_axis(x, order, axis), axis, -1)
        if (ascending[..., 1:] > ascending[..., :-1]).all():
            return order
    return _argsort_kernel(np, x, axis=axis, descending=descending)


def sorting_routine(function: Callable[..., Array]) -> Routine:
    """NumPy's vectorised sorts are ten times faster than ours, but Ctrl-C has to wait for them."""
    return Routine(function, least_side=32, counts=(2048, 2**22))


def _cumsum_type(x: TensorType, *, axis: int) -> TensorType:
    return TensorType(x.shape, common_dtype((x,), "fiu"))


argmax = Op("argmax", _argmax_type, _argmax_kernel, differentiable=False, computes=True, trusts_operands=True)
argsort = Op(
    "argsort",
    _argsort_type,
    _argsort_kernel,
    differentiable=False,
    routine=sorting_routine(_argsort_by_numpy),
    computes=True,
)
cumsum = Op("cumsum", _cumsum_type, lambda xp, x, axis: xp.cumsum(x, axis=axis, dtype=x.dtype), computes=True)
