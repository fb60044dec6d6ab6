"""Copies of a tensor with new elements at positions that another holds."""

from __future__ import annotations

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import flat
from dy2static.ir.types import INT64, dtype_kind

from .arguments import fill_value
from .box import Tensor, read, wrap
from .gathering import index_along, or_with_dim, positions_along, require_inside, rows_at
from .signatures import axis_before_index, flexible
from .typing import Operand
from .writing import delivered

_COMBINERS = {"mul": "multiply", "multiply": "multiply", "amax": "maximum", "amin": "minimum"}
_REDUCTIONS = ("assign", "add", "mean", *_COMBINERS)


def _set(x: Value, index: Value, update: Value) -> Value:
    return ops.put(x, index, update, axis=0, accumulate=False)


def _add(x: Value, index: Value, update: Value) -> Value:
    return ops.put(x, index, update, axis=0, accumulate=True)


def _combined(x: Value, index: Value, update: Value, combine: str) -> Value:
    """The updates of each position, folded into one. Sorting makes them neighbours, and the last write stays."""
    order = ops.argsort(index, axis=0, descending=False)
    index, update = ops.take(index, order, axis=0), ops.take(update, order, axis=0)
    earlier = ops.arange(index.size(0)) - prim.count_below(index, index, inclusive=False)
    return _set(x, index, prim.scan(update, earlier, combine=combine, axis=0))


def _averaged(x: Value, index: Value, update: Value, counted: Value) -> Value:
    """The mean of each position's `counted` updates, and `x` where there is none."""
    counts = _add(ops.full(x.sizes, 0, INT64), index, ops.cast(counted, INT64))
    total, divisor = _add(ops.zeros_like(x), index, ops.where(counted, update, 0)), ops.maximum(counts, counts.like(1))
    mean = total / ops.cast(divisor, x.dtype) if dtype_kind(x.dtype) == "f" else ops.cast(total, INT64) // divisor
    return ops.where(counts > 0, ops.cast(mean, x.dtype), x)


def _reduced_into(x: Value, index: Value, update: Value, reduce: str, include_self: bool) -> Value:
    """All three are vectors."""
    if reduce == "assign":
        return _set(x, index, update)
    if reduce == "add":
        return _add(x if include_self else _set(x, index, ops.zeros_like(update)), index, update)
    if include_self:
        index, update = ops.concat([ops.arange(x.size(0)), index], 0), ops.concat([x, update], 0)
    if reduce == "mean":
        return _averaged(x, index, update, index >= 0)
    if _COMBINERS[reduce] == "multiply":
        return _combined(x, index, update, "multiply")
    extreme = _combined(ops.detach(x), index, ops.detach(update), _COMBINERS[reduce])
    if not (x.requires_grad or update.requires_grad):
        return extreme
    ties = update.equals(ops.take(extreme, index, axis=0))  # They share the gradient evenly.
    return ops.replace_data(_averaged(x, index, update, ties), extreme)


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Operand,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """`arr` with `values` at the positions `indices` along an axis.

    `reduce` says how those that meet combine, with the old element too under `include_self`:
    "assign" (the last stays), "add", "mul", "mean", "amax" or "amin".
    """
    if reduce not in _REDUCTIONS:
        raise user_error(ValueError, f"reduce must be one of {', '.join(_REDUCTIONS)}, but got {reduce!r}")
    value, index, along = index_along(read(arr, "arr"), indices, axis, broadcast)
    update = fill_value(values, value.dtype)
    if not broadcast and update.rank == index.rank and any(dim != 1 for dim in update.shape):
        require_inside(index.sizes, update.sizes)
        update = ops.window(update, [0] * index.rank, index.sizes)
    x, positions, update = map(
        flat, (value, prim.flat_positions(value, index, along), ops.broadcast_to(update, index.sizes))
    )
    return wrap(ops.reshape(_reduced_into(x, positions, update, reduce, include_self), value.sizes))


def _scatter_elements(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    reduce: str | None = None,
    out: Tensor | None = None,
    value: Operand | None = None,
) -> Tensor:
    new = value if src is None else src
    if new is None or (src is not None and value is not None):
        raise user_error(TypeError, "give either `src` or `value`")
    return delivered(put_along_axis(input, index, new, dim, reduce or "assign", broadcast=False), out)


@or_with_dim(_scatter_elements)
def scatter(
    x: Tensor,
    index: Tensor,
    updates: Tensor,
    overwrite: bool = True,
    name: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`x` with the rows `index` replaced by the last of their `updates`, or without `overwrite` by their sum.

    `scatter(input, dim, index, src)` is `put_along_axis` without broadcasting.
    """
    value, rows = read(x), read(updates, "updates")
    positions, _ = positions_along(value, index, 0)
    if positions.rank and rows.rank:
        require_inside(positions.sizes, rows.sizes[:1])
        rows = ops.narrow(rows, 0, 0, positions.size(0))
    if overwrite:
        return delivered(wrap(_set(value, positions, rows)), out)
    return delivered(wrap(_add(_set(value, positions, ops.zeros_like(rows)), positions, rows)), out)


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: str | None = None) -> Tensor:
    """`x` with `updates` added at the coordinates that lie along the last axis of `index`."""
    value = read(x)
    return wrap(ops.reshape(_add(*rows_at(value, index), read(updates, "updates")), value.sizes))


@flexible(out=True, respell=axis_before_index, source="value")
def index_add(
    x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: Operand = 1, name: str | None = None
) -> Tensor:
    """`x` with the slices of `alpha * value` added at the positions `index` along an axis."""
    old, added = read(x), read(value, "value")
    positions, along = positions_along(old, index, axis)
    return wrap(ops.put(old, positions, added * fill_value(alpha, added.dtype), axis=along, accumulate=True))
