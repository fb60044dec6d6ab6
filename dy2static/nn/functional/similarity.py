"""Lengths of vectors, and angles between them."""

from __future__ import annotations

from dy2static.ir import ops
from dy2static.ir.errors import user_error

from ...tensor import norms
from ...tensor.arguments import as_axis, operands
from ...tensor.box import Tensor, wrap
from ...tensor.norms import vector_norm
from ...tensor.signatures import flexible
from .arguments import floating, widened, written_to

__all__ = ["cosine_similarity", "normalize", "pairwise_distance"]


def normalize(
    x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    """x divided by its p-norm along an axis, or by `epsilon` if that is larger."""
    value = widened(floating(x))
    if not p > 0:
        raise user_error(ValueError, f"the order of the norm must be positive, but got {p}")
    norm = vector_norm(value, float(p), [as_axis(axis, value.rank)])
    return written_to(wrap(ops.cast(value / ops.maximum(norm, norm.like(epsilon)), x.dtype)), out)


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


@flexible(x1="x", x2="y", eps="epsilon")
def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The p-norm of x - y + epsilon along the last axis."""
    return norms.norm(x - y + epsilon, float(p), -1, keepdim)
