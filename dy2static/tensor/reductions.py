"""Functions that combine or order elements along axes."""

from __future__ import annotations

from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.prim.statistics import element_count
from dy2static.ir.types import BOOL, INT64

from .arguments import as_axes, as_axis, as_length, operands
from .box import Tensor, read, wrap
from .dtypes import as_dtype


def _reduced(reduction: ops.Reduction, value: Value, axis: Any, keepdim: bool) -> Tensor:
    result = reduction.over(value, as_axes(axis, value.rank), keepdim)
    return wrap(ops.identity(result) if result is value else result)


def _nonempty(value: Value, axis: Any) -> Value:
    for each in as_axes(axis, value.rank):
        ops.require(value.size(each) > 0, ValueError, "axis {} is empty, so it has no extreme element", each)
    return value


def _summable(x: Tensor, dtype: Any) -> Value:
    value = read(x)
    return ops.cast(value, as_dtype(dtype) if dtype is not None else value.dtype if value.dtype.kind == "f" else INT64)


def _floating(x: Tensor) -> Value:
    read(x)
    return operands(x, floating=True)[0]


def sum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The sum. Bools and integers are added as int64."""
    return _reduced(ops.reduce_sum, _summable(x, dtype), axis, keepdim)


def mean(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The average, in the dtype of `x`."""
    value = read(x)
    exact = value if value.dtype.kind == "f" else ops.cast(value, as_dtype("float64"))
    return wrap(ops.cast(prim.reduce_mean(exact, axes=as_axes(axis, value.rank), keepdim=bool(keepdim)), value.dtype))


def var(x: Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The variance."""
    value = _floating(x)
    axes = as_axes(axis, value.rank)
    count = element_count(value, axes)
    variance = prim.moments(value, axes)[1] * (count / (count - 1) if unbiased else 1)
    return wrap(variance if keepdim else ops.squeeze(variance, axes))


def std(x: Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The standard deviation."""
    return wrap(ops.sqrt(read(var(x, axis, unbiased, keepdim))))


def max(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The largest element. Ties share its gradient."""
    return _reduced(ops.reduce_max, _nonempty(read(x), axis), axis, keepdim)


def min(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The smallest element. Ties share its gradient."""
    return _reduced(ops.reduce_min, _nonempty(read(x), axis), axis, keepdim)


def all(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether every element is nonzero."""
    return _reduced(ops.reduce_min, ops.cast(read(x), BOOL), axis, keepdim)


def any(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether some element is nonzero."""
    return _reduced(ops.reduce_max, ops.cast(read(x), BOOL), axis, keepdim)


def logsumexp(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    value = _floating(x)
    axes = as_axes(axis, value.rank)
    result = prim.logsumexp(value, axes=axes)
    return wrap(result if keepdim else ops.squeeze(result, axes))


def _along(value: Value, axis: Any) -> tuple[Value, int]:
    """Without an axis, or without dimensions, the tensor counts as flat."""
    if axis is None or not value.rank:
        return ops.reshape(value, [ops.size_product(value.sizes)]), as_axis(axis or 0, 1)
    return value, as_axis(axis, value.rank)


def cumsum(x: Tensor, axis: Any = None, dtype: Any = None, name: str | None = None) -> Tensor:
    """Running sums."""
    value, along = _along(_summable(x, dtype), axis)
    sums = ops.cumsum(value, axis=along)
    return wrap(sums) if axis is None else _like(x, sums)


def _position(x: Tensor, axis: Any, keepdim: bool, dtype: Any, largest: bool) -> Tensor:
    value, along = _along(read(x), axis)
    position = ops.cast(ops.argmax(_nonempty(value, along), axis=along, largest=largest), as_dtype(dtype))
    return wrap(ops.unsqueeze(position, as_axes(axis, x.ndim)) if keepdim else position)


def argmax(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64", name: str | None = None) -> Tensor:
    """The position of the first largest element."""
    return _position(x, axis, keepdim, dtype, largest=True)


def argmin(x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64", name: str | None = None) -> Tensor:
    """The position of the first smallest element."""
    return _position(x, axis, keepdim, dtype, largest=False)


def _order(x: Tensor, axis: int, descending: bool) -> tuple[Value, Value, int]:
    value, along = _along(read(x), axis)
    return value, ops.argsort(value, axis=along, descending=bool(descending)), along


def _like(x: Tensor, result: Value) -> Tensor:
    """Undoes what `_along` does to a tensor without dimensions."""
    return wrap(result if x.ndim else ops.reshape(result, []))


def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None
) -> Tensor:
    """The positions that sort `x`. The sort is always stable."""
    return _like(x, _order(x, axis, descending)[1])


def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None) -> Tensor:
    """`x` sorted along an axis."""
    return _like(x, prim.take_along_axis(*_order(x, axis, descending)))


def topk(
    x: Tensor, k: Any, axis: int | None = None, largest: bool = True, sorted: bool = True, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The `k` largest elements along an axis, in order, and their positions."""
    value, order, along = _order(x, -1 if axis is None else axis, largest)
    count, size = as_length(k), value.size(along)
    ops.require(count <= size, ValueError, "k is {}, but the axis has only {} elements", count, size)
    order = ops.narrow(order, along, 0, count)
    return _like(x, prim.take_along_axis(value, order, along)), _like(x, order)
