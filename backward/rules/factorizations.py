"""Closed-form VJPs of the solvers, so that backward does not retrace their loops."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.prim.factorizations import triangle

from ..registry import vjp


@vjp(prim.solve, per_matrix=True, poles=False)
def solve_vjp(grad: Value, *, a: Value, out: Value, needs: Sequence[bool]) -> tuple[Value | None, Value]:
    # Elimination can give numbers for a matrix that holds infinity, but not the same ones for its transpose.
    spoilt = ops.reduce_sum.over(ops.detach(a) * 0, [a.rank - 2, a.rank - 1], keepdim=True)
    by_b = prim.solve(ops.swap_last(a), grad) + spoilt
    return -ops.matmul(by_b, ops.swap_last(out)) if needs[0] else None, by_b


@vjp(prim.triangular_solve, per_matrix=True, poles=False)
def triangular_solve_vjp(
    grad: Value, *, a: Value, out: Value, upper: bool, unit: bool, needs: Sequence[bool]
) -> tuple[Value | None, Value]:
    by_b = prim.triangular_solve(ops.swap_last(a), grad, upper=not upper, unit=unit)
    return triangle(-ops.matmul(by_b, ops.swap_last(out)), upper, strict=unit) if needs[0] else None, by_b


@vjp(prim.cholesky, per_matrix=True, poles=False)
def cholesky_vjp(grad: Value, *, out: Value) -> Value:
    """inv(L.T) @ P @ inv(L) / 2, where P is the lower triangle of L.T @ grad, mirrored."""
    transposed = ops.swap_last(out)
    product = ops.matmul(transposed, triangle(grad, upper=False, strict=False))
    mirrored = ops.where(prim.diagonal_numbers(product) <= 0, product, ops.swap_last(product))
    half_solved = prim.triangular_solve(transposed, mirrored, upper=True, unit=False)
    return prim.triangular_solve(transposed, ops.swap_last(half_solved), upper=True, unit=False) * 0.5
