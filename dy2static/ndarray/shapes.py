"""Functions that give views: other shapes, other orders of axes, and pieces."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib.arranging import common_sizes, flat, moving_order, swapping_order
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.types import INT64

from ..core import memory
from ..core.box import Box
from ..core.indexing import as_size
from ..core.number import Number, python_size
from ..runtime.trace import current
from . import views
from .box import NDArray, Scalar, made, perhaps_sharing
from .creation import asarray, copy
from .operands import array_of, axes_of, axis_of, known_value, listed, shape_of, unsupported
from .registry import implements
from .typing import ArrayLike, Axes, Index, Integer, Order, ShapeLike
from .views import rearranged

implements("shape")(lambda a: array_of(a).shape)
implements("ndim")(lambda a: array_of(a).ndim)
implements("size")(lambda a, axis=None: array_of(a).size if axis is None else array_of(a).shape[axis])


def along(x: NDArray, axis: int, index: Index) -> NDArray:
    return x[(*[slice(None)] * axis, index)]


def _target_sizes(x: NDArray, shape: ShapeLike) -> list[Size]:
    given = listed(shape)
    sizes, total = [as_size(size) for size in given], ops.size_product(x._sizes)
    free = [axis for axis, size in enumerate(sizes) if isinstance(size, int) and size < 0]
    if len(free) > 1:
        raise user_error(ValueError, "can only specify one unknown dimension")
    # Where a size that the program computes is negative, that is the one to infer.
    negative = {
        axis: size < 0
        for axis, (size, original) in enumerate(zip(sizes, given, strict=True))
        if isinstance(size, Value) and not (type(original) is Number and original.is_dimension)
    }
    if negative:
        count = sum((ops.cast(each, INT64) for each in negative.values()), ops.as_index(len(free)))
        ops.require(count <= 1, ValueError, "can only specify one unknown dimension")
    if negative and not free:
        own = [ops.as_index(size) for size in sizes]
        others = ops.size_product([ops.where(size < 0, 1, size) for size in own])
        ops.require(count.equals(0) | (others > 0), ValueError, "cannot infer a size beside one of 0")
        for axis, is_negative in negative.items():
            sizes[axis] = with_symbol(ops.where(is_negative, ops.as_index(total // ops.larger(others, 1)), own[axis]))
    if free:
        rest = ops.size_product(sizes[: free[0]] + sizes[free[0] + 1 :])
        ops.require(rest > 0, ValueError, "cannot infer a size beside one of 0")
        sizes[free[0]] = with_symbol(total if isinstance(rest, int) and rest == 1 else total // rest)
    return sizes


def _is_fortran(x: NDArray, order: Order) -> bool:
    """Whether the order that is asked for comes to the first axis being the fastest."""
    order, axes = (order or "C").upper(), tuple(range(x.ndim))
    if order in ("C", "F") or memory.is_dense(x._dims, x._strides):
        return bool(order == "F")
    if memory.is_dense(x._dims, x._strides, axes[::-1]):
        return True
    raise unsupported(f"`order={order!r}` on an array that may not be contiguous")


@implements("reshape")
def reshape(a: ArrayLike, /, shape: ShapeLike, order: Order = "C") -> NDArray:
    x = array_of(a)
    sizes = _target_sizes(x, shape)
    if _is_fortran(x, order):
        return transpose(reshape(transpose(x), list(map(python_size, sizes[::-1]))))
    value = ops.reshape(x._read(), sizes)
    if isinstance(x, Scalar):
        return (NDArray if sizes else Scalar)._of(value, x.dtype)
    is_view, strides = memory.reshaped(x._dims, x._strides, value.shape)
    step = views.Reshape(tuple(sizes))
    if is_view:
        return x._view(step, strides)
    return made(value, x.dtype) if is_view is False else perhaps_sharing(made(value, x.dtype), x, step)


@implements("ravel")
def ravel(a: ArrayLike, order: Order = "C") -> NDArray:
    """Unlike `reshape`, it copies whatever is not contiguous."""
    x = asarray(a)
    x = transpose(x) if _is_fortran(x, order) else x
    if memory.is_dense(x._dims, x._strides):
        return reshape(x, -1)
    new = made(flat(x._read()), x.dtype)
    is_certain = x._strides is not None and all(isinstance(size, int) for size in x._dims)
    return new if is_certain else perhaps_sharing(new, x, views.Raveled((ops.size_product(x._sizes),)), new._strides)


def flatten(a: NDArray, order: Order = "C") -> NDArray:
    return made(flat((transpose(a) if _is_fortran(a, order) else a)._read()), a.dtype)


@implements("transpose", "permute_dims")
def transpose(a: ArrayLike, axes: Axes = None) -> NDArray:
    x = array_of(a)
    order = list(range(x.ndim))[::-1] if axes is None else axes_of(axes, x.ndim)
    if len(order) != x.ndim:
        raise user_error(ValueError, "axes don't match array")
    return x if isinstance(x, Scalar) else rearranged(x, order)


@implements("swapaxes")
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> NDArray:
    x = array_of(a)
    return rearranged(x, swapping_order(x.ndim, axis_of(axis1, x.ndim), axis_of(axis2, x.ndim)))


@implements("matrix_transpose", "linalg.matrix_transpose")
def matrix_transpose(x: ArrayLike, /) -> NDArray:
    return swapaxes(x, -1, -2)


@implements("moveaxis")
def moveaxis(a: ArrayLike, source: Axes, destination: Axes) -> NDArray:
    x = array_of(a)
    destinations = axes_of(destination, x.ndim)
    return rearranged(x, moving_order(x.ndim, axes_of(source, x.ndim), destinations))


@implements("expand_dims")
def expand_dims(a: ArrayLike, axis: Axes) -> NDArray:
    x = asarray(a)
    rank = x.ndim + len(listed(axis))
    new, own = axes_of(axis, rank), iter(range(x.ndim))
    return rearranged(x, [None if place in new else next(own) for place in range(rank)])


@implements("squeeze")
def squeeze(a: ArrayLike, axis: Axes = None) -> NDArray:
    x = array_of(a)
    if axis is None and not all(isinstance(size, int) for size in x._dims):
        raise unsupported("`squeeze` without `axis`, of an array whose sizes only the running program knows,")
    dropped = [each for each, size in enumerate(x._dims) if size == 1] if axis is None else axes_of(axis, x.ndim)
    for each in dropped:
        ops.require(ops.same_size(x._sizes[each], 1), ValueError, "cannot squeeze out an axis whose size is not 1")
    return x[(*[0 if each in dropped else slice(None) for each in range(x.ndim)], ...)] if dropped else x


def _at_least(*arrangements: Sequence[int | None]) -> Callable[..., Any]:
    def widened(*arys: ArrayLike) -> NDArray | tuple[NDArray, ...]:
        found = [rearranged(x, arrangements[x.ndim]) if x.ndim < len(arrangements) else x for x in map(asarray, arys)]
        return found[0] if len(found) == 1 else tuple(found)

    return widened


atleast_1d = implements("atleast_1d")(_at_least([None]))
atleast_2d = implements("atleast_2d")(_at_least([None] * 2, [None, 0]))
atleast_3d = implements("atleast_3d")(_at_least([None] * 3, [None, 0, None], [0, 1, None]))


@implements("broadcast_to")
def broadcast_to(array: ArrayLike, shape: ShapeLike) -> NDArray:
    return asarray(array)._view(views.Broadcast(tuple(shape_of(shape))), is_read_only=True)


@implements("broadcast_arrays")
def broadcast_arrays(*args: ArrayLike) -> tuple[NDArray, ...]:
    boxes = list(map(asarray, args))
    shape = list(map(python_size, common_sizes([box._read() for box in boxes])))
    spread = [broadcast_to(box, shape) for box in boxes]
    return tuple(box if box._dims == wide._dims else wide for box, wide in zip(boxes, spread, strict=True))


@implements("meshgrid")
def meshgrid(*xi: ArrayLike, sparse: bool = False, indexing: str = "xy") -> tuple[NDArray, ...]:
    if indexing not in ("xy", "ij"):
        raise user_error(ValueError, "Valid values for `indexing` are 'xy' and 'ij'.")
    places = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [
        rearranged(flatten(array_of(x)), [0 if axis == place else None for axis in range(len(xi))])
        for x, place in zip(xi, places, strict=True)
    ]
    return tuple(copy(line, "C") for line in (lines if sparse else broadcast_arrays(*lines)))


@implements("ix_")
def ix_(*args: ArrayLike) -> tuple[NDArray, ...]:
    lines = list(map(asarray, args))
    if any(line.ndim != 1 for line in lines):
        raise user_error(ValueError, "Cross index must be 1 dimensional")
    lines = [made(ops.nonzero(line._read())) if line.dtype.kind == "b" else line for line in lines]
    return tuple(
        rearranged(line, [0 if axis == i else None for axis in range(len(lines))]) for i, line in enumerate(lines)
    )


@implements("flip")
def flip(m: ArrayLike, axis: Axes = None) -> NDArray:
    x = array_of(m)
    axes = axes_of(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if each in axes else None) for each in range(x.ndim))]


implements("flipud")(lambda m: flip(m, 0))
implements("fliplr")(lambda m: flip(m, 1))


@implements("rot90")
def rot90(m: ArrayLike, k: int = 1, axes: Axes = (0, 1)) -> NDArray:
    x = array_of(m)
    first, second = axes_of(axes, x.ndim)
    for _ in range(known_value(k) % 4):
        x = swapaxes(flip(x, second), first, second)
    return x[...]


@implements("diagonal")
def diagonal(a: ArrayLike, offset: Integer = 0, axis1: int = 0, axis2: int = 1) -> NDArray:
    x = array_of(a)
    pair = axes_of([axis1, axis2], x.ndim)
    matrices = rearranged(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    return matrices._view(views.Diagonal.at(as_size(offset)), is_read_only=True)


@implements("array_split")
def array_split(
    ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0, *, is_even: bool = False
) -> list[NDArray]:
    x = array_of(ary)
    axis = axis_of(axis, x.ndim)
    if array_of(indices_or_sections).ndim:
        cuts = [None, *listed(indices_or_sections), None]
    else:
        count = int(known_value(indices_or_sections))
        ops.require(count > 0, ValueError, "number sections must be larger than 0.")
        each, extra = x._sizes[axis] // count, x._sizes[axis] % count
        if is_even:
            ops.require(ops.same_size(extra, 0), ValueError, "array split does not result in an equal division")
        cuts = [python_size(each * i + ops.smaller(extra, i)) for i in range(count + 1)]
    return [along(x, axis, slice(*pair)) for pair in itertools.pairwise(cuts)]


@implements("split")
def split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[NDArray]:
    return array_split(ary, indices_or_sections, axis, is_even=True)


implements("hsplit")(lambda ary, indices_or_sections: split(ary, indices_or_sections, min(array_of(ary).ndim - 1, 1)))
implements("vsplit")(lambda ary, indices_or_sections: split(ary, indices_or_sections, -max(array_of(ary).ndim, 2)))
implements("dsplit")(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
implements("unstack")(lambda x, /, *, axis=0: tuple(moveaxis(x, axis, 0)))


def reshape_in_place(x: NDArray, shape: ShapeLike) -> None:
    """`x.shape = shape`. The box becomes a view of what it was, so nothing may have counted on its old shape."""
    trace = current()
    if (
        trace.is_conditional
        or x._has_views
        or trace.may_be_outside(x)
        or id(x) in trace.guards.slots
        or trace.aliases.partners(x)
    ):
        raise unsupported("Setting the shape of an array that has views, is from outside, or is in a branch or a loop,")
    before = NDArray._of(x._read(), x.dtype)
    state = [
        name
        for name in (*Box.__slots__, *NDArray.__slots__)
        if hasattr(x, name) and name.startswith("_") and name[1] != "_"
    ]
    for name in state:
        setattr(before, name, getattr(x, name))
    if (view := reshape(before, shape))._root is None:
        raise unsupported("Setting the shape of an array whose elements may not be in order")
    for name in ("_value", "_parent", "_step", "_root", "_root_value", "_strides"):
        setattr(x, name, getattr(view, name))
