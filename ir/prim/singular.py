"""The singular value decomposition."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import ops
from ..builder import cond, for_loop
from ..dispatch import Op, Value
from ..ops.library import Routine
from ..types import FLOAT64, Array
from .factorizations import identity_like
from .structure import take_along_axis

# Convergence is quadratic: matrices of hundreds of columns reach float64's precision in about ten.
_JACOBI_SWEEPS = 20


def _row_scales(x: Value) -> Value:
    """Divided by these, the rows have squares that neither overflow nor vanish."""
    peak = ops.reduce_max.over(ops.absolute(x), [x.rank - 1], keepdim=True)
    return ops.where(peak > 0, peak, 1)


def _orthogonalized(a: Value, with_rotation: bool) -> tuple[Value, Value, Value]:
    """Jacobi rotations make the rows of `a`, or of its transpose if that is wider, orthogonal.

    Returns their lengths in descending order, the rows in that order at length 1, and the rotation if it is wanted.
    """
    *batch, rows, columns = a.sizes
    count, length, axis = ops.smaller(rows, columns), ops.larger(rows, columns), a.rank - 2
    (wide,) = cond(rows <= columns, lambda: [a], lambda: [ops.swap_last(a)])
    positions = ops.arange(count)

    def total(x: Value) -> Value:
        return ops.reduce_sum.over(x, [axis + 1], keepdim=True)

    def rotate(step: Value, state: Sequence[Value]) -> list[Value]:
        """Each row turns with the one that it adds up to `step` with, so every pair meets once in a sweep."""
        partners = (step - positions) % count
        others = [ops.take(each, partners, axis=axis) for each in state]
        scale = _row_scales(ops.maximum(ops.absolute(state[0]), ops.absolute(others[0])))
        own, other = state[0] / scale, others[0] / scale
        side = ops.unsqueeze(ops.cast(ops.sign(partners - positions), FLOAT64), [1])
        own_square, other_square, overlap = total(own * own), total(other * other), total(own * other)
        gap = own_square - other_square
        direction = ops.where(gap.equals(0), side, ops.sign(gap))
        is_idle = side.equals(0) | (ops.absolute(gap) + ops.absolute(overlap) <= 1e-15 * (own_square + other_square))
        angle = ops.where(is_idle, 0, 0.5 * ops.atan2(2 * overlap * direction, gap * direction))
        return [x * ops.cos(angle) + y * ops.sin(angle) for x, y in zip(state, others, strict=True)]

    start = [ops.cast(ops.reshape(wide, [*batch, count, length]), FLOAT64)]
    start += [identity_like(ops.full([*batch, count, count], 0, FLOAT64))] if with_rotation else []
    state = for_loop(count * ops.smaller(3 * count, _JACOBI_SWEEPS), start, rotate)
    scaled = state[0] / (scale := _row_scales(state[0]))
    root = ops.sqrt(total(scaled * scaled))
    order = ops.argsort(root * scale, axis=axis, descending=True)
    lengths, units, rotation = (
        ops.cast(take_along_axis(each, ops.broadcast_to(order, each.sizes), axis), a.dtype)
        for each in (root * scale, scaled / ops.where(root.equals(0), 1, root), state[-1])
    )
    return ops.squeeze(lengths, [axis + 1]), units, rotation


def _singular_values(a: Value) -> Value:
    return _orthogonalized(a, with_rotation=False)[0]


def _svd(a: Value) -> tuple[Value, Value, Value]:
    *batch, rows, columns = a.sizes
    values, units, rotation = _orthogonalized(a, with_rotation=True)
    left, right = cond(rows <= columns, lambda: [rotation, units], lambda: [units, rotation])
    count = values.size(-1)
    return ops.swap_last(ops.reshape(left, [*batch, count, rows])), values, ops.reshape(right, [*batch, count, columns])


def _finite_part(a: Array) -> tuple[Array, Array]:
    """LAPACK fails on a matrix that is not finite. Returns zeros for those, and a factor that is NaN for them."""
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    return np.where(is_finite, a, 0), np.where(is_finite, 1, np.nan).astype(a.dtype)


def _singular_values_by_lapack(a: Array) -> Array:
    finite, factor = _finite_part(a)
    return np.linalg.svd(finite, compute_uv=False) * factor[..., 0]


def _svd_by_lapack(a: Array) -> tuple[Array, Array, Array]:
    finite, factor = _finite_part(a)
    u, values, vt = np.linalg.svd(finite, full_matrices=False)
    return u * factor, values * factor[..., 0], vt * factor


_PROBLEM = "the singular values did not converge"
# In descending order.
singular_values = Op(
    "singular_values", rule=_singular_values, keeps_vjp=True, routine=Routine(_singular_values_by_lapack, _PROBLEM)
)
# `u`, the singular values and `vt`, as from NumPy without `full_matrices`. A vector may be zero if its value is.
svd = Op("svd", rule=_svd, keeps_vjp=True, routine=Routine(_svd_by_lapack, _PROBLEM))
