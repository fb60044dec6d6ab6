"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib import contraction, linalg
from dy2static.ir.lib.arranging import require_same_sizes
from dy2static.ir.prim.structure import interleaved
from dy2static.ir.types import BOOL, INT64

from ..runtime.trace import current
from . import dtypes, reductions, shapes
from .box import NDArray, made, result, with_unknown_strides
from .complex import conj
from .creation import astype
from .formulas import multiply
from .joining import stack
from .operands import array_of, axes_of, known_value, promoted, unsupported
from .registry import implements
from .typing import ArrayLike, Axes, DTypeLike, Integer


def _summed(formula: Callable[..., Value], *given: ArrayLike) -> NDArray:
    """A sum of products, which for bools says whether there is any."""
    values, dtype = promoted(*map(array_of, given))
    total = formula(*[ops.cast(value, INT64) if dtype == BOOL else value for value in values])
    return result(dtypes.wrapped(total, dtype), dtype)


def _require_aligned(x: Value, left: Sequence[int], y: Value, right: Sequence[int]) -> None:
    require_same_sizes([*map(x.size, left)], [*map(y.size, right)], "the operands are not aligned: sizes {} and {}")


def _matmul(x: Value, y: Value) -> Value:
    if not (x.rank and y.rank):
        raise user_error(ValueError, "matmul: an operand does not have enough dimensions")
    if x.rank == y.rank == 1:  # As a sum, it reads slices in place and fuses with what computes them.
        _require_aligned(x, [0], y, [0])
        return ops.reduce_sum.over(x * ops.reshape(y, x.sizes) if isinstance(y.shape[0], int) else x * y)
    return linalg.matmul(x, y)


@implements("matmul", "linalg.matmul")
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> NDArray:
    product = _summed(_matmul, x1, x2)
    return made(product._read(), product.dtype, [x1, x2]) if product.ndim > 2 else product


@implements("tensordot")
def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[Axes] = 2) -> NDArray:
    def contract(x: Value, y: Value) -> Value:
        given = known_value(axes)
        pair = given if isinstance(given, (list, tuple)) else (range(-given, 0), range(given))
        left, right = axes_of(pair[0], x.rank), axes_of(pair[1], y.rank)
        _require_aligned(x, left, y, right)
        rows, columns = ([axis for axis in range(v.rank) if axis not in used] for v, used in ((x, left), (y, right)))
        depth = ops.size_product([x.size(axis) for axis in left])
        heights, widths = [x.size(axis) for axis in rows], [y.size(axis) for axis in columns]
        product = ops.matmul(
            ops.reshape(ops.transpose(x, rows + left), [ops.size_product(heights), depth]),
            ops.reshape(ops.transpose(y, right + columns), [depth, ops.size_product(widths)]),
        )
        return ops.reshape(product, heights + widths)

    product = _summed(contract, a, b)
    return made(product._read(), product.dtype)


@implements("dot")
def dot(a: ArrayLike, b: ArrayLike) -> NDArray:
    x, y = array_of(a), array_of(b)
    if not (x.ndim and y.ndim):
        return multiply.apply(x, y)
    return _summed(_matmul, x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2))


@implements("inner")
def inner(a: ArrayLike, b: ArrayLike, /) -> NDArray:
    x, y = array_of(a), array_of(b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim > 1 else dot(x, y)


@implements("vdot")
def vdot(a: ArrayLike, b: ArrayLike, /) -> NDArray:
    return dot(shapes.flatten(conj(array_of(a))), shapes.flatten(array_of(b)))


@implements("vecdot", "linalg.vecdot")
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> NDArray:
    def contract(x: Value, y: Value) -> Value:
        _require_aligned(x, [-1], y, [-1])
        terms = ops.multiply(*ops.broadcast_together(ops.conj(x), y, spare=1))
        return ops.reduce_sum.over(terms, [terms.rank - 1])

    return with_unknown_strides(_summed(contract, shapes.moveaxis(x1, axis, -1), shapes.moveaxis(x2, axis, -1)))


@implements("outer")
def outer(a: ArrayLike, b: ArrayLike) -> NDArray:
    return multiply.outer(shapes.flatten(array_of(a)), shapes.flatten(array_of(b)))


@implements("kron")
def kron(a: ArrayLike, b: ArrayLike) -> NDArray:
    x, y = array_of(a), array_of(b)
    ones = [1] * max(x.ndim, y.ndim)
    outside, inside = ([*ones[each.ndim :], *each._sizes] for each in (x, y))
    left = made(ops.reshape(x._read(), interleaved(outside, ones)), x.dtype)
    product = left * made(ops.reshape(y._read(), interleaved(ones, inside)), y.dtype)
    sizes = [first * second for first, second in zip(outside, inside, strict=True)]
    return result(ops.reshape(product._read(), sizes), product.dtype, [x, y])


@implements("cross", "linalg.cross")
def cross(a: ArrayLike, b: ArrayLike, *, axis: int = -1) -> NDArray:
    x, y = (shapes.moveaxis(each, axis, -1) for each in (a, b))
    if 2 in (x._dims[-1], y._dims[-1]):
        raise unsupported("`cross` of vectors of two elements")
    for each in (x, y):
        ops.require(ops.same_size(each._sizes[-1], 3), ValueError, "a cross product needs vectors of three elements")
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return shapes.moveaxis(astype(found := stack(parts, -1), found.dtype, "C"), -1, axis)


@implements("trace")
def trace(a: ArrayLike, offset: Integer = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None) -> NDArray:
    return reductions.sum_(shapes.diagonal(a, offset, axis1, axis2), -1, dtype)


@implements("einsum")
def einsum(subscripts: str, /, *operands: ArrayLike, optimize: bool | str = False) -> NDArray:
    if not isinstance(subscripts, str):
        raise unsupported("`einsum` with lists for subscripts")
    output = subscripts.partition("->")[2].replace("...", "").replace(" ", "")
    if len(set(output)) < len(output):
        raise user_error(ValueError, "the result's subscripts repeat one")
    found = with_unknown_strides(_summed(functools.partial(contraction.contract, subscripts), *operands))
    is_lone = len(operands) == 1 and type(operands[0]) is type(found) is NDArray
    inputs = {label for label in subscripts.partition("->")[0] if label.isalpha()}
    if not is_lone or found.ndim < len(inputs):
        return found
    found._is_read_only = (base := array_of(operands[0]))._is_read_only
    return current().aliases.note_view(found, functools.partial(np.einsum, subscripts), base)
