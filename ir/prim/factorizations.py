"""Dense linear algebra, as loops that handle one row or column of every matrix in the batch at a time."""

from __future__ import annotations

from collections.abc import Sequence

from .. import ops
from ..builder import cond, for_loop
from ..dispatch import Op, Size, Value
from ..types import FLOAT64
from .composite import composite
from .structure import take_along_axis

# Convergence is quadratic: matrices of hundreds of columns reach float64's precision in about ten.
_JACOBI_SWEEPS = 20


def diagonal_numbers(x: Value) -> Value:
    """For each position in the last two axes, its column less its row."""
    return ops.arange(x.size(-1)) - ops.unsqueeze(ops.arange(x.size(-2)), [1])


def triangle(x: Value, upper: bool, strict: bool) -> Value:
    numbers = diagonal_numbers(x)
    return ops.where(numbers >= int(strict) if upper else numbers <= -int(strict), x, 0)


def _row(x: Value, index: Size) -> Value:
    return ops.narrow(x, x.rank - 2, index, 1)


def _column(x: Value, index: Size) -> Value:
    return ops.narrow(x, x.rank - 1, index, 1)


def _require_on_diagonal(x: Value, holds: Value, message: str) -> None:
    ops.require(ops.reduce_min.over(holds | diagonal_numbers(x).differs(0)), ValueError, message)


@composite
def triangular_solve(a: Value, b: Value, *, upper: bool, unit: bool) -> Value:
    """By substitution. `a` and `b` have the same batch."""
    size, others = a.size(-1), triangle(a, upper, strict=True)
    if not unit:
        _require_on_diagonal(a, a.differs(0), "the matrix is singular")

    def substitute(step: Value, state: Sequence[Value]) -> list[Value]:
        i = size - 1 - step if upper else step
        rest = _row(b, i) - ops.matmul(_row(others, i), state[0])
        return [
            ops.update_slice(state[0], rest if unit else rest / _column(_row(a, i), i), [*[0] * (a.rank - 2), i, 0])
        ]

    return for_loop(size, [ops.zeros_like(b)], substitute)[0]


@composite
def solve(a: Value, b: Value) -> Value:
    """By Gaussian elimination with partial pivoting. `a` and `b` have the same batch."""
    size, row_axis = a.size(-1), a.rank - 2
    rows = ops.unsqueeze(ops.arange(size), [1])

    def eliminate(i: Value, state: Sequence[Value]) -> list[Value]:
        (system,) = state
        candidates = ops.where(rows >= i, ops.absolute(_column(system, i)), -1)
        best = ops.unsqueeze(ops.argmax(candidates, axis=row_axis, largest=True), [row_axis])
        displaced = _row(system, i)
        pivot_row = take_along_axis(system, ops.broadcast_to(best, displaced.sizes), row_axis)
        swapped = ops.where(rows.equals(i), pivot_row, ops.where(rows.equals(best), displaced, system))
        pivot = _column(pivot_row, i)
        factors = _column(swapped, i) / ops.where(pivot.equals(0), 1, pivot)  # A zero stays, and is reported below.
        return [ops.where(rows > i, swapped - factors * pivot_row, swapped)]

    (system,) = for_loop(size, [ops.concat([a, b], a.rank - 1)], eliminate)
    reduced, right = ops.narrow(system, a.rank - 1, 0, size), ops.narrow(system, a.rank - 1, size, b.size(-1))
    return triangular_solve(reduced, right, upper=True, unit=False)


def _cholesky(a: Value) -> Value:
    rows = ops.unsqueeze(ops.arange(a.size(-1)), [1])

    def add_column(j: Value, state: Sequence[Value]) -> list[Value]:
        rest = _column(a, j) - ops.matmul(state[0], ops.swap_last(_row(state[0], j)))
        column = ops.where(rows >= j, rest / ops.sqrt(_row(rest, j)), 0)
        return [ops.update_slice(state[0], column, [*[0] * (a.rank - 1), j])]

    (factor,) = for_loop(a.size(-1), [ops.zeros_like(a)], add_column)
    _require_on_diagonal(factor, factor > 0, "the matrix is not positive definite")
    return factor


# The rule reads one triangle, but the gradient is that of a symmetric matrix.
cholesky = Op("cholesky", rule=_cholesky, keeps_vjp=True)


@composite
def singular_values(a: Value) -> Value:
    """In no order. Jacobi rotations make the rows orthogonal, and their lengths are then the singular values."""
    *batch, rows, columns = a.sizes
    count, length, axis = ops.smaller(rows, columns), ops.larger(rows, columns), a.rank - 2
    (wide,) = cond(rows <= columns, lambda: [a], lambda: [ops.swap_last(a)])
    positions = ops.arange(count)

    def total(x: Value) -> Value:
        return ops.reduce_sum.over(x, [axis + 1], keepdim=True)

    def rotate(step: Value, state: Sequence[Value]) -> list[Value]:
        """Each row turns with the one that it adds up to `step` with, so every pair meets once in a sweep."""
        partners = (step - positions) % count
        own, other = state[0], ops.take(state[0], partners, axis=axis)
        side = ops.unsqueeze(ops.cast(ops.sign(partners - positions), FLOAT64), [1])
        own_square, other_square, overlap = total(own * own), total(other * other), total(own * other)
        gap = own_square - other_square
        direction = ops.where(gap.equals(0), side, ops.sign(gap))
        is_idle = side.equals(0) | (ops.absolute(gap) + ops.absolute(overlap) <= 1e-15 * (own_square + other_square))
        angle = 0.5 * ops.atan2(ops.where(is_idle, 0, 2 * overlap * direction), ops.where(is_idle, 1, gap * direction))
        return [own * ops.cos(angle) + other * ops.sin(angle)]

    start = ops.cast(ops.reshape(wide, [*batch, count, length]), FLOAT64)
    (turned,) = for_loop(count * ops.smaller(3 * count, _JACOBI_SWEEPS), [start], rotate)
    squares = ops.reduce_sum.over(turned * turned, [axis + 1])
    return ops.cast(ops.where(squares.equals(0), 0, ops.sqrt(ops.where(squares.equals(0), 1, squares))), a.dtype)
