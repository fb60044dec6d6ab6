"""Functions that combine or order elements along axes."""

from __future__ import annotations

from typing import NamedTuple

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import merged_in_front
from dy2static.ir.prim.statistics import element_count
from dy2static.ir.types import BOOL, FLOAT64, INT64, compute_dtype, dtype_kind

from ..core.indexing import as_length
from .arguments import as_axes, as_index_dtype, fill_value, flat_or_along, operands
from .box import Tensor, read, wrap
from .dtypes import as_dtype
from .signatures import Call, Keywords, Positional, flexible
from .typing import Axes, DTypeLike, Integer, Real
from .writing import delivered


def _reduced(reduction: ops.Reduction, value: Value, axis: Axes, keepdim: bool) -> Tensor:
    result = reduction.over(value, as_axes(axis, value.rank), keepdim)
    return wrap(ops.identity(result) if result is value else result)


def _nonempty(value: Value, axis: Axes) -> Value:
    for each in as_axes(axis, value.rank):
        ops.require(value.size(each) > 0, ValueError, "axis {} is empty, so it has no extreme element", each)
    return value


def _summable(x: Tensor, dtype: DTypeLike) -> Value:
    value = read(x)
    return ops.cast(
        value, as_dtype(dtype) if dtype is not None else value.dtype if dtype_kind(value.dtype) in "fc" else INT64
    )


def _floating(x: Tensor) -> Value:
    read(x)
    return operands(x, floating=True)[0]


def _converted(x: Tensor, dtype: DTypeLike) -> Value:
    return read(x) if dtype is None else ops.cast(read(x), as_dtype(dtype))


def _widened(value: Value) -> Value:
    """A total can overflow float16 where the statistic made from it does not."""
    return ops.cast(value, compute_dtype(value.dtype) if dtype_kind(value.dtype) == "f" else FLOAT64)


def _keepdim_for_dtype(args: Positional, kwargs: Keywords) -> Call:
    """A bool in the third place is `keepdim`, and a dtype may then follow it."""
    if len(args) < 3 or not isinstance(args[2], bool):
        return args, kwargs
    return args[:2], dict(**dict(zip(("keepdim", "dtype", "name"), args[2:], strict=False)), **kwargs)


@flexible(out=True, respell=_keepdim_for_dtype)
def sum(
    x: Tensor, axis: Axes = None, dtype: DTypeLike = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The sum. Bools and integers are added as int64."""
    return _reduced(ops.reduce_sum, _summable(x, dtype), axis, keepdim)


@flexible(out=True)
def mean(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None, *, dtype: DTypeLike = None
) -> Tensor:
    """The average, by default in the dtype of `x`."""
    value = _converted(x, dtype)
    axes = as_axes(axis, value.rank)
    average = ops.by_parts(lambda part: prim.reduce_mean(_widened(part), axes=axes, keepdim=bool(keepdim)), value)
    return wrap(ops.cast(average, value.dtype))


def _freedom(value: Value, axes: tuple[int, ...], correction: Real) -> Value:
    return ops.maximum(element_count(value, axes) - fill_value(correction, value.dtype), value.like(0))


def _variance(value: Value, axis: Axes, correction: Real, keepdim: bool) -> Value:
    wide, axes = _widened(value), as_axes(axis, value.rank)
    variance = prim.moments(wide, axes)[1] * (element_count(wide, axes) / _freedom(wide, axes, correction))
    return variance if keepdim else ops.squeeze(variance, axes)


@flexible(out=True)
def var(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: Real = 1,
) -> Tensor:
    """The squared deviations over their count less `correction`, which `unbiased` sets to 1 or 0."""
    if unbiased is not None and correction != 1:
        raise user_error(ValueError, "give `unbiased` or `correction`, not both")
    value = _floating(x)
    return wrap(ops.cast(_variance(value, axis, correction if unbiased is None else unbiased, keepdim), value.dtype))


@flexible()
def std(x: Tensor, axis: Axes = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The standard deviation."""
    value = _floating(x)
    wide, axes = _widened(value), as_axes(axis, value.rank)
    # As a norm, it has the gradient 0 where the elements are equal.
    spread = prim.vector_norm(wide - prim.statistics.mean(wide, axes), p=2.0, axes=axes)
    spread = spread / ops.sqrt(_freedom(wide, axes, unbiased))
    return wrap(ops.cast(spread if keepdim else ops.squeeze(spread, axes), value.dtype))


def max(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The largest element. Ties share its gradient."""
    return _reduced(ops.reduce_max, _nonempty(read(x), axis), axis, keepdim)


def min(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The smallest element. Ties share its gradient."""
    return _reduced(ops.reduce_min, _nonempty(read(x), axis), axis, keepdim)


@flexible(out=True)
def amax(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The largest element, as by `max`."""
    return max(x, axis, keepdim)


@flexible(out=True)
def amin(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The smallest element, as by `min`."""
    return min(x, axis, keepdim)


def count_nonzero(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """How many elements are not zero."""
    return _reduced(ops.reduce_sum, ops.cast(ops.cast(read(x), BOOL), INT64), axis, keepdim)


@flexible(out=True)
def all(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether every element is nonzero."""
    return _reduced(ops.reduce_min, ops.cast(read(x), BOOL), axis, keepdim)


@flexible(out=True)
def any(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether some element is nonzero."""
    return _reduced(ops.reduce_max, ops.cast(read(x), BOOL), axis, keepdim)


@flexible(out=True)
def logsumexp(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    value = _floating(x)
    axes = as_axes(axis, value.rank)
    result = prim.logsumexp(value, axes=axes)
    return wrap(result if keepdim else ops.squeeze(result, axes))


@flexible(out=True)
def cumsum(x: Tensor, axis: int | None = None, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Running sums."""
    value, along = flat_or_along(_summable(x, dtype), axis)
    sums = ops.cumsum(value, axis=along)
    return wrap(sums) if axis is None else _like(x, sums)


def _running_products(value: Value, axis: int) -> Value:
    """In float64, where a partial product is unlikely to overflow if the whole does not."""
    wide = ops.cast(value, FLOAT64) if dtype_kind(value.dtype) == "f" else value
    return ops.cast(prim.scan(wide, ops.arange(value.size(axis)), combine="multiply", axis=axis), value.dtype)


@flexible(out=True)
def cumprod(x: Tensor, dim: int | None = None, *, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """Running products."""
    products = _running_products(*flat_or_along(_converted(x, dtype), dim))
    return wrap(products) if dim is None else _like(x, products)


@flexible()
def prod(
    x: Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    dtype: DTypeLike = None,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The product. Its gradient is exact at zeros too."""
    value = _converted(x, dtype)
    axes = as_axes(axis, value.rank)
    count, *kept = (rows := merged_in_front(value, axes)).sizes
    factors = ops.concat([ops.full([1, *kept], 1, value.dtype), rows], 0)
    product = ops.reshape(ops.narrow(_running_products(factors, 0), 0, count, 1), kept)
    return delivered(wrap(ops.unsqueeze(product, axes) if keepdim else product), out)


def _position(x: Tensor, axis: int | None, keepdim: bool, dtype: DTypeLike, largest: bool) -> Tensor:
    value, along = flat_or_along(read(x), axis)
    position = ops.cast(ops.argmax(_nonempty(value, along), axis=along, largest=largest), as_index_dtype(dtype))
    return wrap(ops.unsqueeze(position, as_axes(axis, x.ndim)) if keepdim else position)


@flexible()
def argmax(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """The position of the first largest element."""
    return _position(x, axis, keepdim, dtype, largest=True)


@flexible()
def argmin(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """The position of the first smallest element."""
    return _position(x, axis, keepdim, dtype, largest=False)


def _order(x: Tensor, axis: int, descending: bool) -> tuple[Value, Value, int]:
    value, along = flat_or_along(read(x), axis)
    return value, ops.argsort(value, axis=along, descending=bool(descending)), along


def _like(x: Tensor, result: Value) -> Tensor:
    """Undoes what `flat_or_along` does to a tensor without dimensions."""
    return wrap(result if x.ndim else ops.reshape(result, []))


@flexible()
def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None
) -> Tensor:
    """The positions that sort `x`. The sort is always stable."""
    return _like(x, _order(x, axis, descending)[1])


def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None) -> Tensor:
    """`x` sorted along an axis."""
    return _like(x, prim.take_along_axis(*_order(x, axis, descending)))


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


@flexible(out=True)
def topk(
    x: Tensor, k: Integer, axis: int | None = None, largest: bool = True, sorted: bool = True, name: str | None = None
) -> TopK:
    """The `k` largest elements along an axis, in order, and their positions."""
    value, order, along = _order(x, -1 if axis is None else axis, largest)
    count, size = as_length(k), value.size(along)
    ops.require(count <= size, ValueError, "k is {}, but the axis has only {} elements", count, size)
    order = ops.narrow(order, along, 0, count)
    return TopK(_like(x, prim.take_along_axis(value, order, along)), _like(x, order))
