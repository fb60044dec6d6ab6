"""Decompositions of matrices, and what is built on them. Leading axes are a batch."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Value, apply
from dy2static.ir.errors import user_error
from dy2static.ir.lib import decompositions, linalg
from dy2static.ir.lib.library import LINEAR_ALGEBRA, library_call, like
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.prim.elementary import is_finite
from dy2static.ir.types import INT32, INT64, Array, float_info, real_dtype

from ..core.number import python_size
from .arguments import as_axes, fill_value
from .box import Tensor, read, wrap
from .dtypes import as_dtype
from .linalg import read_floats, read_square, system
from .norms import norm
from .norms import vector_norm as _vector_norm
from .signatures import flexible
from .typing import Axes, DTypeLike, Operand

_TAYLOR_TERMS = 14  # Of `matrix_exp`, which is enough for float64 where the norm is below one half.


def _wrapped(values: Sequence[Value]) -> tuple[Tensor, ...]:
    return tuple(map(wrap, values))


def _is_lower(triangle: str) -> bool:
    if triangle not in ("L", "U"):
        raise user_error(ValueError, f"UPLO must be 'L' or 'U', but got {triangle!r}")
    return triangle == "L"


def det(x: Tensor, name: str | None = None) -> Tensor:
    """The determinant."""
    return wrap(prim.det(read_square(x)))


def slogdet(x: Tensor, name: str | None = None) -> Tensor:
    """The sign of the determinant and the logarithm of its size, along a new first axis."""
    a = read_square(x)
    return wrap(ops.concat([ops.unsqueeze(ops.cast(each, a.dtype), [0]) for each in apply(prim.slogdet, a)], 0))


def eigh(x: Tensor, UPLO: str = "L", name: str | None = None) -> tuple[Tensor, ...]:
    """The ascending eigenvalues, and the eigenvectors as columns. Only that triangle of the Hermitian `x` is read."""
    return _wrapped(decompositions.eigh("linalg.eigh", read_square(x), _is_lower(UPLO)))


def eigvalsh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Tensor:
    """The eigenvalues of `eigh`."""
    return wrap(decompositions.eigvalsh("linalg.eigvalsh", read_square(x), _is_lower(UPLO)))


def eig(x: Tensor, name: str | None = None) -> tuple[Tensor, ...]:
    """The eigenvalues, and the eigenvectors as columns. Both are complex."""
    return _wrapped(decompositions.eig("linalg.eig", read_square(x)))


def eigvals(x: Tensor, name: str | None = None) -> Tensor:
    """The eigenvalues of `eig`."""
    return wrap(decompositions.eigvals("linalg.eigvals", read_square(x)))


@flexible(out=True)
def svd(x: Tensor, full_matrices: bool = False, name: str | None = None) -> tuple[Tensor, ...]:
    """U, the descending singular values, and the conjugate transpose of V."""
    return _wrapped(decompositions.svd("linalg.svd", read_floats(x), bool(full_matrices)))


def svdvals(x: Tensor, name: str | None = None) -> Tensor:
    """The singular values, in descending order."""
    return wrap(prim.singular_values(read_floats(x)))


def qr(x: Tensor, mode: str = "reduced", name: str | None = None) -> Tensor | tuple[Tensor, ...]:
    """Q and R, "reduced" or "complete"; or with the mode "r", R alone."""
    if mode not in ("reduced", "complete", "r"):
        raise user_error(ValueError, f"the mode must be 'reduced', 'complete' or 'r', but got {mode!r}")
    q, r = _wrapped(decompositions.qr("linalg.qr", read_floats(x), is_complete=mode == "complete"))
    return r if mode == "r" else (q, r)


def _eliminated(a: Array) -> tuple[Array, Array]:
    """Gaussian elimination with partial pivoting, as LAPACK stores it. NumPy does not expose its own."""
    *batch, rows, columns = a.shape
    factors, pivots = a.reshape(-1, rows, columns).copy(), np.zeros((math.prod(batch), min(rows, columns)), INT32)
    each = np.arange(len(factors))
    for i in range(pivots.shape[1]):
        column = factors[:, i:, i]
        pivots[:, i] = best = i + (np.abs(column.real) + np.abs(column.imag)).argmax(1)
        factors[each, i], factors[each, best] = factors[each, best], factors[each, i]
        factors[:, i + 1 :, i] /= np.where(factors[:, i, i] == 0, 1, factors[:, i, i])[:, None]
        factors[:, i + 1 :, i + 1 :] -= factors[:, i + 1 :, i, None] * factors[:, None, i, i + 1 :]
    return factors.reshape(a.shape), pivots.reshape(*batch, -1)


def lu(x: Tensor, pivot: bool = True, get_infos: bool = False, name: str | None = None) -> tuple[Tensor, ...]:
    """L and U in one matrix, and the row that each was swapped with, counted from 1.

    With `get_infos`, also the position of the first zero on the diagonal, counted from 1, or 0.
    """
    if not pivot:
        raise user_error(ValueError, "there is no LU decomposition without pivoting")
    a = read_floats(x)
    count = decompositions.least_side(a)
    packed, pivots = library_call("linalg.lu", _eliminated, [a], [like(a), ([*a.sizes[:-2], count], INT32)])
    if a.requires_grad:
        packed = decompositions.lu_factors(
            decompositions.rows_at(a, decompositions.row_order(pivots, a.size(-2))), packed
        )
    is_zero = prim.diagonal_numbers(packed).equals(0) & packed.equals(0)
    first = ops.reduce_min.over(ops.where(is_zero, ops.arange(a.size(-1)) + 1, 2**30), [a.rank - 2, a.rank - 1])
    return _wrapped([packed, pivots + 1, *[ops.cast(first % 2**30, INT32)] * bool(get_infos)])


def _row_order(pivots: Tensor, factors: Value) -> Value:
    return decompositions.row_order(ops.cast(read(pivots, "pivots"), INT64) - 1, factors.size(-2))


def lu_unpack(
    x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True, name: str | None = None
) -> tuple[Tensor, ...]:
    """P, L and U, from the results of `lu`."""
    order = _row_order(y, factors := read_floats(x))
    is_one = ops.unsqueeze(ops.arange(factors.size(-2)), [1]).equals(ops.unsqueeze(order, [order.rank - 1]))
    return _wrapped([ops.cast(is_one, factors.dtype), *decompositions.unpacked(factors)])


def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N", name: str | None = None) -> Tensor:
    """The solution of a system, from the results of `lu`. `trans` may be "T" or "C", for a transposed one."""
    if trans not in ("N", "T", "C"):
        raise user_error(ValueError, f"trans must be 'N', 'T' or 'C', but got {trans!r}")
    factors, x = system(read_square(lu), read_floats(b))
    return wrap(decompositions.lu_solved(factors, _row_order(pivots, factors), x, "NTC".index(trans)))


def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The solution for the right-hand side `x`, of the system whose Cholesky factor is `y`."""
    factor, b = system(read_square(y), read_floats(x))
    return wrap(linalg.cholesky_solved(factor, b, bool(upper)))


def _rank(values: Value, cutoff: Value) -> Value:
    return ops.reduce_sum.over(ops.cast(values > cutoff, INT64), [values.rank - 1])


def _relative(values: Value, tolerance: Operand) -> Value:
    """That share of the largest of each row of singular values."""
    share = fill_value(tolerance, values.dtype)
    return ops.unsqueeze(share, [share.rank]) * ops.reduce_max.over(values, [values.rank - 1], keepdim=True)


def matrix_rank(
    x: Tensor,
    tol: Operand | None = None,
    hermitian: bool = False,
    atol: Operand | None = None,
    rtol: Operand | None = None,
    name: str | None = None,
) -> Tensor:
    """How many singular values exceed `tol`; or both `atol`, and `rtol` times the largest."""
    a = ops.detach(read_floats(x))
    values, atol = (
        prim.singular_values(linalg.hermitian(a, lower=True) if hermitian else a),
        atol if tol is None else tol,
    )
    default = python_size(ops.larger(*a.sizes[-2:])) * float(float_info(a.dtype).eps) if atol is None else 0.0
    least = fill_value(0.0 if atol is None else atol, values.dtype)
    return wrap(
        _rank(
            values,
            ops.maximum(_relative(values, default if rtol is None else rtol), ops.unsqueeze(least, [least.rank])),
        )
    )


def _pseudoinverse(a: Value, rcond: Operand) -> Value:
    share = fill_value(rcond, real_dtype(a.dtype))
    result = [*a.sizes[:-2], a.size(-1), a.size(-2)], a.dtype
    (known,) = library_call("linalg.pinv", np.linalg.pinv, [a, share], [result], None, LINEAR_ALGEBRA)
    return decompositions.pseudoinverse(a, known) if a.requires_grad else known


def pinv(x: Tensor, rcond: Operand = 1e-15, hermitian: bool = False, name: str | None = None) -> Tensor:
    """The pseudoinverse, without the singular values below `rcond` times the largest."""
    a = read_floats(x)
    return wrap(_pseudoinverse(linalg.hermitian(a, lower=True) if hermitian else a, rcond))


def lstsq(
    x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None, name: str | None = None
) -> tuple[Tensor, ...]:
    """The shortest solution; the squared residuals, if rows outnumber columns; the rank; and the singular values."""
    a, b = read_floats(x), read_floats(y)
    share = python_size(ops.larger(*a.sizes[-2:])) * float(float_info(a.dtype).eps) if rcond is None else rcond
    solution, values = linalg.matmul(_pseudoinverse(a, share), b), prim.singular_values(a)
    squares = ops.reduce_sum.over(ops.squared_size(linalg.matmul(a, solution) - b), [solution.rank - 2])
    count = ops.smaller(ops.larger(a.size(-2) - a.size(-1), 0), 1) * squares.size(-1)
    residuals = ops.narrow(squares, squares.rank - 1, 0, with_symbol(count))
    return _wrapped([solution, residuals, ops.cast(_rank(values, _relative(values, share)), INT32), values])


def cond(x: Tensor, p: float | str | None = None, name: str | None = None) -> Tensor:
    """The condition number in that norm, which is 2 by default."""
    if p in (None, 2, -2):
        values = prim.singular_values(read_floats(x))
        largest, least = (each.over(values, [values.rank - 1]) for each in (ops.reduce_max, ops.reduce_min))
        return wrap(least / largest if p == -2 else largest / least)
    assert p is not None
    return wrap(read(matrix_norm(x, p)) * read(matrix_norm(wrap(linalg.inverse(read_square(x))), p)))


def matrix_norm(
    x: Tensor, p: float | str = "fro", axis: Axes = (-2, -1), keepdim: bool = False, name: str | None = None
) -> Tensor:
    """A norm of the matrices along two axes."""
    return norm(x, p, axis, keepdim)


@flexible(out=True)
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Axes = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike = None,
) -> Tensor:
    """The p-norm of the elements along some axes, by default all."""
    value = read(x) if dtype is None else ops.cast(read(x), as_dtype(dtype))
    found = _vector_norm(value, float(p), axes := as_axes(axis, value.rank))
    return wrap(found if keepdim else ops.squeeze(found, axes))


def matrix_power(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """The product of `n` factors `x`; if `n` is negative, of its inverse."""
    a = read_square(x)
    squares = [linalg.inverse(a) if n < 0 else a]
    while 2 ** len(squares) <= abs(n):
        squares.append(ops.matmul(squares[-1], squares[-1]))
    return wrap(linalg.product(prim.identity_like(a), *(each for bit, each in enumerate(squares) if abs(n) >> bit & 1)))


def multi_dot(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The product of a chain of matrices. The first and the last may be vectors."""
    matrices = [*map(read, x)]
    return wrap(linalg.chain_product(matrices, [each.shape for each in matrices], linalg.matmul))


def matrix_exp(x: Tensor, name: str | None = None) -> Tensor:
    """The matrix exponential: a Taylor series for a small multiple, squared as often as it takes."""
    a = read_square(x)
    size = ops.reduce_max.over(ops.reduce_sum.over(ops.absolute(ops.detach(a)), [a.rank - 1]), [a.rank - 2])
    halvings = ops.floor(ops.log2(ops.where(is_finite(size) & (size > 0.25), size, 0.25))) + 2
    halvings = ops.unsqueeze(halvings, [a.rank - 2, a.rank - 1])
    small = a * ops.cast(halvings.like(0.5) ** halvings, a.dtype)
    total = identity = prim.identity_like(a)
    for order in range(_TAYLOR_TERMS, 0, -1):
        total = identity + ops.matmul(small, total) / order

    def square(step: Value, state: Sequence[Value]) -> list[Value]:
        return [ops.where(ops.cast(step, halvings.dtype) < halvings, ops.matmul(state[0], state[0]), state[0])]

    return wrap(
        for_loop(ops.cast(ops.maximum(ops.reduce_max.over(halvings), halvings.like(0)), INT64), [total], square)[0]
    )
