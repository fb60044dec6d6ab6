"""Matrix products."""

from __future__ import annotations

from dy2static.ir import ops
from dy2static.ir.errors import user_error
from dy2static.ir.lib import linalg
from dy2static.ir.lib.arranging import flat, require_same_sizes
from dy2static.ir.lib.contraction import contract

from .arguments import operands
from .box import Tensor, read, wrap
from .signatures import flexible


@flexible(out=True)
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
    if a.rank == b.rank == 2:
        return wrap(ops.matmul(a, b))
    if b.rank <= 2:
        # All the rows at once: one large product, whose gradient for `y` needs no sum over the batch.
        *rows, depth = a.sizes
        product = ops.matmul(
            ops.reshape(a, [ops.size_product(rows), depth]), b if b.rank == 2 else ops.unsqueeze(b, [1])
        )
        return wrap(ops.reshape(product, [*rows, *b.sizes[1:]]))
    return wrap(linalg.matmul(a, b))


@flexible(out=True)
def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of two vectors, or of each pair of rows."""
    a, b = read(x), read(y, "y")
    if a.rank != b.rank or a.rank not in (1, 2):
        raise user_error(
            ValueError, f"expected two vectors or two matrices, but got {list(a.shape)} and {list(b.shape)}"
        )
    require_same_sizes(a.sizes, b.sizes, "the operands differ in size: {} and {}")
    return wrap(ops.reduce_sum.over(a * b, [a.rank - 1]))


@flexible(out=True, mat2="y")
def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The product of each pair of matrices in two batches of one length."""
    a, b = read(x), read(y, "y")
    if a.rank != 3 or b.rank != 3:
        raise user_error(ValueError, f"expected two batches of matrices, but got {list(a.shape)} and {list(b.shape)}")
    require_same_sizes([a.size(0)], [b.size(0)], "the batches differ in size: {} and {}")
    return wrap(ops.matmul(a, b))


def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """The matrix product, as by `matmul`."""
    return matmul(input, mat2)


@flexible(out=True, vec2="y")
def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The product of each element of `x` with each of `y`, as a matrix."""
    a, b = read(x), read(y, "y")
    column, row = ops.reshape(a, [ops.size_product(a.sizes), 1]), flat(b)
    return wrap(ops.multiply(*operands(wrap(column), wrap(row))))


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """The sum of products that an equation such as "bij,bjk->bik" describes. Sizes of 1 broadcast."""
    return wrap(contract(equation, *[read(each, "an operand") for each in operands]))
