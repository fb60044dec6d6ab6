"""Ops that move elements without computing on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .. import dims
from ..dims import Dim
from ..dispatch import Op, Size, Value
from ..types import Array, ArrayModule, TensorType
from .elementwise import common_dtype, where
from .sizes import Pattern, as_index, fill_dims, fill_numbers, fill_shape, known_dim, split_sizes


def _reshape_type(x: TensorType, *sizes: TensorType, shape: Pattern) -> TensorType:
    target = fill_shape(shape, sizes)
    if not dims.can_equal(dims.product(x.shape), dims.product(target)):
        raise ValueError(f"cannot reshape {list(x.shape)} into {list(target)}")
    return x.with_shape(target)


def _transpose_type(x: TensorType, *, perm: tuple[int, ...]) -> TensorType:
    if sorted(perm) != list(range(len(x.shape))):
        raise ValueError(f"{list(perm)} is not an order of the axes of {list(x.shape)}")
    return x.with_shape([x.shape[axis] for axis in perm])


def _broadcast_type(x: TensorType, *sizes: TensorType, shape: Pattern) -> TensorType:
    target = fill_shape(shape, sizes)

    def fits(have: Dim, want: Dim) -> bool:
        if have in (1, want):
            return True
        if isinstance(have, int):
            return dims.can_equal(have, want)
        return dims.can_equal(dims.multiply(dims.subtract(have, 1), dims.subtract(have, want)), 0)  # 1, or `want`.

    if len(x.shape) > len(target) or not all(map(fits, reversed(x.shape), reversed(target))):
        raise ValueError(f"shape {list(x.shape)} cannot be broadcast to {list(target)}")
    return x.with_shape(target)


def slices_of(starts: Sequence[int], lengths: Sequence[int], steps: Sequence[int]) -> tuple[slice, ...]:
    def along(start: int, length: int, step: int) -> slice:
        stop = start + length * step
        return slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)

    return tuple(map(along, starts, lengths, steps))


def _slice_type(
    x: TensorType, *sizes: TensorType, starts: Pattern, shape: Pattern, steps: tuple[int, ...]
) -> TensorType:
    if not len(x.shape) == len(starts) == len(shape) == len(steps):
        raise ValueError(f"a window on {list(x.shape)} needs one start, size and step per axis")
    remaining = iter(sizes)
    fill_dims(starts, remaining)
    return x.with_shape(fill_shape(shape, remaining))


def _slice_kernel(
    xp: ArrayModule, x: Array, *sizes: Array, starts: Pattern, shape: Pattern, steps: tuple[int, ...]
) -> Array:
    remaining = iter(sizes)
    return x[slices_of(fill_numbers(starts, remaining), fill_numbers(shape, remaining), steps)]


def _update_type(
    x: TensorType, update: TensorType, *sizes: TensorType, starts: Pattern, steps: tuple[int, ...], accumulate: bool
) -> TensorType:
    # The native executor also writes a scalar to one element.
    if not len(x.shape) == len(update.shape or x.shape) == len(starts) == len(steps):
        raise ValueError(f"{list(update.shape)} is not a window on {list(x.shape)}")
    fill_dims(starts, iter(sizes))
    return TensorType(x.shape, common_dtype((x, update)))


def write_window(
    x: Array, update: Array, *sizes: Array, starts: Pattern, steps: tuple[int, ...], accumulate: bool
) -> Array:
    """`update_slice`, in place."""
    window = slices_of(fill_numbers(starts, sizes), update.shape or (1,) * x.ndim, steps)
    x[window] = x[window] + update if accumulate else update
    return x


def _update_kernel(xp: ArrayModule, x: Array, *others: Array, **attributes: Any) -> Array:
    return write_window(xp.asarray(x).copy(), *others, **attributes)


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    shape = list(parts[0].shape)
    for part in parts[1:]:
        others = [i for i in range(len(shape)) if i != axis]
        if len(part.shape) != len(shape) or not all(dims.can_equal(shape[i], part.shape[i]) for i in others):
            raise ValueError(f"shapes {list(parts[0].shape)} and {list(part.shape)} differ outside axis {axis}")
        shape = list(map(dims.most_specific, shape, part.shape))
    shape[axis] = dims.total([part.shape[axis] for part in parts])
    return TensorType(tuple(shape), common_dtype(parts))


reshape_op = Op(
    "reshape",
    _reshape_type,
    lambda xp, x, *sizes, shape: x.reshape(fill_numbers(shape, sizes)),
    view=True,
    host_operands=slice(1, None),
)
transpose_op = Op("transpose", _transpose_type, lambda xp, x, perm: x.transpose(perm), view=True)
broadcast_op = Op(
    "broadcast_to",
    _broadcast_type,
    lambda xp, x, *sizes, shape: xp.broadcast_to(x, fill_numbers(shape, sizes)),
    view=True,
    host_operands=slice(1, None),
)
# Windows are trusted to lie inside their tensor: whoever builds one has clamped or checked it.
slice_op = Op("slice", _slice_type, _slice_kernel, view=True, host_operands=slice(1, None))
update_slice_op = Op("update_slice", _update_type, _update_kernel, writes=True, host_operands=slice(2, None))
concat_op = Op("concat", _concat_type, lambda xp, *parts, axis: xp.concatenate(parts, axis))


def has_shape(x: Value, sizes: Sequence[Size]) -> bool:
    return x.shape == tuple(map(known_dim, sizes))


def reshape(x: Value, sizes: Sequence[Size]) -> Value:
    shape, operands = split_sizes(sizes)
    return x if has_shape(x, sizes) else reshape_op(x, *operands, shape=shape)


def transpose(x: Value, perm: Iterable[int]) -> Value:
    order = tuple(perm)
    return x if order == tuple(range(x.rank)) else transpose_op(x, perm=order)


def swap_last(x: Value) -> Value:
    rank = x.rank
    return transpose_op(x, perm=(*range(rank - 2), rank - 1, rank - 2))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def broadcast_to(x: Value, sizes: Sequence[Size]) -> Value:
    shape, operands = split_sizes(sizes)
    return x if has_shape(x, sizes) else broadcast_op(x, *operands, shape=shape)


def unsqueeze(x: Value, axes: Iterable[int]) -> Value:
    """Insert axes of size 1; `axes` are their positions in the result."""
    sizes = list(x.sizes)
    for axis in sorted(axes):
        sizes.insert(axis, 1)
    return reshape(x, sizes)


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    return reshape(x, [x.size(axis) for axis in range(x.rank) if axis not in axes])


def window(x: Value, starts: Sequence[Size], sizes: Sequence[Size], steps: Sequence[int] | None = None) -> Value:
    steps = tuple(steps or [1] * x.rank)
    if has_shape(x, sizes) and all(step == 1 for step in steps):
        return x
    (start_pattern, start_operands), (shape, size_operands) = split_sizes(starts), split_sizes(sizes)
    return slice_op(x, *start_operands, *size_operands, starts=start_pattern, shape=shape, steps=steps)


def narrow(x: Value, axis: int, start: Size, length: Size) -> Value:
    sizes = [length if i == axis else x.size(i) for i in range(x.rank)]
    return window(x, [start if i == axis else 0 for i in range(x.rank)], sizes)


def update_slice(
    x: Value, update: Value, starts: Sequence[Size], steps: Sequence[int] | None = None, accumulate: bool = False
) -> Value:
    pattern, operands = split_sizes(starts)
    steps = tuple(steps or [1] * x.rank)
    return update_slice_op(x, update, *operands, starts=pattern, steps=steps, accumulate=accumulate)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else concat_op(*parts, axis=axis)


def broadcast_together(*values: Value, spare: int = 0) -> Sequence[Value]:
    """Expand the unknown dimensions that may be 1 at run time, which elementwise ops would not repeat.

    The last `spare` axes take no part.
    """
    if all(dims.is_static(value.shape) for value in values):
        return values
    expansions: list[dict[int, Size]] = [{} for _ in values]
    for back in range(spare + 1, max(value.rank for value in values) + 1):
        sharing = {i: value for i, value in enumerate(values) if value.rank >= back and value.shape[-back] != 1}
        found = {value.shape[-back] for value in sharing.values()}
        if len(found) < 2:
            continue
        target: Size | None = next((dim for dim in found if isinstance(dim, int)), None)
        if target is None:
            target, *rest = (value.size(-back) for value in sharing.values())
            for size in rest:
                target = where(as_index(target).equals(1), size, as_index(target))
            target = with_symbol(target)
        for i, value in sharing.items():
            if not isinstance(value.shape[-back], int):
                expansions[i][value.rank - back] = target
    return [
        broadcast_to(value, [wider.get(axis, size) for axis, size in enumerate(value.sizes)]) if wider else value
        for value, wider in zip(values, expansions, strict=True)
    ]


def _size_type(x: TensorType) -> TensorType:
    return TensorType((), x.dtype, dims.fresh() if x.value is None else x.value)


# Gives an integer a symbol, so that all the shapes made from it are known to agree.
as_size = Op("as_size", _size_type, lambda xp, x: x, differentiable=False, host_operands=slice(None))


def with_symbol(size: Size) -> Size:
    return size if known_dim(size) is not None else as_size(as_index(size))


def offsets(lengths: Sequence[Size]) -> list[Size]:
    """Where each of some consecutive pieces starts."""
    starts: list[Size] = [0]
    for length in lengths[:-1]:
        starts.append(starts[-1] + length)
    return starts
