"""Lengths of vectors, and angles between them."""

from __future__ import annotations

import math

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error

from ...tensor.arguments import as_axis, operands
from ...tensor.box import Tensor, wrap
from .arguments import delivered, floating, widened


def norm_along(value: Value, p: float, axis: int) -> Value:
    """The p-norm, with the axis kept. Its gradient at a zero vector is zero."""
    if not p > 0:
        raise user_error(ValueError, f"the order of the norm must be positive, but got {p}")
    if p in (1, math.inf):
        return (ops.reduce_sum if p == 1 else ops.reduce_max).over(ops.absolute(value), [axis], keepdim=True)
    total = ops.reduce_sum.over(value * value if p == 2 else ops.absolute(value) ** p, [axis], keepdim=True)
    safe = ops.where(total.equals(0), 1, total)
    return ops.where(total.equals(0), 0, ops.sqrt(safe) if p == 2 else safe ** (1 / p))


def normalize(
    x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    """x divided by its p-norm along an axis, or by `epsilon` if that is larger."""
    value = widened(floating(x))
    norm = norm_along(value, float(p), as_axis(axis, value.rank))
    return delivered(wrap(ops.cast(value / ops.maximum(norm, norm.like(epsilon)), x.dtype)), out)


def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along an axis. The product of their norms counts as at least `eps`."""
    given = operands(wrap(floating(x1, "x1")), wrap(floating(x2, "x2")))
    a, b = map(widened, given)
    products = a * b
    along = [as_axis(axis, products.rank)]
    a, b = (ops.broadcast_to(each, products.sizes) for each in (a, b))
    squares = ops.reduce_sum.over(a * a, along) * ops.reduce_sum.over(b * b, along)
    cosine = ops.reduce_sum.over(products, along) / ops.sqrt(ops.maximum(squares, squares.like(eps * eps)))
    return wrap(ops.cast(cosine, given[0].dtype))
