"""Finding and counting values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import require_same_sizes
from dy2static.ir.lib.positions import bin_count, tallied
from dy2static.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, dtype_kind

from ..core.indexing import as_length
from .arguments import as_index_dtype, flat_or_along
from .box import Tensor, read, wrap
from .gathering import take_along_axis
from .signatures import flexible
from .typing import DTypeLike, Integer


@flexible(out=True, input="values")
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in an ascending vector, or in its own row: before its equals, or `right` of them."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise user_error(ValueError, f"side must be 'left' or 'right' and agree with right={right}, but got {side!r}")
    ordered = sorted_sequence if sorter is None else take_along_axis(sorted_sequence, sorter, -1)
    rows, wanted = read(ordered, "sorted_sequence"), read(values, "values")
    if not rows.rank or rows.rank not in (1, wanted.rank):
        raise user_error(ValueError, f"cannot search shape {list(rows.shape)} for values of shape {list(wanted.shape)}")
    require_same_sizes(rows.sizes[:-1], wanted.sizes[: rows.rank - 1], "the leading sizes differ: {} and {}")
    if rows.dtype != wanted.dtype:
        common = FLOAT64 if "f" in (dtype_kind(rows.dtype), dtype_kind(wanted.dtype)) else INT64
        rows, wanted = ops.cast(rows, common), ops.cast(wanted, common)
    found = prim.count_below(rows, wanted, inclusive=right or side == "right")
    return wrap(ops.cast(found, INT32 if out_int32 else INT64))


def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
    name: str | None = None,
) -> Any:
    """The distinct elements, or slices along an axis, always in ascending order.

    On request also where each first occurs, which one each of the input's is, and how often each occurs.
    """
    value, along = flat_or_along(read(x), axis)
    slices, index_dtype = ops.move_axis(value, along, 0), as_index_dtype(dtype)
    count, width = slices.size(0), ops.size_product(slices.sizes[1:])
    rows = ops.reshape(slices, [count, width])

    def sort_by_column(
        step: Value | int, state: Sequence[Value]
    ) -> list[Value]:  # The sort is stable, so the first column goes last.
        keys = ops.take(ops.reshape(ops.narrow(rows, 1, width - 1 - step, 1), [count]), state[0], axis=0)
        return [ops.take(state[0], ops.argsort(keys, axis=0, descending=False), axis=0)]

    positions = ops.arange(count)
    (order,) = sort_by_column(0, [positions]) if value.rank == 1 else for_loop(width, [positions], sort_by_column)
    ordered = ops.take(rows, order, axis=0)
    previous = ops.take(ordered, ops.maximum(positions - 1, positions.like(0)), axis=0)
    is_first = ops.cast(ops.reduce_max.over(ordered.differs(previous), [1]), BOOL) | positions.equals(0)
    firsts = ops.take(order, ops.nonzero(is_first), axis=0)
    groups = ops.cumsum(ops.cast(is_first, INT64), axis=0) - 1
    extras = [firsts] if return_index else []
    if return_inverse:
        extras.append(ops.put(positions, order, groups, axis=0, accumulate=False))
    if return_counts:
        extras.append(tallied(groups, None, firsts.size(0)))
    distinct = wrap(ops.take(value, firsts, axis=along))
    return (distinct, *(wrap(ops.cast(extra, index_dtype)) for extra in extras)) if extras else distinct


def bincount(x: Tensor, weights: Tensor | None = None, minlength: Integer = 0, name: str | None = None) -> Tensor:
    """How often each of 0, 1, ... occurs in a vector, or the sum of its `weights`."""
    value = read(x)
    if value.rank != 1 or value.dtype.kind not in "iu":
        raise user_error(TypeError, f"expected a vector of integers, but got {value.type}")
    value = ops.cast(value, INT64)
    bins = bin_count(value, as_length(minlength), "cannot count negative numbers")
    added = None if weights is None else read(weights, "weights")
    return wrap(tallied(value, added if added is None or added.dtype == FLOAT32 else ops.cast(added, FLOAT64), bins))
