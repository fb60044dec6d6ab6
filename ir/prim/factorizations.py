"""Dense linear algebra, as loops that handle one row or column of every matrix in the batch at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from .. import ops
from ..builder import current_builder, for_loop
from ..dispatch import Op, Size, Value, grad_enabled, setting
from ..ops.library import Routine
from ..types import BOOL, Array
from .lowering import lower
from .structure import take_along_axis

_SINGULAR, _INDEFINITE = "the matrix is singular", "the matrix is not positive definite"
LEAST_SIDE = 32  # From here on LAPACK is faster, in spite of the call to Python.


def diagonal_numbers(x: Value) -> Value:
    """For each position in the last two axes, its column less its row."""
    return ops.arange(x.size(-1)) - ops.unsqueeze(ops.arange(x.size(-2)), [1])


def identity_like(x: Value) -> Value:
    return ops.broadcast_to(ops.cast(diagonal_numbers(x).equals(0), x.dtype), x.sizes)


def triangle(x: Value, upper: bool, strict: bool) -> Value:
    numbers = diagonal_numbers(x)
    return ops.where(numbers >= int(strict) if upper else numbers <= -int(strict), x, 0)


def _row(x: Value, index: Size) -> Value:
    return ops.narrow(x, x.rank - 2, index, 1)


def _column(x: Value, index: Size) -> Value:
    return ops.narrow(x, x.rank - 1, index, 1)


def _require_on_diagonal(x: Value, holds: Value, message: str) -> None:
    ops.require(ops.reduce_min.over(holds | diagonal_numbers(x).differs(0)), np.linalg.LinAlgError, message)


def _triangular_solve(a: Value, b: Value, *, upper: bool, unit: bool) -> Value:
    """By substitution. `a` and `b` have the same batch."""
    size, others = a.size(-1), triangle(a, upper, strict=True)
    if not unit:
        _require_on_diagonal(a, a.differs(0), _SINGULAR)

    def substitute(step: Value, state: Sequence[Value]) -> list[Value]:
        i = size - 1 - step if upper else step
        rest = _row(b, i) - ops.matmul(_row(others, i), state[0])
        return [
            ops.update_slice(state[0], rest if unit else rest / _column(_row(a, i), i), [*[0] * (a.rank - 2), i, 0])
        ]

    return for_loop(size, [ops.zeros_like(b)], substitute)[0]


def _triangular_solve_by_lapack(a: Array, b: Array, *, upper: bool, unit: bool) -> Array:
    part = np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))
    part = part + np.eye(a.shape[-1], dtype=a.dtype) if unit else part
    if upper:  # Elimination leaves an upper triangle as it is, and a lower one is that upside down.
        return np.linalg.solve(part, b)
    return np.linalg.solve(part[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :]


def _solve(a: Value, b: Value) -> Value:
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
    _require_on_diagonal(factor, factor > 0, _INDEFINITE)
    return factor


def _routine(function: Callable[..., Array], problem: str) -> Routine:
    return Routine(function, problem, LEAST_SIDE, has_solver=True)


triangular_solve = Op(
    "triangular_solve", rule=_triangular_solve, routine=_routine(_triangular_solve_by_lapack, _SINGULAR)
)
solve = Op("solve", rule=_solve, routine=_routine(np.linalg.solve, _SINGULAR))
# The rule reads one triangle, but the gradient is that of a symmetric matrix.
cholesky = Op("cholesky", rule=_cholesky, keeps_vjp=True, routine=_routine(np.linalg.cholesky, _INDEFINITE))


def _failing(op: Op) -> Op:
    """The op that says whether this one would raise."""
    routine = op.routine and op.routine.function
    assert callable(routine) and op.rule

    @functools.wraps(op.rule)  # It has the same operands and attributes.
    def rule(*operands: Value, **attributes: bool) -> Value:
        block, start = current_builder().block, len(current_builder().block.ops)
        with setting(grad_enabled, False):
            op(*operands, **attributes)
        expanded = lower(block.ops[start:])
        checks = [each for each in expanded if each.op is ops.check]
        block.ops[start:] = [each for each in expanded if each not in checks]
        return ~functools.reduce(operator.and_, [each.inputs[0] for each in checks], ops.scalar(True, BOOL))

    def by_lapack(*arrays: Array, **attributes: bool) -> Array:
        try:
            routine(*arrays, **attributes)
        except np.linalg.LinAlgError:
            return np.True_
        return np.False_

    library = Routine(by_lapack, least_side=LEAST_SIDE)
    return Op(f"{op.name}_fails", rule=rule, routine=library, differentiable=False)


FAILS = {op: _failing(op) for op in (triangular_solve, solve, cholesky)}
