"""VJPs of determinants and singular values. A derivative that cancellation would spoil is NaN instead."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value, apply
from dy2static.ir.prim.determinants import cofactors, cofactors_change
from dy2static.ir.prim.elementary import is_finite
from dy2static.ir.types import float_info

from ..registry import Pair, vjp


def _per_matrix(x: Value) -> Value:
    return ops.unsqueeze(x, [x.rank, x.rank + 1])


def _matrix_total(reduction: ops.Reduction, x: Value) -> Value:
    return reduction.over(x, [x.rank - 2, x.rank - 1], keepdim=True)


def _product(*matrices: Value) -> Value:
    return functools.reduce(ops.matmul, matrices)


def _half_precision(x: Value) -> float:
    """A difference this small, beside its terms, has lost half of its digits."""
    return math.sqrt(float_info(x.dtype).eps)


@vjp(prim.det, poles=False, per_matrix=True)
def det_vjp(grad: Value, *, a: Value) -> Value:
    return _per_matrix(grad) * cofactors(a)


@vjp(cofactors, poles=False, per_matrix=True)
def cofactors_vjp(grad: Value, *, a: Value) -> Value:
    return cofactors_change(a, grad)  # A Hessian is its own transpose.


@vjp(cofactors_change, per_matrix=True)
def cofactors_change_vjp(grad: Value, *, a: Value, direction: Value) -> Pair:
    """The third derivative, by way of the inverse. That cancels twice over near a singular matrix."""
    determinant = _per_matrix(prim.det(a))
    inverse = ops.swap_last(cofactors(a)) / determinant
    condition = _matrix_total(ops.reduce_max, ops.absolute(a)) * _matrix_total(ops.reduce_max, ops.absolute(inverse))
    p, q = ops.matmul(inverse, direction), ops.matmul(inverse, grad)
    trace_p, trace_q, trace_pq = (
        _matrix_total(ops.reduce_sum, x * ops.swap_last(y)) for x, y in ((inverse, direction), (inverse, grad), (p, q))
    )
    terms = (trace_p * trace_q - trace_pq) * prim.identity_like(a) - trace_p * q - trace_q * p
    by_a = ops.swap_last(ops.matmul(terms + ops.matmul(p, q) + ops.matmul(q, p), inverse))
    is_sound = condition * condition * _half_precision(a) < 1
    return by_a * determinant * ops.where(is_sound, a.like(1), math.nan), cofactors_change(a, grad)


@vjp(prim.slogdet, several_results=True, per_matrix=True)
def slogdet_vjp(grads: Sequence[Value], *, a: Value, last_out: Value) -> Value:
    """The transposed inverse. A singular matrix has none, which is no reason to raise."""
    is_regular, identity = _per_matrix(is_finite(last_out)), prim.identity_like(a)
    inverse = prim.solve(ops.where(is_regular, a, identity), identity)
    return _per_matrix(grads[1]) * ops.swap_last(inverse) * ops.where(is_regular, a.like(1), math.nan)


@vjp(prim.singular_values, poles=False, per_matrix=True)
def singular_values_vjp(grad: Value, *, a: Value) -> Value:
    u, _, vt = apply(prim.svd, a)
    return ops.matmul(u * ops.unsqueeze(grad, [grad.rank - 1]), vt)


@vjp(prim.svd, several_results=True, per_matrix=True)
def svd_vjp(grads: Sequence[Value], *, a: Value) -> Value:
    """NaN where singular values nearly repeat or vanish, since the vectors are then not determined."""
    (by_u, by_values, by_vt), (u, values, vt) = grads, apply(prim.svd, a)
    row, column = ops.unsqueeze(values, [values.rank - 1]), ops.unsqueeze(values, [values.rank])
    least = _matrix_total(ops.reduce_max, ops.detach(row)) * _half_precision(a)

    def inverse(x: Value) -> Value:
        return ops.where(ops.absolute(x) > least, a.like(1), math.nan) / x

    left, right = ops.matmul(ops.swap_last(u), by_u), ops.matmul(vt, ops.swap_last(by_vt))
    left_turn, right_turn = left - ops.swap_last(left), right - ops.swap_last(right)
    is_diagonal = prim.diagonal_numbers(left).equals(0)
    gaps = ops.where(is_diagonal, row, row - column)
    turns = 0.5 * ((left_turn + right_turn) * inverse(gaps) + (left_turn - right_turn) * inverse(row + column))
    inside = _product(u, ops.where(is_diagonal, ops.unsqueeze(by_values, [values.rank]), turns), vt)
    # What leaves the span of the vectors, which only a matrix that is not square has room for.
    beside_u = ops.matmul((by_u - ops.matmul(u, left)) * inverse(row), vt)
    beside_v = ops.matmul(u * inverse(row), by_vt - ops.matmul(ops.swap_last(right), vt))
    return inside + beside_u + beside_v
