"""Matrix products and linear systems. Leading axes are a batch, and broadcast."""

from __future__ import annotations

from .. import ops, prim
from ..dispatch import Value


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
