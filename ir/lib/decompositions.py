"""Eigenvalues, singular values and QR, by `numpy.linalg`. Leading axes are a batch.

Vectors are not always determined: those of a repeated value can turn among themselves, and a complex one has any
phase. A gradient that depends on such a choice is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from .. import ops, prim
from ..dispatch import Size, Value
from ..ops.layout import with_symbol
from ..ops.library import Gradients, LibraryVjp
from ..prim.factorizations import triangle
from ..types import Array, complex_dtype, float_info, real_dtype
from .library import LINEAR_ALGEBRA, Result, dense, library_call, like
from .linalg import adjoint, hermitian, product


def _resolution(x: Value) -> float:
    """A difference this small, beside its terms, has a third of its digits left."""
    return float(float_info(x.dtype).eps ** (2 / 3))


def _row(x: Value) -> Value:
    return ops.unsqueeze(x, [x.rank - 1])


def _largest(x: Value) -> Value:
    return ops.reduce_max.over(ops.absolute(ops.detach(x)), [x.rank - 2, x.rank - 1], keepdim=True)


def _diagonal(x: Value) -> Value:
    """As a row."""
    return ops.reduce_sum.over(ops.where(prim.diagonal_numbers(x).equals(0), x, 0), [x.rank - 2], keepdim=True)


def _with_diagonal(x: Value, row: Value) -> Value:
    return ops.where(prim.diagonal_numbers(x).equals(0), ops.cast(row, x.dtype), x)


def _scaled(x: Value, factors: Value) -> Value:
    return x * factors if ops.is_complex(factors) else ops.by_parts(lambda part: part * factors, x)


def _is_used(grad: Value) -> Value:
    """For each column, whether any element is not discarded. That is marked by -0.0: see backward/conventions.py."""
    marks = [part.differs(0) | ~ops.signbit(part) for part in (ops.parts(grad) if ops.is_complex(grad) else [grad])]
    return ops.reduce_max.over(marks[0] | marks[-1], [grad.rank - 2], keepdim=True)


def _reciprocal(x: Value, scale: Value, is_used: Value) -> Value:
    """Where `x` is lost in rounding, NaN; or zero, if nothing depends on it."""
    is_lost = ops.absolute(x) <= scale * _resolution(x)
    return ops.where(is_lost, ops.where(is_used, x.like(math.nan), 0), 1 / ops.where(is_lost, 1, x))


def _over_gaps(values: Value, is_used: Value) -> Value:
    """1 / (values[j] - values[i]), off the diagonal."""
    row, is_apart = _row(values), prim.diagonal_numbers(is_used & ops.swap_last(is_used)).differs(0)
    return _reciprocal(row - ops.swap_last(row), _largest(row), (is_used | ops.swap_last(is_used)) & is_apart)


def _unless_it_depends(found: Value, dependence: Value, scale: Value) -> Value:
    """NaN if there is a `dependence` on what LAPACK is free to choose."""
    limit = scale * math.sqrt(float_info(found.dtype).eps)
    return _scaled(found, ops.where(_largest(dependence) > limit, scale.like(math.nan), 1))


def _unless_phases_matter(found: Value, overlaps: Value, scale: Value) -> Value:
    return _unless_it_depends(found, ops.imaginary_part(_diagonal(overlaps)), scale) if ops.is_complex(found) else found


def _within_span(basis: Value, grad: Value, count: Size) -> Value:
    """The gradient for the first columns of a unitary matrix. The others are any that complete it."""
    if ops.same_size(basis.size(-1), count) is True:
        return grad
    axis, extra = basis.rank - 1, with_symbol(basis.size(-1) - count)
    (first, by_first), (rest, by_rest) = (
        [ops.narrow(each, axis, *span) for each in (basis, grad)] for span in ((0, count), (count, extra))
    )
    overlaps = product(adjoint(rest), by_rest)
    found = by_first - product(rest, product(adjoint(by_rest), first))
    found = _unless_it_depends(found, overlaps - adjoint(overlaps), _largest(by_rest))
    return ops.where(ops.reduce_max.over(_is_used(by_rest), [axis], keepdim=True), found, by_first)


def _decomposed(
    name: str,
    function: Callable[[Array], Sequence[Array]],
    a: Value,
    results: Sequence[Result],
    vjp: LibraryVjp,
    known: Sequence[Value] | None,
) -> list[Value]:
    """Results that are `known`, since another routine has found them, are only given their derivatives."""
    if known is None:
        return library_call(name, function, [a], results, vjp, LINEAR_ALGEBRA, has_poles=True)
    operands = [a, *map(ops.detach, known)]
    return library_call(name, lambda _, *found: found, operands, [*map(like, known)], vjp, has_poles=True)


def eigh(name: str, a: Value, lower: bool, known: Sequence[Value] | None = None) -> list[Value]:
    """It reads one triangle, but its gradient is that of a Hermitian matrix."""

    def vjp(grads: Gradients, _: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        (values, vectors), by_vectors = outs, grads[1]
        by_values = _row(dense(grads[0], values))
        if by_vectors is None:
            return [product(_scaled(vectors, by_values), adjoint(vectors))]
        overlaps = product(adjoint(vectors), by_vectors)
        turns = _scaled(overlaps - adjoint(overlaps), 0.5 * _over_gaps(values, _is_used(by_vectors)))
        found = product(vectors, _with_diagonal(turns, by_values), adjoint(vectors))
        return [_unless_phases_matter(found, overlaps, _largest(by_vectors))]

    results = [(a.sizes[:-1], real_dtype(a.dtype)), like(a)]
    return _decomposed(name, lambda x: np.linalg.eigh(x, "L" if lower else "U"), a, results, vjp, known)


def eigvalsh(name: str, a: Value, lower: bool) -> Value:
    def vjp(grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        vectors = eigh(name, operands[0], lower)[1]
        return [product(_scaled(vectors, _row(dense(grads[0], outs[0]))), adjoint(vectors))]

    results = [(a.sizes[:-1], real_dtype(a.dtype))]
    return library_call(
        name, lambda x: np.linalg.eigvalsh(x, "L" if lower else "U"), [a], results, vjp, LINEAR_ALGEBRA
    )[0]


def inverse_or_nan(a: Value, condition: float = math.inf) -> Value:
    """For a VJP, where a singular matrix is no reason to raise."""

    def inverted(x: Array) -> Array:
        is_regular = np.isfinite(np.linalg.slogdet(x).logabsdet)[..., None, None]
        found = np.linalg.inv(np.where(is_regular, x, np.eye(x.shape[-1], dtype=x.dtype)))
        sizes = [np.abs(each).max((-2, -1), keepdims=True, initial=0) for each in (x, found)]
        return np.where(is_regular & (sizes[0] * sizes[1] <= condition), found, np.nan)

    def vjp(grads: Gradients, _: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        return [-product(adjoint(outs[0]), dense(grads[0], outs[0]), adjoint(outs[0]))]

    return library_call("numpy.linalg.inv", inverted, [a], [like(a)], vjp)[0]


def eig(name: str, a: Value, known: Sequence[Value] | None = None) -> list[Value]:
    """Both results are complex."""
    dtype = complex_dtype(a.dtype)

    def vjp(grads: Gradients, _: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        (values, vectors), by_vectors = outs, grads[1]
        by_values, back = _row(dense(grads[0], values)), adjoint(inverse_or_nan(vectors, _resolution(values) ** -0.5))
        # Equal values part in no set direction, so only their sum has a derivative.
        is_equal = ops.absolute(_row(values) - ops.swap_last(_row(values))) <= _largest(_row(values)) * _resolution(
            values
        )
        back = _unless_it_depends(
            back, ops.where(is_equal, by_values - ops.swap_last(by_values), 0), _largest(by_values)
        )
        if by_vectors is None:
            return [product(back * by_values, adjoint(vectors))]
        overlaps = product(adjoint(vectors), by_vectors)
        at_unit_length = overlaps - _scaled(product(adjoint(vectors), vectors), ops.real(_diagonal(overlaps)))
        turns = at_unit_length * ops.conj(_over_gaps(values, _is_used(by_vectors)))
        found = product(back, _with_diagonal(turns, by_values), adjoint(vectors))
        return [_unless_phases_matter(found, overlaps, _largest(by_vectors))]

    def decomposed(x: Array) -> list[Array]:
        return [each.astype(dtype, copy=False) for each in np.linalg.eig(x)]

    return _decomposed(name, decomposed, a, [(a.sizes[:-1], dtype), (a.sizes, dtype)], vjp, known)


def eigvals(name: str, a: Value) -> Value:
    if a.requires_grad:
        return eig(name, a)[0]
    results = [(a.sizes[:-1], dtype := complex_dtype(a.dtype))]
    return library_call(name, lambda x: np.linalg.eigvals(x).astype(dtype), [a], results, None, LINEAR_ALGEBRA)[0]


def least_side(a: Value) -> Size:
    return a.size(-1) if ops.same_size(*a.sizes[-2:]) is True else with_symbol(ops.smaller(*a.sizes[-2:]))


def _svd_vjp(grads: Gradients, _: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
    values, count = outs[1], outs[1].size(-1)
    row, bases, given = _row(values), (outs[0], adjoint(outs[2])), (grads[0], grads[2])
    u, v = (ops.narrow(basis, basis.rank - 1, 0, count) for basis in bases)
    by_values = _row(dense(grads[1], values))
    if given == (None, None):
        return [product(_scaled(u, by_values), adjoint(v))]
    flipped = given[0], None if given[1] is None else adjoint(given[1])
    if ops.is_complex(u) and given[1] is not None:  # Conjugation has turned the marks of the imaginary parts.
        flipped = given[0], ops.where(_is_used(ops.swap_last(given[1])), adjoint(given[1]), -0.0)
    by_u, by_v = (
        ops.full(own.sizes, -0.0, own.dtype) if grad is None else _within_span(basis, grad, count)
        for basis, own, grad in zip(bases, (u, v), flipped, strict=True)
    )
    left, right = product(adjoint(u), by_u), product(adjoint(v), by_v)
    left_turn, right_turn, is_used = left - adjoint(left), right - adjoint(right), _is_used(by_u) | _is_used(by_v)
    # On the diagonal, only the phases of complex vectors turn.
    is_summed = (is_used | ops.swap_last(is_used)) & (prim.diagonal_numbers(left).differs(0) | ops.is_complex(u))
    over_sums = _reciprocal(row + ops.swap_last(row), _largest(row), is_summed)
    turns = _scaled(left_turn + right_turn, 0.5 * _over_gaps(values, is_used))
    turns = turns + _scaled(left_turn - right_turn, 0.5 * over_sums)
    found = product(u, _with_diagonal(turns, _diagonal(turns) + ops.cast(by_values, u.dtype)), adjoint(v))

    def beside(own: Value, grad: Value, overlaps: Value) -> Value:
        """What leaves the span of the vectors, which only a matrix that is not square has room for."""
        has_room = ops.as_index(own.size(-2)) > ops.as_index(count)
        return _scaled(grad - product(own, overlaps), _reciprocal(row, _largest(row), _is_used(grad) & has_room))

    if given[0] is not None and ops.same_size(u.size(-2), count) is not True:
        found = found + product(beside(u, by_u, left), adjoint(v))
    if given[1] is not None and ops.same_size(v.size(-2), count) is not True:
        found = found + product(u, adjoint(beside(v, by_v, right)))
    return [_unless_phases_matter(found, left + right, _largest(by_u) + _largest(by_v))]


def svd(name: str, a: Value, full_matrices: bool = False, known: Sequence[Value] | None = None) -> list[Value]:
    (*batch, rows, columns), count = a.sizes, least_side(a)
    left, right = (rows, columns) if full_matrices else (count, count)
    results = [
        ([*batch, rows, left], a.dtype),
        ([*batch, count], real_dtype(a.dtype)),
        ([*batch, right, columns], a.dtype),
    ]
    return _decomposed(name, lambda x: np.linalg.svd(x, full_matrices), a, results, _svd_vjp, known)


def svdvals(name: str, a: Value) -> Value:
    def vjp(grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        return _svd_vjp([None, grads[0], None], operands, svd(name, operands[0]), needs)

    results = [([*a.sizes[:-2], least_side(a)], real_dtype(a.dtype))]
    return library_call(name, np.linalg.svdvals, [a], results, vjp, LINEAR_ALGEBRA)[0]


def _qr_vjp(grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
    """The columns beyond the first square are only multiplied by the transpose of Q."""
    a, last, count = operands[0], outs[0].rank - 1, least_side(operands[0])
    q, by_q = ops.narrow(outs[0], last, 0, count), _within_span(outs[0], dense(grads[0], outs[0]), count)
    r, by_r = (ops.narrow(each, last - 1, 0, count) for each in (outs[1], dense(grads[1], outs[1])))
    rest, by_rest = (ops.narrow(each, last, count, with_symbol(a.size(-1) - count)) for each in (a, by_r))
    r, by_r = (triangle(ops.narrow(each, last, 0, count), upper=True, strict=False) for each in (r, by_r))
    by_q = by_q + product(rest, adjoint(by_rest))
    mirrored = hermitian(product(r, adjoint(by_r)) - product(adjoint(by_q), q), lower=True)
    diagonal = _diagonal(r)
    r = _with_diagonal(r, ops.where(ops.absolute(diagonal) > _largest(r) * _resolution(r), diagonal, math.nan))
    first = adjoint(prim.triangular_solve(r, adjoint(by_q + product(q, mirrored)), upper=True, unit=False))
    return [ops.reshape(ops.concat([first, product(q, by_rest)], last), a.sizes)]


def qr(name: str, a: Value, is_complete: bool = False, known: Sequence[Value] | None = None) -> list[Value]:
    *batch, rows, columns = a.sizes
    inner = rows if is_complete else least_side(a)
    results = [([*batch, rows, inner], a.dtype), ([*batch, inner, columns], a.dtype)]
    return _decomposed(
        name, lambda x: np.linalg.qr(x, "complete" if is_complete else "reduced"), a, results, _qr_vjp, known
    )


def pseudoinverse(a: Value, known: Value) -> Value:
    """`known`, with the derivatives that it has while the rank stays. NaN if it has left out more than rounding."""

    def vjp(grads: Gradients, operands: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        x, inverse, grad = operands[0], outs[0], dense(grads[0], outs[0])
        left = product(adjoint(grad), product(inverse, adjoint(inverse)))
        right = product(adjoint(inverse), product(inverse, adjoint(grad)))
        found = left - product(x, product(inverse, left)) + right - product(right, product(inverse, x))
        found = found - product(adjoint(inverse), product(grad, adjoint(inverse)))
        return [_unless_it_depends(found, x - product(x, product(inverse, x)), _largest(x))]

    return library_call("numpy.linalg.pinv", lambda _, found: found, [a, ops.detach(known)], [like(known)], vjp)[0]


def truncated_inverse(a: Value, rank: Value) -> Value:
    """The pseudoinverse by so many singular values, as a constant."""

    def inverted(x: Array, count: Array) -> Array:
        u, values, vh = np.linalg.svd(x, full_matrices=False)
        return (vh[:count].conj().T / values[:count]) @ u[:, :count].conj().T

    return library_call("numpy.linalg.lstsq", inverted, [a, rank], [(a.sizes[::-1], a.dtype)])[0]


def unpacked(factors: Value) -> tuple[Value, Value]:
    """L and U, from the one matrix that holds both."""
    count, last = least_side(factors), factors.rank - 1
    lower = _with_diagonal(triangle(ops.narrow(factors, last, 0, count), upper=False, strict=True), factors.like(1))
    return lower, triangle(ops.narrow(factors, last - 1, 0, count), upper=True, strict=False)


def lu_factors(a: Value, packed: Value) -> Value:
    """`packed`, with derivatives. It holds L and U of `a`, whose rows are in the order of the pivots."""

    def vjp(grads: Gradients, _: Sequence[Value], outs: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        factors, grad = outs[0], dense(grads[0], outs[0])
        (lower, upper), diagonal = unpacked(factors), _diagonal(factors)
        upper = _with_diagonal(upper, ops.where(diagonal.equals(0), math.nan, diagonal))
        inner = triangle(product(adjoint(lower), triangle(grad, False, True)), False, True)
        inner = inner + triangle(product(triangle(grad, True, False), adjoint(upper)), True, False)
        half = prim.triangular_solve(adjoint(lower), inner, upper=True, unit=True)
        return [adjoint(prim.triangular_solve(upper, adjoint(half), upper=True, unit=False))]

    last, count = a.rank - 1, least_side(a)
    top, left = ops.narrow(a, last - 1, 0, count), ops.narrow(a, last, 0, count)
    corner = ops.detach(ops.narrow(ops.narrow(packed, last - 1, 0, count), last, 0, count))
    operands = [ops.narrow(top, last, 0, count), corner]
    (square,) = library_call("scipy.linalg.lu", lambda _, found: found, operands, [like(corner)], vjp)
    if ops.same_size(*a.sizes[-2:]) is True:
        return square
    # The rest of a wide U, and of a tall L, follow by substitution.
    wide = prim.triangular_solve(square, top, upper=False, unit=True)
    regular = _with_diagonal(square, ops.where((diagonal := _diagonal(square)).equals(0), math.nan, diagonal))
    tall = ops.swap_last(prim.triangular_solve(ops.swap_last(regular), ops.swap_last(left), upper=False, unit=False))
    found = ops.zeros_like(packed)
    for part in (wide, tall, square):
        found = ops.update_slice(found, part, [0] * a.rank)
    return ops.valued(found, packed)


def row_order(pivots: Value, count: Size) -> Value:
    """From LAPACK's swaps, counted from zero, the row of a matrix that each row of its factors stands for."""

    def order(swaps: Array, rows: Array) -> Array:
        found = np.tile(np.arange(rows), (*swaps.shape[:-1], 1))
        for batch in np.ndindex(swaps.shape[:-1]):
            for i, other in enumerate(swaps[batch].tolist()):
                found[batch][[i, other]] = found[batch][[other, i]]
        return found

    results = [([*pivots.sizes[:-1], count], np.dtype("int64"))]
    return library_call("scipy.linalg.lu", order, [pivots, ops.as_index(count)], results, raises=(IndexError,))[0]


def rows_at(x: Value, order: Value) -> Value:
    return prim.take_along_axis(x, ops.broadcast_to(ops.unsqueeze(order, [order.rank]), x.sizes), x.rank - 2)


def lu_solved(factors: Value, order: Value, b: Value, trans: int) -> Value:
    """With the matrix itself, its transpose, or its adjoint, as `trans` is 0, 1 or 2."""
    if not trans:
        half = prim.triangular_solve(factors, rows_at(b, order), upper=False, unit=True)
        return prim.triangular_solve(factors, half, upper=True, unit=False)
    turned = adjoint(factors) if trans == 2 else ops.swap_last(factors)
    half = prim.triangular_solve(turned, b, upper=False, unit=False)
    found = prim.triangular_solve(turned, half, upper=True, unit=True)
    return rows_at(found, ops.argsort(order, axis=order.rank - 1, descending=False))
