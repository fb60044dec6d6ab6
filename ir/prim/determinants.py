"""The determinant and its derivatives, which exist at singular matrices too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import ops
from ..builder import for_loop
from ..dispatch import Op, Value, apply
from ..ops.library import Routine
from ..types import Array, float_info
from .factorizations import LEAST_SIDE, diagonal_numbers, identity_like
from .structure import take_along_axis


def _line(x: Value, axis: int, index: Value) -> Value:
    """The row or column of each matrix that `index`, of shape [..., 1, 1], names."""
    return take_along_axis(x, ops.broadcast_to(index, ops.narrow(x, axis, 0, 1).sizes), axis)


def _exchanged(x: Value, axis: int, i: Value, other: Value) -> Value:
    """With row or column `i` of each matrix swapped for its `other`."""
    positions = ops.unsqueeze(ops.arange(x.size(axis)), range(1, x.rank - axis))
    moved = ops.where(positions.equals(other), ops.narrow(x, axis, i, 1), x)
    return ops.where(positions.equals(i), _line(x, axis, other), moved)


def _largest(sizes: Value, axis: int) -> Value:
    return ops.unsqueeze(ops.argmax(sizes, axis=axis, largest=True), [axis])


def _slogdet(a: Value) -> tuple[Value, Value]:
    """By Gaussian elimination with partial pivoting. Logarithms keep the product of the pivots in range."""
    axis, size = a.rank - 2, a.size(-1)
    rows = ops.unsqueeze(ops.arange(size), [1])

    def eliminate(i: Value, state: Sequence[Value]) -> list[Value]:
        system, sign, total = state
        best = _largest(ops.where(rows >= i, ops.absolute(ops.narrow(system, axis + 1, i, 1)), -1), axis)
        system = _exchanged(system, axis, i, best)
        row = ops.narrow(system, axis, i, 1)
        pivot = ops.narrow(row, axis + 1, i, 1)
        factors = ops.narrow(system, axis + 1, i, 1) / ops.where(pivot.equals(0), 1, pivot)
        sign = ops.where(pivot.equals(0), 0, ops.where((pivot < 0) ^ best.differs(i), -sign, sign))
        return [ops.where(rows > i, system - factors * row, system), sign, total + ops.log(ops.absolute(pivot))]

    batch = a.sizes[:-2]
    _, sign, total = for_loop(size, [a, *(ops.full([*batch, 1, 1], start, a.dtype) for start in (1, 0))], eliminate)
    return ops.reshape(sign + 0.0, batch), ops.reshape(ops.where(sign.equals(0), -math.inf, total), batch)


def _det(a: Value) -> Value:
    sign, logarithm = apply(slogdet, a)
    return sign * ops.exp(logarithm)


class _Diagonalized(NamedTuple):
    """`left @ a @ right` is diagonal, with the `pivots`; and the determinant of `left @ right` is `sign`."""

    left: Value
    pivots: Value  # [..., n, 1]
    right: Value
    sign: Value  # [..., 1, 1]

    def product_without(self, *pivots: Value) -> Value:
        """That of `sign` and the pivots but the given ones. Nothing is divided, since a pivot may be zero."""

        def parts(x: Value) -> list[Value]:
            is_zero = x.equals(0)
            return [
                ops.cast(is_zero, x.dtype),
                ops.cast(x < 0, x.dtype),
                ops.where(is_zero, 0, ops.log(ops.absolute(x))),
            ]

        totals = [ops.reduce_sum.over(each, [each.rank - 2], keepdim=True) for each in parts(self.pivots)]
        for left_out in pivots:
            totals = [total - part for total, part in zip(totals, parts(left_out), strict=True)]
        zeros, negatives, logarithm = totals
        return ops.where(zeros > 0, 0, self.sign * (1 - 2 * (negatives % 2)) * ops.exp(logarithm))

    def undone(self, gradient: Value) -> Value:
        """From a gradient for the diagonal matrix, that for `a`."""
        return ops.matmul(ops.swap_last(self.left), ops.matmul(gradient, ops.swap_last(self.right)))


def _diagonalized(a: Value) -> _Diagonalized:
    """By elimination with complete pivoting, in which a pivot is zero only if all that remains is."""
    axis, size = a.rank - 2, a.size(-1)
    rows, columns = ops.unsqueeze(ops.arange(size), [1]), ops.arange(size)

    def eliminate(i: Value, state: Sequence[Value]) -> list[Value]:
        system, left, right, sign = state
        sizes = ops.where((rows >= i) & (columns >= i), ops.absolute(system), -1)
        row = _largest(ops.reduce_max.over(sizes, [axis + 1], keepdim=True), axis)
        column = _largest(_line(sizes, axis, row), axis + 1)
        system = _exchanged(_exchanged(system, axis, i, row), axis + 1, i, column)
        left, right = _exchanged(left, axis, i, row), _exchanged(right, axis + 1, i, column)
        across = ops.narrow(system, axis, i, 1)
        pivot = ops.narrow(across, axis + 1, i, 1)
        divisor = ops.where(pivot.equals(0), 1, pivot)
        below = ops.where(rows > i, ops.narrow(system, axis + 1, i, 1) / divisor, 0)
        return [
            system - below * across,
            left - below * ops.narrow(left, axis, i, 1),
            right - ops.narrow(right, axis + 1, i, 1) * ops.where(columns > i, across / divisor, 0),
            ops.where(row.equals(i) ^ column.equals(i), -sign, sign),
        ]

    start = [a, identity_like(a), identity_like(a), ops.full([*a.sizes[:-2], 1, 1], 1, a.dtype)]
    system, left, right, sign = for_loop(size, start, eliminate)
    return _Diagonalized(left, _diagonal(system), right, sign)


def _diagonal(x: Value) -> Value:
    """As a column."""
    return ops.reduce_sum.over(ops.where(diagonal_numbers(x).equals(0), x, 0), [x.rank - 1], keepdim=True)


def _cofactors(a: Value) -> Value:
    form = _diagonalized(a)
    return form.undone(ops.where(diagonal_numbers(a).equals(0), form.product_without(form.pivots), 0))


def _cofactors_by_lapack(a: Array) -> Array:
    """The determinant times the inverse is accurate even near a singular matrix, since both divide by the same
    pivots (G. W. Stewart, "On the adjugate matrix", 1998). At a singular one, or out of range, it takes an SVD.
    """
    determinant = np.linalg.det(a)[..., None, None]
    if np.all(np.abs(determinant) >= float_info(a.dtype).tiny):
        found = determinant * np.linalg.inv(a).mT
        if np.isfinite(found).all():
            return found
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, values, vt = np.linalg.svd(np.where(is_finite, a, 0))
    logarithms = np.where(np.eye(a.shape[-1], dtype=bool), 0, np.log(values)[..., None, :])
    products = np.exp(logarithms.sum(-1)) * np.sign(np.linalg.det(u @ vt))[..., None]
    return np.where(is_finite, u * products[..., None, :] @ vt, a.dtype.type(np.nan))


def _cofactors_change(a: Value, direction: Value) -> Value:
    form, is_diagonal = _diagonalized(a), diagonal_numbers(a).equals(0)
    turned = ops.matmul(form.left, ops.matmul(direction, form.right))
    minors = ops.where(is_diagonal, 0, form.product_without(form.pivots, ops.swap_last(form.pivots)))
    return form.undone(ops.where(is_diagonal, ops.matmul(minors, _diagonal(turned)), -minors * ops.swap_last(turned)))


# The sign of the determinant, and the logarithm of its size.
slogdet = Op("slogdet", rule=_slogdet, keeps_vjp=True, routine=Routine(np.linalg.slogdet, least_side=LEAST_SIDE))
det = Op("det", rule=_det, keeps_vjp=True, routine=Routine(np.linalg.det, least_side=LEAST_SIDE))
# The gradient of `det`; and the derivative of that in a direction, which is its Hessian times the direction.
cofactors = Op(
    "cofactors", rule=_cofactors, keeps_vjp=True, routine=Routine(_cofactors_by_lapack, least_side=LEAST_SIDE)
)
cofactors_change = Op("cofactors_change", rule=_cofactors_change, keeps_vjp=True)
