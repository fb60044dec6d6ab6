"""The ops with which gradients cross points where the chain rule would multiply zero by infinity.

`backward/conventions.py` says when each is used. They are ops so that a saved program keeps the conventions, and so
that each has a derivative of its own: that of the selection inside would be finite and wrong.
"""

from __future__ import annotations

from .. import ops
from ..dispatch import Op, Value
from ..errors import ConversionError
from .composite import pointwise_function

# It does nothing but declare that, in the program that holds it, a discarded element adds nothing to a gradient.
track_discards = Op("track_discards", rule=lambda: (), effect=True, differentiable=False, keeps_vjp=True)


@pointwise_function
def absorbing_multiply(x: Value, y: Value) -> Value:
    """`x * y`, but zero wherever `y` is, even if `x` is infinite or NaN."""
    return ops.where(y.equals(0), 0, x * y)


@pointwise_function
def unless_zero(incoming: Value, product: Value, *, signed: bool) -> Value:
    """The `product` of a gradient and a slope, or the `incoming` gradient itself where that is zero.

    If `signed`, a gradient of -0.0 marks a discarded element, so no product may be left as one.
    """
    return ops.where(incoming.equals(0), incoming, product + 0.0 if signed else product)


@pointwise_function
def times_sign(factor: Value, x: Value) -> Value:
    """The VJP of `abs`."""
    return factor * ops.sign(x)


@pointwise_function
def vanishing(x: Value, *, order: int, refusal: ConversionError) -> Value:
    """Zero, as are its derivatives up to that order. To ask for the next is to be refused."""
    return ops.zeros_like(x)
