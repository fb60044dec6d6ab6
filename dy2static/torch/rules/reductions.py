"""Ops that combine or order elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.lib.arranging import flat
from dy2static.ir.prim.statistics import element_count
from dy2static.ir.types import BOOL, INT32, UINT8, compute_dtype

from ...core.indexing import as_size
from ...core.number import Number
from ..dtypes import Scalar, converted, floating, is_float, ours, summed
from ..state import Declined
from .registry import axes_of, axis_of, rule

Dims: TypeAlias = int | Sequence[int] | None


def _as(x: Value, dtype: torch.dtype | None) -> Value:
    return x if dtype is None else ops.cast(x, ours(dtype))


def _kept(x: Value, axes: Sequence[int], keepdim: bool) -> Value:
    return x if keepdim else ops.squeeze(x, axes)


def _require_elements(x: Value, axes: Sequence[int], error: type[Exception] = IndexError) -> None:
    for axis in axes:
        ops.require(x.size(axis) > 0, error, "Expected the reduction dim to have a non-zero size")


@rule("sum sum.dim_IntList")
def sum_(x: Value, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Value:
    x = ops.cast(x, summed(x.dtype, dtype))
    return (ops.reduce_max if x.dtype == BOOL else ops.reduce_sum).over(x, axes_of(dim, x.rank), keepdim)


@rule("mean mean.dim")
def mean(x: Value, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Value:
    x = _as(x, dtype)
    return prim.reduce_mean(x, axes=tuple(axes_of(dim, x.rank)), keepdim=keepdim) if x.rank else x


def _extreme(reduction: ops.Reduction) -> Callable[..., Value]:
    def extreme(x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
        _require_elements(x, axes := axes_of(dim, x.rank), RuntimeError if dim in (None, [], ()) else IndexError)
        return reduction.over(x, axes, keepdim)

    return extreme


def _quantifier(reduction: ops.Reduction) -> Callable[..., Value]:
    def quantifier(x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
        found = reduction.over(ops.cast(x, BOOL), [] if dim == [] else axes_of(dim, x.rank), keepdim)
        return ops.cast(found, UINT8 if x.dtype == UINT8 else BOOL)

    return quantifier


def _position(largest: bool) -> Callable[..., Value]:
    def position(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is None or not x.rank:
            return ops.reshape(position(flat(x), 0), [1] * (x.rank * keepdim))
        _require_elements(x, [axis := axis_of(dim, x.rank)])
        found = ops.argmax(ops.cast(x, INT32) if x.dtype == BOOL else x, axis=axis, largest=largest)
        return ops.unsqueeze(found, [axis]) if keepdim else found

    return position


def _with_position(largest: bool) -> Callable[..., tuple[Value, Value]]:
    def extreme(x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
        """Of several that are equal, the first takes the whole gradient."""
        index, axes = _position(largest)(x, dim, True), axes_of(dim, x.rank)
        if x.rank and x.requires_grad:
            values = prim.take_along_axis(x, index, axes[0])
        else:
            values = (ops.reduce_max if largest else ops.reduce_min).over(x, axes, keepdim=True)
        return _kept(values, axes, keepdim), _kept(index, axes, keepdim)

    return extreme


for _name, _reduction, _largest in (("max", ops.reduce_max, True), ("min", ops.reduce_min, False)):
    rule(f"{_name} a{_name}")(_extreme(_reduction))
    rule(f"arg{_name}")(_position(_largest))
    rule(f"{_name}.dim")(_with_position(_largest))
rule("any any.dim any.dims")(_quantifier(ops.reduce_max))
rule("all all.dim all.dims")(_quantifier(ops.reduce_min))


def _variance(x: Value, dim: Dims, correction: Scalar | None, keepdim: bool) -> Value:
    x, axes = ops.cast(x, compute_dtype(x.dtype)), tuple(axes_of(dim, x.rank))
    deviation = x - prim.reduce_mean(x, axes=axes, keepdim=True)
    freedom = element_count(x, axes) - converted(1 if correction is None else correction, x.dtype)
    return ops.reduce_sum.over(deviation * deviation, axes, keepdim) / ops.maximum(freedom, x.like(0))


@rule("var.correction")
def var(x: Value, dim: Dims = None, *, correction: Scalar | None = None, keepdim: bool = False) -> Value:
    return ops.cast(_variance(x, dim, correction, keepdim), x.dtype)


@rule("std.correction")
def std(x: Value, dim: Dims = None, *, correction: Scalar | None = None, keepdim: bool = False) -> Value:
    """Where all are equal, the gradient is zero."""
    variance = _variance(x, dim, correction, keepdim)
    is_zero = variance.equals(0)
    return ops.cast(ops.where(is_zero, 0, prim.sqrt(ops.where(is_zero, 1, variance))), x.dtype)


@rule("logsumexp")
def logsumexp(x: Value, dim: Sequence[int], keepdim: bool = False) -> Value:
    x, axes = ops.cast(x, floating(x.dtype)), axes_of(dim, x.rank)
    return _kept(prim.logsumexp(x, axes=tuple(axes)), axes, keepdim)


@rule("linalg_vector_norm")
def vector_norm(
    x: Value, ord: Any = 2, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Value:
    x, axes = _as(x, dtype), axes_of(dim, x.rank)
    if type(ord) is Number or not ord >= 1:
        raise Declined
    if ord in (1, math.inf):
        return (ops.reduce_sum if ord == 1 else ops.reduce_max).over(ops.absolute(x), axes, keepdim)
    found = prim.vector_norm(ops.cast(x, compute_dtype(x.dtype)), p=float(ord), axes=tuple(axes))
    return ops.cast(_kept(found, axes, keepdim), x.dtype)


def _along(function: Callable[[Value, int], Any], x: Value, dim: int) -> Any:
    """A tensor without dimensions is taken as a vector."""
    axis = axis_of(dim, x.rank)
    if x.rank:
        return function(x, axis)
    found = function(flat(x), 0)
    return ops.reshape(found, []) if isinstance(found, Value) else tuple(ops.reshape(each, []) for each in found)


@rule("cumsum")
def cumsum(x: Value, dim: int, *, dtype: torch.dtype | None = None) -> Value:
    if (wanted := summed(x.dtype, dtype)) == BOOL:
        raise Declined
    found: Value = _along(lambda each, axis: ops.cumsum(each, axis=axis), ops.cast(x, wanted), dim)
    return found


def _normalizing(op: Any) -> Callable[..., Value]:
    def normalized(x: Value, dim: int, option: Any = None) -> Value:
        """`option` is a dtype, or whether to give float32."""
        x = _as(x, torch.float32 if option is True else option or None)
        found: Value = _along(lambda each, axis: op(each, axis=axis), x, dim)
        return found

    return normalized


softmax = rule("softmax.int _softmax")(_normalizing(prim.softmax))
rule("log_softmax.int _log_softmax")(_normalizing(prim.log_softmax))


@rule("_safe_softmax")
def safe_softmax(x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    """A row that is masked throughout gives zeros."""
    is_masked = ops.reduce_max.over(ops.detach(x), axes_of(dim, x.rank), keepdim=True).equals(-math.inf)
    return ops.where(is_masked, 0, softmax(ops.where(is_masked, 0, x), dim, dtype))


def _ordered(x: Value, axis: int, descending: bool, count: Any = None) -> tuple[Value, Value]:
    keys = x if is_float(x.dtype) or x.dtype != BOOL else ops.cast(x, INT32)
    order = ops.argsort(keys, axis=axis, descending=descending)
    if count is not None:
        count = as_size(count)
        for fits in (count >= 0, count <= x.size(axis)):
            ops.require(fits, RuntimeError, "selected index k out of range")
        order = ops.narrow(order, axis, 0, count)
    return prim.take_along_axis(x, order, axis), order


@rule("sort sort.stable")
def sort(x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    return _along(lambda each, axis: _ordered(each, axis, descending), x, dim)


@rule("topk")
def topk(x: Value, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """Of equal elements the first come first. PyTorch leaves that open."""
    if not sorted:
        raise Declined
    return _along(lambda each, axis: _ordered(each, axis, largest, k if x.rank else None), x, dim)
