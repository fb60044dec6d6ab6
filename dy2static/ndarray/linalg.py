"""`numpy.linalg`. Where a program's check fails, the call is made again in NumPy, which raises `LinAlgError`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value, apply
from dy2static.ir.errors import user_error
from dy2static.ir.lib.linalg import adjoint, batched_system, chain_product, hermitian, inverse
from dy2static.ir.types import FLOAT16, FLOAT64, DType, real_dtype

from . import reductions, shapes
from .box import NDArray, made, result
from .complex import squared_size
from .creation import astype
from .dtypes import inexact
from .formulas import sqrt
from .operands import array_of, axes_of, known_value, unsupported
from .products import matmul
from .registry import implements
from .typing import ArrayLike, Axes


def _dtype_for(*arrays: NDArray) -> DType:
    if any(each.dtype == FLOAT16 for each in arrays):
        raise user_error(TypeError, "array type float16 is unsupported in linalg")
    return np.result_type(*(inexact(each.dtype) for each in arrays))


def square(x: NDArray, dtype: DType | None = None) -> Value:
    """By default in double precision, as NumPy computes whatever the dtype."""
    if x.ndim < 2 or ops.same_size(*x._sizes[-2:]) is False:
        raise user_error(np.linalg.LinAlgError, "Last 2 dimensions of the array must be square")
    ops.require(ops.same_size(*x._sizes[-2:]), np.linalg.LinAlgError, "Last 2 dimensions of the array must be square")
    return ops.reshape(x._as(dtype or _double(x)), [*x._sizes[:-1], x._sizes[-2]])


def _double(*arrays: NDArray) -> DType:
    return np.result_type(FLOAT64, *(each.dtype for each in arrays))


@implements("linalg.solve")
def solve(a: ArrayLike, b: ArrayLike) -> NDArray:
    x, y = array_of(a), array_of(b)
    matrix, right = square(x, _double(x, y)), ops.unsqueeze(y._as(_double(x, y)), [1] if y.ndim == 1 else [])
    if y.ndim == 0:
        raise user_error(ValueError, "`b` must have at least one dimension")
    ops.require(
        ops.same_size(matrix.size(-1), right.size(-2)), ValueError, "`a` and `b` differ in their numbers of rows"
    )
    found = prim.solve(*batched_system(matrix, right))
    return made(ops.cast(ops.squeeze(found, [found.rank - 1]) if y.ndim == 1 else found, _dtype_for(x, y)))


@implements("linalg.inv")
def inv(a: ArrayLike) -> NDArray:
    return made(ops.cast(inverse(square(x := array_of(a))), _dtype_for(x)))


@implements("linalg.cholesky")
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> NDArray:
    matrix = square(x := array_of(a))
    is_plain = not (upper or matrix.requires_grad or ops.is_complex(matrix))
    # NumPy reads one triangle, and so must the gradient.
    factor = prim.cholesky(matrix if is_plain else hermitian(matrix, lower=not upper))
    return made(ops.cast(adjoint(factor) if upper else factor, _dtype_for(x)))


@implements("linalg.det")
def det(a: ArrayLike) -> NDArray:
    return result(ops.cast(prim.det(square(x := array_of(a))), _dtype_for(x)))


@implements("linalg.slogdet")
def slogdet(a: ArrayLike) -> tuple[NDArray, NDArray]:
    sign, size = apply(prim.slogdet, square(x := array_of(a)))
    parts = result(ops.cast(sign, _dtype_for(x))), result(ops.cast(size, real_dtype(_dtype_for(x))))
    return type(np.linalg.slogdet(np.eye(1)))(*parts)


@implements("linalg.svdvals")
def svdvals(x: ArrayLike, /) -> NDArray:
    matrix = array_of(x)
    if matrix.ndim < 2:
        raise user_error(np.linalg.LinAlgError, "Array must be at least two-dimensional")
    value = matrix._as(_double(matrix))
    ops.require(ops.reduce_min.over(value.equals(value)), np.linalg.LinAlgError, "SVD did not converge")
    return made(ops.cast(prim.singular_values(value), real_dtype(_dtype_for(matrix))))


def _vector_norm(x: NDArray, order: float | str | None, axis: Axes) -> NDArray:
    if order is None or order == 2:
        return sqrt(reductions.sum_(squared_size(x), axis))
    if order in (math.inf, -math.inf):
        return reductions.max_(abs(x), axis, initial=0) if order > 0 else reductions.min_(abs(x), axis)
    if order in (0, 1):
        return reductions.sum_(abs(x) if order else astype(x != 0, real_dtype(x.dtype)), axis)
    if isinstance(order, str):
        raise user_error(ValueError, f"Invalid norm order '{order}' for vectors")
    return reductions.sum_(abs(x) ** float(order), axis) ** (1 / float(order))


def _matrix_norm(x: NDArray, order: Any, axes: list[int]) -> NDArray:
    x = shapes.moveaxis(x, axes, [-2, -1])
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, (-2, -1))
    if order not in (1, -1, 2, -2, math.inf, -math.inf, "nuc"):
        raise user_error(ValueError, "Invalid norm order for matrices.")
    sizes = svdvals(x) if order in (2, -2, "nuc") else reductions.sum_(abs(x), -2 if abs(order) == 1 else -1)
    return _vector_norm(sizes, 1 if order == "nuc" else math.copysign(math.inf, order), -1)


@implements("linalg.norm")
def norm(x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> NDArray:
    source, order = array_of(x), known_value(ord)
    source, axes = astype(source, inexact(source.dtype), copy=False), axes_of(axis, source.ndim)
    if len(axes) == 1 or (axis is None and order is None):
        found = _vector_norm(source, order, axes)
    elif len(axes) == 2:
        found = _matrix_norm(source, order, axes)
    else:
        raise user_error(ValueError, "Improper number of dimensions to norm.")
    return result(ops.unsqueeze(found._read(), axes) if keepdims else found._read(), like=[source])


@implements("linalg.vector_norm")
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> NDArray:
    source = array_of(x)
    axes = axes_of(axis, source.ndim)
    found = _vector_norm(astype(source, inexact(source.dtype), copy=False), known_value(ord), axes)
    return result(ops.unsqueeze(found._read(), axes) if keepdims else found._read(), like=[source])


@implements("linalg.tensorsolve")
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Axes = None) -> NDArray:
    x, y = array_of(a), array_of(b)
    if axes is not None:
        x = shapes.moveaxis(x, moved := axes_of(axes, x.ndim), range(-len(moved), 0))
    return shapes.reshape(solve(_as_matrix(x, y.ndim), shapes.flatten(y)), x.shape[y.ndim - x.ndim :])


@implements("linalg.tensorinv")
def tensorinv(a: ArrayLike, ind: int = 2) -> NDArray:
    x, count = array_of(a), known_value(ind)
    ops.require(count > 0, ValueError, "Invalid ind argument.")
    return shapes.reshape(inv(_as_matrix(x, count)), (*x.shape[count:], *x.shape[:count]))


def _as_matrix(x: NDArray, leading: int) -> NDArray:
    sizes = [ops.size_product(each) for each in (x._sizes[:leading], x._sizes[leading:])]
    return made(ops.reshape(x._read(), sizes), x.dtype)


@implements("linalg.matrix_power")
def matrix_power(a: ArrayLike, n: int) -> NDArray:
    x, exponent = array_of(a), int(known_value(n))
    matrix = square(x)
    if exponent == 0:
        return astype(made(ops.broadcast_to(prim.diagonal_numbers(matrix).equals(0), matrix.sizes)), x.dtype)
    squares = [inv(x) if exponent < 0 else x]
    while 2 ** len(squares) <= abs(exponent):
        squares.append(matmul(squares[-1], squares[-1]))
    return functools.reduce(matmul, [square for bit, square in enumerate(squares) if abs(exponent) >> bit & 1])


@implements("linalg.multi_dot")
def multi_dot(arrays: Sequence[ArrayLike]) -> NDArray:
    if len(arrays) < 2 or any(array_of(each).ndim != 2 for each in arrays[1:-1]):
        raise unsupported("`multi_dot` of anything but a chain of matrices")
    matrices = [*map(array_of, arrays)]
    return chain_product(matrices, [each._dims for each in matrices], matmul)
