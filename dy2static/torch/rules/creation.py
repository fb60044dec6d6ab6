"""Ops that make a tensor, or a copy of one. Options for the device and the layout are not a rule's business."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.lib.elementwise import ceil
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.types import BOOL, FLOAT64, INT64, DType

from ...core.indexing import as_length
from ...core.number import Number, as_number, number_dtype
from ..box import TorchBox
from ..dtypes import Operand, Scalar, converted, default, is_float, of_scalar, ours, result_type, stored
from ..state import Declined
from .pointwise import together
from .registry import rule


def _filled(sizes: Sequence[Size], value: Operand, dtype: DType) -> Value:
    if isinstance(value, (int, float)) and value in (0, 1) and str(value)[0] != "-":
        return ops.full(sizes, dtype.type(value).item(), dtype)
    return ops.broadcast_to(stored(value, dtype), sizes)


def _chosen(dtype: torch.dtype | None, otherwise: DType) -> DType:
    return otherwise if dtype is None else ours(dtype)


@rule("full")
def full(size: Sequence[Any], value: Scalar, *, dtype: torch.dtype | None = None, **_: object) -> Value:
    return _filled([*map(as_length, size)], value, _chosen(dtype, of_scalar(value)))


@rule("full_like")
def full_like(x: Value, value: Scalar, *, dtype: torch.dtype | None = None, **_: object) -> Value:
    return _filled(x.sizes, value, _chosen(dtype, x.dtype))


@rule("new_full")
def new_full(x: Value, size: Sequence[Any], value: Scalar, *, dtype: torch.dtype | None = None, **_: object) -> Value:
    return _filled([*map(as_length, size)], value, _chosen(dtype, x.dtype))


@rule("scalar_tensor")
def scalar_tensor(value: Scalar, *, dtype: torch.dtype | None = None, **_: object) -> Value:
    return stored(value, _chosen(dtype, default()))


def _with(function: Callable[..., Value], value: float) -> Callable[..., Value]:
    return lambda *args, **options: function(*args, value, **options)


for _name, _value in (("zeros", 0.0), ("ones", 1.0), ("empty", 0.0)):
    rule("empty.memory_format" if _name == "empty" else _name)(_with(full, _value))
    rule(f"{_name}_like")(_with(full_like, _value))
    rule(f"new_{_name}")(_with(new_full, _value))


@rule("empty_strided empty_permuted")
def empty_strided(size: Sequence[Any], layout: Sequence[Any], /, **options: Any) -> Value:
    return full(size, 0.0, **options)


@rule("new_empty_strided")
def new_empty_strided(x: Value, size: Sequence[Any], stride: Sequence[Any], **options: Any) -> Value:
    return new_full(x, size, 0, **options)


def _overwritten(x: Value, new: Value) -> Value:
    """What is overwritten gets a gradient of zeros."""
    return ops.select(ops.scalar(True, BOOL), new, x) if x.requires_grad else new


@rule("fill.Scalar fill.Tensor zero")
def fill(x: Value, value: Operand = 0) -> Value:
    return _overwritten(x, _filled(x.sizes, value, x.dtype))


@rule("copy")
def copy(x: Value, source: Operand, non_blocking: bool = False) -> Value:
    return _overwritten(x, ops.broadcast_to(stored(source, x.dtype), x.sizes))


@rule("clone _to_copy lift_fresh_copy")
def clone(x: Value, *, dtype: torch.dtype | None = None, **_: object) -> Value:
    return ops.cast(x, _chosen(dtype, x.dtype))


@rule("arange arange.start arange.start_step")
def arange(*bounds: Any, dtype: torch.dtype | None = None, **_: object) -> Value:
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    are_whole = all(number_dtype(each) != FLOAT64 for each in bounds)
    wanted, wide = _chosen(dtype, INT64 if are_whole else default()), INT64 if are_whole else FLOAT64
    if not are_whole and not is_float(wanted):
        raise Declined
    first, last, stride = (converted(each, wide) for each in (start, end, step))
    length: Size
    if Number not in map(type, bounds):
        length = -int((start - end) // step) if are_whole else -int(-((end - start) / step) // 1)
    elif len(bounds) == 1 and are_whole:
        length = as_length(end)
    else:
        is_bounded = stride.differs(0) & ((last - first) * ops.sign(stride) >= 0)
        ops.require(is_bounded, RuntimeError, "upper bound and lower bound inconsistent with step sign")
        if are_whole:
            length = last - first if type(step) is int and step == 1 else -((first - last) // stride)
        else:
            length = with_symbol(ops.cast(ceil((last - first) / stride), INT64))
    return ops.cast(ops.arange(length, wide) * stride + first, wanted)


@rule("item _local_scalar_dense", takes_boxes=True)
def item(x: TorchBox) -> Any:
    return x.item()


@rule("equal")
def equal(x: Value, y: Value) -> Any:
    if x.shape != y.shape:
        raise Declined
    return as_number(ops.reduce_min.over(Value.equals(*together(result_type(x, y), x, y))))
