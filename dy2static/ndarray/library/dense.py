"""The solvers and decompositions of `scipy.linalg`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.lib import decompositions
from dy2static.ir.lib.library import dense, library_call, like
from dy2static.ir.lib.linalg import adjoint, batched_system, cholesky_solved, hermitian, inverse, product
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.ops.library import Gradients
from dy2static.ir.prim.factorizations import triangle
from dy2static.ir.types import INT64, Array, complex_dtype

from ...core.indexing import as_size
from ...runtime.control import branches
from .. import linalg
from ..box import NDArray, made, with_unknown_strides
from ..operands import array_of, known_value, unsupported
from ..registry import FUNCTIONS, real_function, routine
from ..typing import ArrayLike
from .arguments import Arguments
from .calling import NoDerivative, bound_arguments, called, differentiated, real_or_complex, value, values_only, wraps
from .matrix_functions import square_root
from .numpy_linalg import least_squares

Found: TypeAlias = NDArray | tuple[NDArray, ...]  # From a routine whose options decide how much it returns.
Derived: TypeAlias = Value | Sequence[Value]  # The same, as a formula gives it.


def _matrices(a: ArrayLike, *beside: ArrayLike) -> Value:
    x = value(a, *beside)
    return ops.unsqueeze(x, range(2 - x.rank))


def _system(a: ArrayLike, b: ArrayLike) -> tuple[Value, Value]:
    """One vector is one column."""
    columns = value(b, a)
    return batched_system(_matrices(a, b), ops.unsqueeze(columns, range(columns.rank, 2)))


def _turns(trans: int | str) -> int:
    return "NTC".index(trans) if isinstance(trans, str) else int(known_value(trans))


def _as_assumed(a: Value, assumption: str | None, lower: bool) -> Value:
    """The matrix that SciPy sees. Where it finds the structure for itself, every element counts."""
    numbers = prim.diagonal_numbers(a)
    if assumption in ("sym", "symmetric"):
        return ops.where(numbers <= 0 if lower else numbers >= 0, a, ops.swap_last(a))
    if assumption in ("her", "hermitian", "pos", "positive definite"):
        return hermitian(a, lower)
    kept = {"diagonal": numbers.equals(0), "tridiagonal": ops.absolute(numbers) <= 1}
    kept |= {"upper triangular": numbers >= 0, "lower triangular": numbers <= 0}
    return ops.where(kept[assumption], a, 0) if assumption in kept else a


@wraps("scipy.linalg.solve", by="a b")
def _solve(a: ArrayLike, b: ArrayLike, lower: bool, assume_a: str | None, transposed: bool) -> Value:
    matrices, columns = _system(a, b)
    matrices = _as_assumed(matrices, assume_a, known_value(lower))
    return prim.solve(ops.swap_last(matrices) if known_value(transposed) else matrices, columns)


@wraps("scipy.linalg.inv", by="a")
def _inv(a: ArrayLike, assume_a: str | None = None, lower: bool = False) -> Value:
    if assume_a in ("diagonal", "tridiagonal"):  # What SciPy does with the other elements is not defined.
        raise NoDerivative(f"`assume_a={assume_a!r}`")
    return inverse(_as_assumed(_matrices(a), assume_a, known_value(lower)))


wraps("scipy.linalg.det", by="a")(lambda a: prim.det(_matrices(a)))
wraps("scipy.linalg.norm", by="a")(lambda a, ord, axis, keepdims: linalg.norm(a, ord, axis, keepdims))


@wraps("scipy.linalg.solve_triangular", by="a b")
def _solve_triangular(a: ArrayLike, b: ArrayLike, trans: int | str, lower: bool, unit_diagonal: bool) -> Value:
    (matrices, columns), turns = _system(a, b), _turns(trans)
    turned = adjoint(matrices) if turns == 2 else ops.swap_last(matrices) if turns else matrices
    upper, unit = bool(known_value(lower)) == bool(turns), bool(known_value(unit_diagonal))
    return prim.triangular_solve(turned, columns, upper=upper, unit=unit)


@wraps("scipy.linalg.cholesky", by="a")
def _cholesky(a: ArrayLike, lower: bool) -> Value:
    factor = prim.cholesky(hermitian(_matrices(a), known_value(lower)))
    return factor if lower else adjoint(factor)


@routine("scipy.linalg.cho_factor")
def cho_factor(*args: Any, **kwargs: Any) -> tuple[NDArray, bool]:
    """The triangle that is not the factor is left as it was."""
    bound = bound_arguments(name := "scipy.linalg.cho_factor", args, kwargs)
    lower = known_value(bound.arguments.get("lower", False))
    factor = called(
        name, lambda *given, **named: real_function(name)(*given, **named)[0], Arguments(bound.args, bound.kwargs)
    )

    def formula(a: ArrayLike) -> Value:
        return _cholesky(a, lower) + triangle(_matrices(a), upper=bool(lower), strict=True)

    return differentiated(name, factor, bound, ["a"], formula), lower


@wraps("scipy.linalg.cho_solve", by="c_and_lower b")
def _cho_solve(c_and_lower: tuple[ArrayLike, bool], b: ArrayLike) -> Value:
    return cholesky_solved(*_system(c_and_lower[0], b), upper=not known_value(c_and_lower[1]))


@wraps("scipy.linalg.lu_factor", by="a")
def _lu_factor(found: tuple[NDArray, NDArray], a: ArrayLike) -> tuple[Value]:
    matrices = _matrices(a)
    order = decompositions.row_order(found[1]._read(), matrices.size(-2))
    return (decompositions.lu_factors(decompositions.rows_at(matrices, order), value(found[0])),)


@wraps("scipy.linalg.lu_solve", by="lu_and_piv b")
def _lu_solve(lu_and_piv: tuple[ArrayLike, ArrayLike], b: ArrayLike, trans: int) -> Value:
    factors, columns = _system(lu_and_piv[0], b)
    order = decompositions.row_order(array_of(lu_and_piv[1])._read(), factors.size(-1))
    return decompositions.lu_solved(factors, order, columns, _turns(trans))


@wraps("scipy.linalg.lu", by="a")
def _lu(a: ArrayLike, permute_l: bool) -> tuple[Value | None, ...]:
    matrices = _matrices(a)
    packed, pivots = FUNCTIONS["scipy.linalg.lu_factor"](made(matrices), check_finite=False)
    lower, upper = decompositions.unpacked(packed._read())
    if not permute_l:
        return None, lower, upper
    order = decompositions.row_order(pivots._read(), matrices.size(-2))
    return decompositions.rows_at(lower, ops.argsort(order, axis=order.rank - 1, descending=False)), upper


def _moved_along(x: Value, positions: Value, axis: int) -> Value:
    """`x` at those positions of an axis, and zeros for those outside it."""
    is_inside = (positions >= 0) & (positions < x.size(axis))
    taken = ops.take(x, ops.where(is_inside, positions, 0), axis=axis)
    return ops.where(ops.unsqueeze(is_inside, range(is_inside.rank, taken.rank - axis)), taken, 0)


def _rows_of(band: Value, above: Size) -> Value:
    """For each element of a matrix that is stored by its diagonals, its row."""
    return ops.unsqueeze(ops.arange(band.size(0)), [1]) - above + ops.arange(band.size(1))


def _adjoint_band(band: Value, below: Size) -> Value:
    """`below` is the number of diagonals under the main one, before the turn."""
    count, length = band.sizes
    columns = _rows_of(band, below)
    positions = (count - 1 - ops.unsqueeze(ops.arange(count), [1])) * length + columns
    flat = ops.reshape(band, [count * length])
    return ops.conj(_moved_along(flat, ops.where((columns >= 0) & (columns < length), positions, -1), 0))


def _banded_solve(band: Value, b: Value, below: Size) -> Value:
    if band.rank != 2 or b.rank > 2:
        raise NoDerivative("a batch of matrices")

    def solve(stored: Array, columns: Array, count: Array) -> Array:
        widths = int(count), len(stored) - 1 - int(count)
        return real_function("scipy.linalg.solve_banded")(widths, stored, columns, check_finite=False)

    def vjp(grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        above = operands[0].size(0) - 1 - operands[2]
        by_b = _banded_solve(_adjoint_band(operands[0], operands[2]), dense(grads[0], outs[0]), above)
        terms = _moved_along(by_b, _rows_of(operands[0], above), 0) * ops.conj(outs[0])
        return [-ops.reduce_sum.over(terms, [2]), by_b]

    b = ops.unsqueeze(b, range(b.rank, 2))
    return library_call("scipy.linalg.solve_banded", solve, [band, b, ops.as_index(below)], [like(b)], vjp)[0]


@wraps("scipy.linalg.solve_banded", by="ab b")
def _solve_banded(l_and_u: tuple[int, int], ab: ArrayLike, b: ArrayLike) -> Value:
    return _banded_solve(value(ab, b), value(b, ab), as_size(l_and_u[0]))


@wraps("scipy.linalg.solveh_banded", by="ab b")
def _solveh_banded(ab: ArrayLike, b: ArrayLike, lower: bool) -> Value:
    if (band := value(ab, b)).rank != 2:
        raise NoDerivative("a batch of matrices")
    width = band.size(0) - 1
    under = band if known_value(lower) else _adjoint_band(band, 0)
    main = ops.cast(ops.real(ops.narrow(under, 0, 0, 1)), band.dtype)
    parts = [ops.narrow(_adjoint_band(under, width), 0, 0, width), main, ops.narrow(under, 0, 1, width)]
    return _banded_solve(ops.concat(parts, 0), value(b, ab), width)


@wraps("scipy.linalg.cho_solve_banded", by="cb_and_lower b")
def _cho_solve_banded(cb_and_lower: tuple[ArrayLike, bool], b: ArrayLike) -> Value:
    if (band := value(cb_and_lower[0], b)).rank != 2:
        raise NoDerivative("a batch of matrices")
    width = band.size(0) - 1
    under = band if known_value(cb_and_lower[1]) else _adjoint_band(band, 0)
    return _banded_solve(_adjoint_band(under, width), _banded_solve(under, value(b, cb_and_lower[0]), width), 0)


@routine("scipy.linalg.lstsq")
def lstsq(*args: Any, **kwargs: Any) -> Any:
    bound = bound_arguments(name := "scipy.linalg.lstsq", args, kwargs)
    a, b = (array_of(bound.arguments[key]) for key in "ab")
    is_vector = b.ndim == 1

    def function(*given: Any, **named: Any) -> Any:
        solution, residuals, rank, values = real_function(name)(*given, **named)
        return solution, residuals.reshape(-1) if is_vector else residuals, rank, values

    solution, residuals, rank, values = called(name, function, Arguments(bound.args, bound.kwargs), is_sized=False)
    if a.ndim != 2 or b.ndim > 2:
        raise unsupported("A batch of problems for `scipy.linalg.lstsq`")
    solution = with_unknown_strides(made(ops.reshape(solution._read(), [a._sizes[1], *b._sizes[1:]])))
    found = differentiated(
        name,
        (solution, residuals, rank, values),
        bound,
        ["a", "b"],
        lambda found: least_squares(value(a, b), value(b, a), found),
    )
    if not is_vector:
        return found
    has_residual = ops.as_index(residuals._sizes[0]) > 0
    return found[0], branches.branch(has_residual, lambda: found[1][0], lambda: found[1]), *found[2:]


@wraps("scipy.linalg.pinv", "scipy.linalg.pinvh", by="a")
def _pinv(found: Found, a: ArrayLike, lower: bool | None = None) -> tuple[Value] | Value:
    matrices = _matrices(a) if lower is None else hermitian(_matrices(a), lower)
    derived = decompositions.pseudoinverse(matrices, value(found[0] if isinstance(found, tuple) else found))
    return (derived,) if isinstance(found, tuple) else derived


@wraps("scipy.linalg.svd", "scipy.linalg.svdvals", by="a")
def _svd(found: Found, a: ArrayLike) -> Derived:
    if not isinstance(found, tuple):
        return prim.singular_values(_matrices(a))
    return decompositions.svd("scipy.linalg.svd", _matrices(a), known=[value(each) for each in found])


@wraps("scipy.linalg.qr", by="a")
def _qr(found: tuple[NDArray, ...], a: ArrayLike, mode: str, pivoting: bool) -> Sequence[Value]:
    if mode == "raw":
        raise NoDerivative("the mode 'raw'")
    matrices = _matrices(a)
    if pivoting:
        matrices = ops.swap_last(decompositions.rows_at(ops.swap_last(matrices), ops.cast(found[-1]._read(), INT64)))
    if mode == "r":
        return decompositions.qr("scipy.linalg.qr", matrices, is_complete=True)[1:]
    return decompositions.qr("scipy.linalg.qr", matrices, known=[value(each) for each in found[:2]])


def _chosen(values: Value, vectors: Value, wanted: Found, metric: Value | None) -> Derived:
    """Those of all the eigenpairs that SciPy has `wanted`, with its phases. They are neighbours."""
    found_values = value(wanted[0] if isinstance(wanted, tuple) else wanted)
    if values.rank != 1:
        raise NoDerivative("a batch of matrices, and a subset or `b`")
    count = found_values.size(0)
    # The first of the run of values that lies nearest.
    starts = ops.unsqueeze(ops.arange(with_symbol(values.size(0) - count + 1)), [1])
    misses = ops.absolute(ops.take(ops.detach(values), starts + ops.arange(count), axis=0) - found_values)
    first = ops.argmax(ops.reduce_sum.over(misses, [1]), axis=0, largest=False)
    values, vectors = ops.narrow(values, 0, first, count), ops.narrow(vectors, 1, first, count)
    if not isinstance(wanted, tuple):
        return values
    theirs = value(wanted[1]) if metric is None else ops.matmul(metric, value(wanted[1]))
    return values, vectors * ops.detach(ops.sign(ops.reduce_sum.over(ops.conj(vectors) * theirs, [0])))


def _eigh(found: Found, a: ArrayLike, b: ArrayLike | None, lower: bool, options: dict[str, Any]) -> Derived:
    name, others = "scipy.linalg.eigh", [] if b is None else [b]
    matrices = hermitian(_matrices(a, *others), known_value(lower))
    if b is None and options["subset_by_index"] is options["subset_by_value"] is None:
        if isinstance(found, tuple):
            return decompositions.eigh(name, matrices, True, [value(each) for each in found])
        return decompositions.eigvalsh(name, matrices, True)
    if b is None:
        return _chosen(*_eigenpairs(matrices), found, None)
    if options["type"] != 1:
        raise NoDerivative("a `type` other than 1")
    factor = prim.cholesky(metric := hermitian(_matrices(b, a), lower))
    half = prim.triangular_solve(factor, matrices, upper=False, unit=False)
    values, vectors = _eigenpairs(prim.triangular_solve(factor, adjoint(half), upper=False, unit=False))
    return _chosen(values, prim.triangular_solve(adjoint(factor), vectors, upper=True, unit=False), found, metric)


def _eigenpairs(matrices: Value) -> tuple[Value, Value]:
    values, vectors = decompositions.eigh("scipy.linalg.eigh", matrices, True)
    return values, vectors


def _register_selecting(
    name: str, formula: Callable[..., Derived], by: str, varies: Callable[[Mapping[str, Any]], bool]
) -> None:
    """A range of values decides how many there are."""

    def function(*args: Any, **kwargs: Any) -> Any:
        bound = bound_arguments(name, args, kwargs)
        is_sized = False if varies(bound.arguments) else None
        found = called(name, real_function(name), Arguments(bound.args, bound.kwargs), is_sized=is_sized)
        return differentiated(name, found, bound, by.split(), formula)

    routine(name, by=by.split())(function)


def _tridiagonal(found: Found, d: ArrayLike, e: ArrayLike) -> Derived:
    beside = FUNCTIONS["diag"](made(value(e)), -1)._read()
    return _chosen(
        *_eigenpairs(FUNCTIONS["diag"](made(value(d)))._read() + beside + ops.swap_last(beside)), found, None
    )


for _name in ("eigh", "eigvalsh"):
    _register_selecting(f"scipy.linalg.{_name}", _eigh, "a b", lambda given: given.get("subset_by_value") is not None)
    _register_selecting(
        f"scipy.linalg.{_name}_tridiagonal", _tridiagonal, "d e", lambda given: given.get("select") in ("v", "value", 1)
    )


def _eig(found: Found, a: ArrayLike, b: ArrayLike | None, homogeneous_eigvals: bool, left: bool = False) -> Derived:
    if left or homogeneous_eigvals or (b is not None and isinstance(found, tuple)):
        raise NoDerivative("left vectors, homogeneous values, or the vectors of a pair of matrices")
    matrices = _matrices(a) if b is None else prim.solve(_matrices(b, a), _matrices(a, b))
    if isinstance(found, tuple):
        return decompositions.eig("scipy.linalg.eig", matrices, [value(each, 1j) for each in found])
    values = decompositions.eigvals("scipy.linalg.eigvals", matrices)
    (order,) = library_call("scipy.linalg.eigvals", _matching, [value(found), values], [(values.sizes, INT64)])
    return prim.take_along_axis(values, order, values.rank - 1)


def _matching(wanted: Array, found: Array) -> Array:
    """For each of the one, the position of the nearest of the other that is not yet taken."""
    order, gaps = np.zeros(wanted.shape, INT64), np.abs(wanted[..., None] - found[..., None, :])
    for *batch, i in np.ndindex(wanted.shape):
        order[*batch, i] = nearest = gaps[*batch, i].argmin()
        gaps[*batch, :, nearest] = np.inf
    return order


wraps("scipy.linalg.eigvals", by="a b")(_eig)


@routine("scipy.linalg.eig", by=["a", "b"])
def eig(*args: Any, **kwargs: Any) -> Any:
    """Its values are always complex. Its vectors are real if the matrices and all the values are."""
    bound = bound_arguments(name := "scipy.linalg.eig", args, kwargs)

    def function(*given: Any, **named: Any) -> Any:
        found = real_function(name)(*given, **named)
        if not isinstance(found, tuple):
            return found, False
        return tuple(each.astype(complex_dtype(each.dtype), copy=False) for each in found), found[1].dtype.kind != "c"

    found, is_real = called(name, function, Arguments(bound.args, bound.kwargs))
    found = differentiated(name, found, bound, ["a", "b"], _eig)
    if not isinstance(found, tuple) or any(
        array_of(each).dtype.kind == "c" for each in bound.args[:2] if each is not None
    ):
        return found
    return found[0], *(real_or_complex(is_real.value, each) for each in found[1:])


@wraps("scipy.linalg.polar", by="a")
def _polar(found: tuple[NDArray, NDArray], a: ArrayLike, side: str) -> tuple[Value, Value]:
    """The smaller positive factor is a square root, which is smooth even where singular values repeat."""
    matrices, (rows, columns) = _matrices(a), known_value(list(found[0].shape[-2:]))
    tall, known = (each if rows >= columns else adjoint(each) for each in (matrices, value(found[0])))
    root = square_root(product(adjoint(tall), tall), product(adjoint(known), tall))
    unitary = product(tall, decompositions.inverse_or_nan(root, 1e10))
    unitary = unitary if rows >= columns else adjoint(unitary)
    return unitary, product(adjoint(unitary), matrices) if side == "right" else product(matrices, adjoint(unitary))


@wraps("scipy.linalg.solve_toeplitz", by="c_or_cr b")
def _solve_toeplitz(c_or_cr: ArrayLike | tuple[ArrayLike, ArrayLike], b: ArrayLike) -> Value:
    sides = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr,)
    return prim.solve(*_system(FUNCTIONS["scipy.linalg.toeplitz"](*sides), b))


values_only(*(f"scipy.linalg.{name}" for name in ("cholesky_banded", "hessenberg", "ldl", "rq", "schur")))
values_only("scipy.linalg.null_space", "scipy.linalg.orth", varies=True)
