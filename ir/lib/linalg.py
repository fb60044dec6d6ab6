"""Matrix products and linear systems. Leading axes are a batch, and broadcast."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from .. import dims, ops, prim
from ..dims import Shape
from ..dispatch import Value

T = TypeVar("T")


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
    # One product, and one for the gradient of `y` instead of one for each matrix of `x`.
    if x.rank > 2 >= y.rank and (x.shape[-1] == y.shape[0] or not dims.is_static([x.shape[-1], y.shape[0]])):
        rows = matmul(ops.reshape(x, [ops.size_product(x.sizes[:-1]), x.size(-1)]), y)
        return ops.reshape(rows, [*x.sizes[:-1], *y.sizes[1:]])
    left, right = x if x.rank > 1 else ops.unsqueeze(x, [0]), y if y.rank > 1 else ops.unsqueeze(y, [1])
    product = ops.matmul(*ops.broadcast_together(left, right, spare=2))
    added = [product.rank - 2] * (x.rank == 1) + [product.rank - 1] * (y.rank == 1)
    return ops.squeeze(product, added) if added else product


def chain_product(items: Sequence[T], shapes: Sequence[Shape], multiply: Callable[[T, T], T]) -> T:
    """Of matrices, in the order that takes the fewest multiplications. The first and the last may be vectors."""
    ends = [1 if len(shapes[0]) < 2 else shapes[0][-2], *(shape[-1] if shape else 1 for shape in shapes)]
    sides = [dims.static_size([side]) for side in (*ends[:-1], 1 if len(shapes[-1]) < 2 else ends[-1])]
    best = {(i, i + 1): (0, i) for i in range(len(items))}  # For a run of them, its cost and where it is split.
    for count in range(2, len(items) + 1):
        for i, j in zip(itertools.count(), range(count, len(items) + 1)):
            costs = ((best[i, k][0] + best[k, j][0] + sides[i] * sides[k] * sides[j], k) for k in range(i + 1, j))
            best[i, j] = min(costs)

    def run(i: int, j: int) -> T:
        return items[i] if j == i + 1 else multiply(run(i, best[i, j][1]), run(best[i, j][1], j))

    return run(0, len(items))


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
