"""Ops that read and write at positions held in a tensor."""

from __future__ import annotations

from .. import dims
from ..dispatch import Op, Size, Value
from ..types import BOOL, INDEX, INT64, Array, ArrayModule, TensorType
from .elementwise import cast, common_dtype
from .sizes import as_index

OUT_OF_RANGE = "index {} is out of range for a dimension of size {}"


def index_error(index: int, size: int) -> IndexError:
    return IndexError(OUT_OF_RANGE.format(index, size))


def _check_index_type(index: TensorType, size: TensorType, *, wrap: bool) -> TensorType:
    if index.dtype != INT64 or size != INDEX:
        raise TypeError(f"an index must be an integer, but got {index.dtype}")
    return TensorType(index.shape, INT64)


def _check_index_kernel(xp: ArrayModule, index: Array, size: Array, *, wrap: bool) -> Array:
    outside = (index >= size) | (index < (-size if wrap else 0))
    if outside.any():
        raise index_error(int(index.ravel()[outside.argmax()]), int(size))
    return xp.where(index < 0, index + size, index) if wrap else index


def _take_type(x: TensorType, index: TensorType, *, axis: int) -> TensorType:
    if index.dtype != INT64:
        raise TypeError(f"an index must be int64, but got {index.dtype}")
    return x.with_shape(x.shape[:axis] + index.shape + x.shape[axis + 1 :])


def _put_type(x: TensorType, index: TensorType, update: TensorType, *, axis: int, accumulate: bool) -> TensorType:
    wanted = _take_type(x, index, axis=axis).shape
    if len(wanted) != len(update.shape) or not all(map(dims.can_equal, wanted, update.shape)):
        raise ValueError(f"expected an update of shape {list(wanted)}, but got {list(update.shape)}")
    return TensorType(x.shape, common_dtype((x, update)))


def _put_kernel(xp: ArrayModule, x: Array, index: Array, update: Array, *, axis: int, accumulate: bool) -> Array:
    result, position = x.copy(), (*[slice(None)] * axis, index)
    if accumulate:
        xp.add.at(result, position, update)
    else:
        result[position] = update
    return result


def _nonzero_type(mask: TensorType) -> TensorType:
    if mask.dtype != BOOL:
        raise TypeError(f"a mask must be bool, but got {mask.dtype}")
    return TensorType((dims.fresh(),), INT64)


# Raises `IndexError` unless every index is in range. With `wrap`, negative ones count from the end.
check_index = Op(
    "check_index",
    _check_index_type,
    _check_index_kernel,
    effect=True,
    differentiable=False,
    host_operands=slice(1, None),
)
take = Op("take", _take_type, lambda xp, x, index, axis: xp.take(x, index, axis=axis), trusts_operands=True)
# Of several writes to one position the last stays, unless they accumulate.
put = Op("put", _put_type, _put_kernel, writes=True, trusts_operands=True)
# The positions of the true elements, counted in the flattened mask.
nonzero = Op("nonzero", _nonzero_type, lambda xp, mask: xp.flatnonzero(mask).astype(INT64), differentiable=False)


def checked_index(index: Value, size: Size, wrap: bool = True) -> Value:
    return check_index(cast(index, INT64) if index.dtype.kind in "iu" else index, as_index(size), wrap=wrap)
