"""Matrix products and linear systems. Leading axes are a batch, and broadcast."""

from __future__ import annotations

import functools

from .. import ops, prim
from ..dispatch import Value


def adjoint(x: Value) -> Value:
    return ops.conj(ops.swap_last(x))


def product(*matrices: Value) -> Value:
    return functools.reduce(ops.matmul, matrices)


def hermitian(a: Value, lower: bool) -> Value:
    """The matrix of which `a` holds one triangle."""
    numbers = prim.diagonal_numbers(a)
    mirrored = ops.where(numbers <= 0 if lower else numbers >= 0, a, adjoint(a))
    return ops.where(numbers.equals(0), ops.cast(ops.real(a), a.dtype), mirrored) if ops.is_complex(a) else mirrored


def matmul(x: Value, y: Value) -> Value:
    """A vector counts as one row of `x` or one column of `y`, and that axis is left out of the result."""
    left, right = x if x.rank > 1 else ops.unsqueeze(x, [0]), y if y.rank > 1 else ops.unsqueeze(y, [1])
    product = ops.matmul(*ops.broadcast_together(left, right, spare=2))
    added = [product.rank - 2] * (x.rank == 1) + [product.rank - 1] * (y.rank == 1)
    return ops.squeeze(product, added) if added else product


def batched_system(a: Value, b: Value) -> tuple[Value, Value]:
    """Square matrices, and right-hand sides with as many rows, broadcast to one batch."""
    rows = a.size(-1)
    a, b = ops.broadcast_together(a, b, spare=2)
    batch = (ops.full(a.sizes[:-2], 0, a.dtype) + ops.full(b.sizes[:-2], 0, a.dtype)).sizes
    b = ops.reshape(ops.broadcast_to(b, [*batch, *b.sizes[-2:]]), [*batch, rows, b.size(-1)])
    return ops.broadcast_to(a, [*batch, *a.sizes[-2:]]), b


def inverse(a: Value) -> Value:
    return prim.solve(a, prim.identity_like(a))


def cholesky_solved(factor: Value, b: Value, upper: bool) -> Value:
    lower = adjoint(factor) if upper else factor
    half = prim.triangular_solve(lower, b, upper=False, unit=False)
    return prim.triangular_solve(adjoint(lower), half, upper=True, unit=False)
