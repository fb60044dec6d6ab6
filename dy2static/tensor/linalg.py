"""Matrix products."""

from __future__ import annotations

from dy2static.ir import ops
from dy2static.ir.errors import user_error

from .box import Tensor, read, wrap


def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: str | None = None
) -> Tensor:
    """The matrix product. Leading axes broadcast; a vector counts as one row of `x` or one column of `y`."""
    a, b = read(x), read(y, "y")
    a = ops.swap_last(a) if transpose_x and a.rank > 1 else a
    b = ops.swap_last(b) if transpose_y and b.rank > 1 else b
    inner = (a.shape[-1], b.shape[-min(2, b.rank)]) if a.rank and b.rank else (0, 1)
    if isinstance(inner[0], int) and isinstance(inner[1], int) and inner[0] != inner[1]:
        raise user_error(ValueError, f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    if b.rank <= 2:
        # All the rows at once: one large product, whose gradient for `y` needs no sum over the batch.
        *rows, depth = a.sizes
        product = ops.matmul(
            ops.reshape(a, [ops.size_product(rows), depth]), b if b.rank == 2 else ops.unsqueeze(b, [1])
        )
        return wrap(ops.reshape(product, [*rows, *b.sizes[1:]]))
    product = ops.matmul(*ops.broadcast_together(a if a.rank > 1 else ops.unsqueeze(a, [0]), b, spare=2))
    return wrap(product if a.rank > 1 else ops.squeeze(product, [product.rank - 2]))


def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of two vectors, or of each pair of rows."""
    a, b = read(x), read(y, "y")
    if a.rank != b.rank or a.rank not in (1, 2):
        raise user_error(
            ValueError, f"expected two vectors or two matrices, but got {list(a.shape)} and {list(b.shape)}"
        )
    for pair in zip(a.sizes, b.sizes, strict=True):
        ops.require(ops.same_size(*pair), ValueError, "the operands differ in size: {} and {}", *pair)
    return wrap(ops.reduce_sum.over(a * b, [a.rank - 1]))
