"""Matrix products, linear systems and the Cholesky factor. Leading axes are a batch, and broadcast."""

from __future__ import annotations

from dy2static.ir import dims, ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.lib import linalg
from dy2static.ir.lib.arranging import flat, require_same_sizes
from dy2static.ir.lib.contraction import contract
from dy2static.ir.types import COMPLEX, FLOAT32, FLOAT64

from .arguments import operands
from .box import Tensor, read, wrap
from .matrices import read_matrices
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


def read_floats(x: Tensor) -> Value:
    value = read_matrices(x)
    if value.dtype not in (FLOAT32, FLOAT64, *COMPLEX):
        raise user_error(TypeError, f"expected float32, float64 or complex data, but got {value.dtype}")
    return value


def read_square(x: Tensor) -> Value:
    value = read_floats(x)
    *batch, rows, columns = value.sizes
    ops.require(ops.same_size(rows, columns), ValueError, "expected square matrices, but got {} by {}", rows, columns)
    return ops.reshape(value, [*batch, rows, rows])


def system(a: Value, b: Value) -> tuple[Value, Value]:
    """Both with the same batch."""
    if a.dtype != b.dtype:
        raise user_error(TypeError, f"the operands must have one dtype, but got {a.dtype} and {b.dtype}")
    require_same_sizes([a.size(-1)], [b.size(-2)], "the matrix has {} rows, but the right-hand side has {}")
    return linalg.batched_system(a, b)


def _holds_vectors(a: Value, b: Value) -> bool:
    """Whether `b` is one vector, or one for each matrix."""
    if b.rank == 1 or b.shape == a.shape[:-1]:
        return True
    if b.rank == a.rank - 1 and all(map(dims.can_equal, a.shape, b.shape)):
        raise ConversionError(
            "Whether `y` holds vectors or matrices depends on sizes that only the running program knows.",
            fix="Give `y` as many dimensions as `x`, with `unsqueeze`.",
        )
    return False


@flexible(out=True, A="x", B="y")
def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None) -> Tensor:
    """The solution of `x @ out = y`, or of `out @ x = y` if not `left`. A singular `x` raises ValueError.

    `y` holds vectors if it is one, or has the shape of `x` without the last axis.
    """
    a, b = read_square(x), read(y, "y")
    if left and _holds_vectors(a, b):
        column = prim.solve(*system(a, ops.unsqueeze(b, [b.rank])))
        return wrap(ops.squeeze(column, [column.rank - 1]))
    b = read_matrices(y, "y")
    if left:
        return wrap(prim.solve(*system(a, b)))
    return wrap(ops.swap_last(prim.solve(*system(ops.swap_last(a), ops.swap_last(b)))))


def inv(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse. A singular matrix raises ValueError."""
    return wrap(linalg.inverse(read_square(x)))


def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The lower triangular L with `L @ L.T = x`, or its transpose. Only that triangle of the symmetric `x` is read."""
    a = read_square(x)
    return wrap(linalg.adjoint(prim.cholesky(linalg.adjoint(a))) if upper else prim.cholesky(a))


def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor:
    """The solution of `x @ out = y` for one triangle of `x`, perhaps transposed or with ones for its diagonal."""
    a = ops.swap_last(read_square(x)) if transpose else read_square(x)
    both = system(a, read_matrices(y, "y"))
    return wrap(prim.triangular_solve(*both, upper=bool(upper) != bool(transpose), unit=bool(unitriangular)))


def inverse(x: Tensor, name: str | None = None) -> Tensor:
    """`linalg.inv`."""
    return inv(x)
