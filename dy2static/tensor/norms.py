"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.types import compute_dtype, dtype_kind, real_dtype

from .arguments import as_axes, as_axis, as_list
from .box import Tensor, read, wrap
from .dtypes import as_dtype
from .signatures import flexible
from .typing import Axes, DTypeLike
from .writing import delivered


def _extreme(p: float) -> ops.Reduction:
    return ops.reduce_max if p > 0 else ops.reduce_min


def vector_norm(x: Value, p: float, axes: Sequence[int]) -> Value:
    """With the axes kept. Its gradient at a zero vector is zero."""

    def total(terms: Value) -> Value:
        return ops.reduce_sum.over(terms, axes, keepdim=True)

    if p == 0:
        return total(ops.absolute(ops.sign(x)))
    if p == 1:
        return total(ops.absolute(x))
    if math.isinf(p):
        return _extreme(p).over(ops.absolute(x), axes, keepdim=True)
    return prim.vector_norm(x, p=float(p), axes=tuple(sorted(axes)))


def _matrix_norm(x: Value, p: Any, rows: int, columns: int) -> Value:
    if p == "fro":
        return vector_norm(x, 2, [rows, columns])
    if p in (1, -1, math.inf, -math.inf):
        summed, compared = (columns, rows) if math.isinf(p) else (rows, columns)
        return _extreme(p).over(vector_norm(x, 1, [summed]), [compared], keepdim=True)
    if p not in (2, -2, "nuc"):
        raise user_error(ValueError, f"over two axes, p must be 'fro', 'nuc', or 1, 2 or inf of either sign, not {p!r}")
    others = [axis for axis in range(x.rank) if axis not in (rows, columns)]
    values = prim.singular_values(ops.transpose(x, [*others, rows, columns]))
    return ops.unsqueeze((ops.reduce_sum if p == "nuc" else _extreme(p)).over(values, [len(others)]), [rows, columns])


@flexible(A="x", ord="p")
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """The p-norm of vectors along one axis, or of all the elements; over two axes, a matrix norm.

    `p` is 2 by default, which for a matrix is its largest singular value; "fro" is the Frobenius
    norm and "nuc" the sum of the singular values.
    """
    value = read(x) if dtype is None else ops.cast(read(x), as_dtype(dtype))
    if dtype_kind(value.dtype) not in "fc":
        raise user_error(TypeError, f"expected floating-point data, but got {value.dtype}")
    wide, p = ops.cast(value, compute_dtype(value.dtype)), 2 if p is None else p
    listed = as_list(axis) if axis is not None else list(range(value.rank)) if p == "nuc" else []
    axes = as_axes(listed, value.rank)
    if len(listed) == 2:
        result = _matrix_norm(wide, p, *(as_axis(each, value.rank) for each in listed))
    elif len(listed) > 2 or (isinstance(p, str) and p != "fro"):
        raise user_error(ValueError, f"there is no norm with p={p!r} over the axes {listed}")
    else:
        result = vector_norm(wide, 2 if p == "fro" else float(p), axes)
    return delivered(wrap(ops.cast(result if keepdim else ops.squeeze(result, axes), real_dtype(value.dtype))), out)
