"""The decompositions of `numpy.linalg`, and what is built on them. Its solvers and norms are in ../linalg.py."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.lib import decompositions
from dy2static.ir.lib.linalg import adjoint, hermitian, matmul
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.types import FLOAT16

from .. import linalg
from ..box import NDArray, made, with_unknown_strides
from ..dtypes import inexact
from ..operands import array_of, known_value, unsupported
from ..registry import converts, real_function, routine
from ..typing import ArrayLike, Real
from .arguments import Arguments
from .calling import bound_arguments, called, differentiated, real_or_complex, value, values_only, wraps


def _matrices(a: ArrayLike, is_square: bool = False) -> Value:
    x = array_of(a)
    if x.dtype == FLOAT16:
        raise user_error(TypeError, "array type float16 is unsupported in linalg")
    if x.ndim < 2:
        raise user_error(
            np.linalg.LinAlgError, f"{x.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    return linalg.square(x, inexact(x.dtype)) if is_square else x._as(inexact(x.dtype))


def _named(kind: str, *values: Value) -> tuple[NDArray, ...]:
    """The tuple that the function of that name returns."""
    named: type[tuple[NDArray, ...]] = type(getattr(np.linalg, kind)(np.eye(1)))
    return tuple.__new__(named, [with_unknown_strides(made(each)) for each in values])


def one_triangle(a: Value, lower: bool) -> Value:
    """For a routine that reads only that, which is then where the gradient belongs."""
    return ops.valued(hermitian(a, lower), a) if a.requires_grad else a


def _is_lower(triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise user_error(ValueError, "UPLO argument must be 'L' or 'U'")
    return triangle.upper() == "L"


@routine("numpy.linalg.eigh")
def eigh(a: ArrayLike, UPLO: str = "L") -> tuple[NDArray, ...]:
    lower = _is_lower(UPLO)
    return _named("eigh", *decompositions.eigh("numpy.linalg.eigh", one_triangle(_matrices(a, True), lower), lower))


@routine("numpy.linalg.eigvalsh")
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> NDArray:
    lower = _is_lower(UPLO)
    return made(decompositions.eigvalsh("numpy.linalg.eigvalsh", one_triangle(_matrices(a, True), lower), lower))


def _as_numpy_returns(a: Value, values: Value, found: Any) -> Any:
    return (
        found
        if ops.is_complex(a)
        else real_or_complex(ops.reduce_min.over(ops.imaginary_part(values).equals(0)), found)
    )


@routine("numpy.linalg.eig")
def eig(a: ArrayLike) -> Any:
    values, vectors = decompositions.eig("numpy.linalg.eig", matrices := _matrices(a, True))
    return _as_numpy_returns(matrices, values, _named("eig", values, vectors))


@routine("numpy.linalg.eigvals")
def eigvals(a: ArrayLike) -> Any:
    values = decompositions.eigvals("numpy.linalg.eigvals", matrices := _matrices(a, True))
    return _as_numpy_returns(matrices, values, made(values))


@routine("numpy.linalg.svd")
def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> NDArray | tuple[NDArray, ...]:
    name, (is_full, has_vectors) = "numpy.linalg.svd", known_value([full_matrices, compute_uv])
    if known_value(hermitian):
        bound = bound_arguments(name, [a, is_full, has_vectors, True], {})
        found: NDArray | tuple[NDArray, ...] = called(name, real_function(name), Arguments(bound.args))
        return differentiated(name, found, bound, ["a"], _hermitian_svd)
    if not has_vectors:
        return made(decompositions.svdvals(name, _matrices(a)))
    return _named("svd", *decompositions.svd(name, _matrices(a), bool(is_full)))


def _hermitian_svd(found: NDArray | tuple[NDArray, ...], a: ArrayLike) -> Value | tuple[Value, ...]:
    matrices = hermitian(_matrices(a), lower=True)
    if not isinstance(found, tuple):
        return decompositions.svdvals("numpy.linalg.svd", matrices)
    # Each left vector is an eigenvector, with the phase that it was given. The right one has its value's sign too.
    u, sizes, vh = (each._read() for each in found)
    signs = ops.sign(ops.real(ops.reduce_sum.over(u * ops.swap_last(vh), [u.rank - 2])))
    values, vectors = decompositions.eigh("numpy.linalg.svd", matrices, True, [sizes * signs, u])
    return vectors, values * signs, adjoint(vectors * ops.cast(ops.unsqueeze(signs, [u.rank - 2]), u.dtype))


@routine("numpy.linalg.qr")
def qr(a: ArrayLike, mode: str = "reduced") -> NDArray | tuple[NDArray, ...]:
    if mode not in ("reduced", "complete", "r"):
        if mode in ("raw", "full", "f", "economic", "e"):
            raise unsupported(f"The mode {mode!r} of `numpy.linalg.qr`")
        raise user_error(ValueError, f"Unrecognized mode '{mode}'")
    q, r = decompositions.qr("numpy.linalg.qr", _matrices(a), is_complete=mode == "complete")
    return with_unknown_strides(made(r)) if mode == "r" else _named("qr", q, r)


@wraps("numpy.linalg.pinv", by="a")
def _pinv(found: NDArray, a: ArrayLike, options: dict[str, Any]) -> Value:
    matrices = hermitian(_matrices(a), lower=True) if options["hermitian"] else _matrices(a)
    return decompositions.pseudoinverse(matrices, found._read())


def least_squares(a: Value, b: Value, found: tuple[ArrayLike, ...]) -> tuple[Value | None, ...]:
    """For the solution, the residuals, the rank and the singular values that `lstsq` has found."""
    rank = ops.as_index(array_of(found[2])._read())
    inverse = decompositions.pseudoinverse(a, decompositions.truncated_inverse(a, rank))
    solution = ops.valued(matmul(inverse, b), value(found[0]))
    squares = ops.reduce_sum.over(ops.squared_size(b - matmul(a, solution)), [0])
    # There are none unless the rank is full, and the rows outnumber it.
    squares = ops.reshape(squares, [b.size(1) if b.rank == 2 else 1])
    residuals = ops.narrow(squares, 0, 0, with_symbol(ops.size_product(array_of(found[1])._sizes)))
    return solution, residuals, None, prim.singular_values(a)


@routine("numpy.linalg.lstsq")
def lstsq(a: ArrayLike, b: ArrayLike, rcond: Real | None = None) -> tuple[NDArray, ...]:
    name = "numpy.linalg.lstsq"
    bound = bound_arguments(name, [a, b, rcond], {})
    solution, residuals, rank, values = called(name, real_function(name), Arguments(bound.args), is_sized=False)
    left, right = array_of(a), array_of(b)
    solution = made(ops.reshape(solution._read(), [left._sizes[1], *right._sizes[1:]]))
    found = with_unknown_strides(solution), residuals, rank, values
    return differentiated(name, found, bound, ["a", "b"], lambda found: least_squares(value(a, b), value(b, a), found))


@wraps("numpy.linalg.cond", by="x")
def _cond(x: ArrayLike, p: float | str | None) -> NDArray:
    matrices = value(x)
    if p in (None, 2, -2):
        sizes = made(prim.singular_values(matrices))
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    return linalg.norm(made(matrices), p, (-2, -1)) * linalg.norm(
        made(decompositions.inverse_or_nan(matrices)), p, (-2, -1)
    )


values_only("numpy.linalg.matrix_rank")
converts(*(f"numpy.linalg.{name}" for name in "diagonal matrix_norm outer tensordot trace".split()))  # noqa: SIM905
