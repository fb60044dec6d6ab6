"""Linear systems, and the Cholesky factor. Leading axes are a batch, and broadcast."""

from __future__ import annotations

from dy2static.ir import dims, ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.lib.arranging import require_same_sizes
from dy2static.ir.lib.linalg import batched_system, inverse
from dy2static.ir.types import FLOAT32, FLOAT64

from .box import Tensor, read, wrap
from .matrices import read_matrices
from .signatures import flexible


def _square(x: Tensor) -> Value:
    value = read_matrices(x)
    if value.dtype not in (FLOAT32, FLOAT64):
        raise user_error(TypeError, f"expected float32 or float64 data, but got {value.dtype}")
    *batch, rows, columns = value.sizes
    ops.require(ops.same_size(rows, columns), ValueError, "expected square matrices, but got {} by {}", rows, columns)
    return ops.reshape(value, [*batch, rows, rows])


def _system(a: Value, b: Value) -> tuple[Value, Value]:
    """Both with the same batch."""
    if a.dtype != b.dtype:
        raise user_error(TypeError, f"the operands must have one dtype, but got {a.dtype} and {b.dtype}")
    require_same_sizes([a.size(-1)], [b.size(-2)], "the matrix has {} rows, but the right-hand side has {}")
    return batched_system(a, b)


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
    a, b = _square(x), read(y, "y")
    if left and _holds_vectors(a, b):
        column = prim.solve(*_system(a, ops.unsqueeze(b, [b.rank])))
        return wrap(ops.squeeze(column, [column.rank - 1]))
    b = read_matrices(y, "y")
    if left:
        return wrap(prim.solve(*_system(a, b)))
    return wrap(ops.swap_last(prim.solve(*_system(ops.swap_last(a), ops.swap_last(b)))))


def inv(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse. A singular matrix raises ValueError."""
    return wrap(inverse(_square(x)))


def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The lower triangular L with `L @ L.T = x`, or its transpose. Only that triangle of the symmetric `x` is read."""
    a = _square(x)
    return wrap(ops.swap_last(prim.cholesky(ops.swap_last(a))) if upper else prim.cholesky(a))


def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor:
    """The solution of `x @ out = y` for one triangle of `x`, perhaps transposed or with ones for its diagonal."""
    a = ops.swap_last(_square(x)) if transpose else _square(x)
    system = _system(a, read_matrices(y, "y"))
    return wrap(prim.triangular_solve(*system, upper=bool(upper) != bool(transpose), unit=bool(unitriangular)))
