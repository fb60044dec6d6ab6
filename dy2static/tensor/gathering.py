"""Reading at positions that a tensor holds. An index may count from the end; out of range it raises."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import flat, require_same_sizes
from dy2static.ir.types import BOOL, INT64

from .arguments import as_axis, fill_value
from .box import Tensor, read, wrap
from .signatures import F, axis_before_index, flexible, is_integer, standing_for
from .typing import Operand
from .writing import delivered


def positions_along(value: Value, index: Tensor, axis: int | None) -> tuple[Value, int]:
    """The checked positions of an index that is a scalar, a vector or a column, and the axis."""
    positions = read(index, "index")
    if positions.rank == 2:
        width = positions.size(1)
        ops.require(ops.same_size(width, 1), ValueError, "the index must be a vector, but has {} columns", width)
        positions = ops.squeeze(positions, [1])
    if positions.rank > 1 or not value.rank:
        raise user_error(
            ValueError, f"cannot index shape {list(value.shape)} by an index of shape {list(positions.shape)}"
        )
    along = as_axis(0 if axis is None else axis, value.rank)
    return ops.checked_index(positions, value.size(along)), along


def or_with_dim(other_form: Callable[..., Tensor]) -> Callable[[F], F]:
    """Send a call that has an axis before the index, or a `dim=`, to `other_form`."""

    def decorate(function: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Tensor:
            has_dim = is_integer(args[1]) if len(args) > 1 else "dim" in kwargs
            return (other_form if has_dim else function)(*args, **kwargs)

        return standing_for(call, function)

    return decorate


def _gather_elements(input: Tensor, dim: int, index: Tensor, out: Tensor | None = None) -> Tensor:
    return delivered(take_along_axis(input, index, dim, broadcast=False), out)


@or_with_dim(_gather_elements)
def gather(
    x: Tensor, index: Tensor, axis: int | None = None, name: str | None = None, out: Tensor | None = None
) -> Tensor:
    """The slices of `x` at the positions `index`, a scalar or a vector, along an axis.

    `gather(input, dim, index)` is `take_along_axis` without broadcasting.
    """
    value = read(x)
    positions, along = positions_along(value, index, axis)
    return delivered(wrap(ops.take(value, positions, axis=along)), out)


@flexible(out=True, respell=axis_before_index)
def index_select(x: Tensor, index: Tensor, axis: int = 0, name: str | None = None) -> Tensor:
    """The slices of `x` at a vector of positions along an axis."""
    value = read(x)
    positions, along = positions_along(value, index, axis)
    return wrap(ops.take(value, positions, axis=along))


def rows_at(value: Value, index: Tensor) -> tuple[Value, Value]:
    """`value` with the axes that the coordinates in `index` span made one, and the positions along it."""
    coordinates = read(index, "index")
    depth = coordinates.shape[-1] if coordinates.rank else None
    if coordinates.rank and not isinstance(depth, int):
        depth = int(wrap(coordinates).shape[-1])  # Refuses: it decides the rank of the result.
    if not isinstance(depth, int) or depth > value.rank:
        raise user_error(
            ValueError, f"an index of shape {list(coordinates.shape)} holds no coordinates in {list(value.shape)}"
        )
    leading, last = coordinates.sizes[:-1], coordinates.rank - 1
    rows = ops.full(leading, 0, INT64)
    for axis in range(depth):
        column = ops.reshape(ops.narrow(coordinates, last, axis, 1), leading)
        rows = rows * value.size(axis) + ops.checked_index(column, value.size(axis))
    return ops.reshape(value, [ops.size_product(value.sizes[:depth]), *value.sizes[depth:]]), rows


def gather_nd(x: Tensor, index: Tensor, name: str | None = None) -> Tensor:
    """The elements or slices of `x` at the coordinates that lie along the last axis of `index`."""
    return wrap(ops.take(*rows_at(read(x), index), axis=0))


def index_along(value: Value, indices: Tensor, axis: int, broadcast: bool) -> tuple[Value, Value, int]:
    """`value`, the checked index and the axis. Off the axis the two are broadcast, or the index must fit inside."""
    index = read(indices, "indices")
    if index.rank != value.rank or not value.rank:
        raise user_error(
            ValueError, f"the index must have the rank of the tensor: got {list(index.shape)} and {list(value.shape)}"
        )
    along, last = as_axis(axis, value.rank), value.rank - 1
    index = ops.checked_index(index, value.size(along))
    if not broadcast:
        require_inside(index.sizes, value.sizes, but=along)
        return value, index, along
    if all(value.shape[other] == index.shape[other] for other in range(value.rank) if other != along):
        return value, index, along
    moved = ops.broadcast_together(*(ops.move_axis(each, along, last) for each in (value, index)), spare=1)
    common = [
        b if a_dim == 1 else a for a, b, a_dim in zip(moved[0].sizes, moved[1].sizes, moved[0].shape, strict=True)
    ]
    value, index = (ops.move_axis(ops.broadcast_to(x, [*common[:-1], x.size(-1)]), last, along) for x in moved)
    return value, index, along


def require_inside(inner: Sequence[Size], outer: Sequence[Size], but: int | None = None) -> None:
    for axis, pair in enumerate(zip(inner, outer, strict=True)):
        if axis != but:
            ops.require(pair[0] <= pair[1], ValueError, "the index has size {} where the tensor has only {}", *pair)


@flexible(out=True, input="arr")
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """One element of `arr` for each of `indices`, which gives its position along the axis."""
    return wrap(prim.take_along_axis(*index_along(read(arr, "arr"), indices, axis, broadcast)))


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """From each row of a matrix, the elements at the positions in the same row of `index`."""
    value, positions = read(x), read(index, "index")
    if (value.rank, positions.rank) != (2, 2):
        raise user_error(ValueError, f"expected two matrices, but got {value.rank} and {positions.rank} dimensions")
    require_same_sizes([value.size(0)], [positions.size(0)], "x has {} rows, but index has {}")
    return take_along_axis(x, index, 1)


def _with_mask(x: Tensor, mask: Tensor) -> Sequence[Value]:
    return ops.broadcast_together(read(x), ops.cast(read(mask, "mask"), BOOL))


@flexible(out=True)
def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """The elements where the mask holds, as a vector. The two broadcast."""
    value, chosen = _with_mask(x, mask)
    chosen = chosen | ops.full(value.sizes, False, BOOL)
    return wrap(ops.take(flat(ops.broadcast_to(value, chosen.sizes)), ops.nonzero(chosen), axis=0))


@flexible()
def masked_fill(x: Tensor, mask: Tensor, value: Operand, name: str | None = None) -> Tensor:
    """`value` where the mask holds, else `x`, in the dtype of `x`."""
    kept, chosen = _with_mask(x, mask)
    return wrap(ops.select(*ops.broadcast_together(chosen, fill_value(value, kept.dtype), kept)))
