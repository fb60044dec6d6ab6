"""Where a library would have put the elements, which decides whether `reshape` gives a view or a copy.

Strides count elements. They are None where only the library's internals could tell.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import dims
from dy2static.ir.dims import Dim, Shape

Strides: TypeAlias = tuple[Dim, ...] | None
Order: TypeAlias = tuple[int, ...]  # The axes, from the slowest to the fastest.


def dense(shape: Shape, order: Sequence[int] | None = None) -> tuple[Dim, ...]:
    axes = list(range(len(shape)) if order is None else order)
    return tuple(dims.product(shape[each] for each in axes[axes.index(axis) + 1 :]) for axis in range(len(shape)))


def is_dense(shape: Shape, strides: Strides, order: Sequence[int] | None = None) -> bool:
    """True only if it surely is."""
    if 0 in shape or all(size == 1 for size in shape):
        return True
    wanted = dense(shape, order)
    return strides is not None and all(size == 1 or a == b for size, a, b in zip(shape, strides, wanted, strict=True))


def order_of(shape: Shape, strides: Strides) -> Order | None:
    """Axes of size 1, and repeated ones, stay where they are."""
    axes = [axis for axis, size in enumerate(shape) if size != 1 and (strides is None or strides[axis] != 0)]
    order = list(range(len(shape)))
    if len(axes) < 2:
        return tuple(order)
    if strides is None or (0 in strides and len(axes) < sum(size != 1 for size in shape) and len(shape) > 3):
        return None
    by_stride = sorted(axes, key=lambda axis: -_magnitude(strides[axis]))
    if by_stride != axes and 0 in strides:
        return None
    for place, axis in zip(axes, by_stride, strict=True):
        order[place] = axis
    return tuple(order)


def _magnitude(stride: Dim) -> int:
    number, symbols = dims.factors(stride)
    return int(abs(number) * 2 ** (32 * len(symbols)))


def following(shape: Shape, operands: Sequence[tuple[Shape, Strides]], keeps_order: bool) -> Strides:
    """Of a new array made from the operands. With `keeps_order`, by an elementwise function."""
    orders = [order_of(*operand) for operand in operands]
    if len(shape) < 2 or all(order is not None and list(order) == sorted(order) for order in orders):
        return dense(shape)
    deciding = {
        (own, order) for (own, _), order in zip(operands, orders, strict=True) if sum(size != 1 for size in own) > 1
    }
    if keeps_order and len(deciding) == 1:
        ((own, order),) = deciding
        if own == shape and order is not None:
            return dense(shape, order)
    return None


def reshaped(shape: Shape, strides: Strides, target: Shape) -> tuple[bool | None, Strides]:
    """Whether `reshape` gives a view, or None if that is not certain; and the strides of what it gives."""
    if is_dense(shape, strides):
        return True, dense(target)
    if [size for size in shape if size != 1] == [size for size in target if size != 1]:
        if strides is None:
            return True, None
        kept = iter([stride for size, stride in zip(shape, strides, strict=True) if size != 1])
        return True, tuple(1 if size == 1 else next(kept) for size in target)
    if strides is None or not dims.is_static((*shape, *strides, *target)):
        return None, None
    # Its elements are never touched: NumPy is asked only whether the new shape can do without a copy.
    model: Any = np.lib.stride_tricks.as_strided(np.empty(1, np.int8), shape, strides)  # type: ignore[arg-type]
    try:
        if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
            return True, model.reshape(target, copy=False).strides
        model.shape = target
        return True, model.strides
    except (AttributeError, ValueError):
        return False, dense(target)
