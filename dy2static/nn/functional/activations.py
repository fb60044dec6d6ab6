"""Activations."""

from __future__ import annotations

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Op, Value
from dy2static.ir.errors import user_error

from ...tensor import manipulation
from ...tensor.arguments import as_axis, operands
from ...tensor.box import Tensor, read, wrap
from ...tensor.dtypes import as_dtype
from ...tensor.typing import DTypeLike
from .arguments import channel_axis, choice, floating, per_channel, written_to

__all__ = [
    "elu",
    "gelu",
    "glu",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "swish",
]


def relu(x: Tensor, name: str | None = None) -> Tensor:
    """max(x, 0)."""
    return wrap(prim.relu(floating(x)))


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """x where it is positive, else x times the slope."""
    return wrap(prim.leaky_relu(floating(x), slope=float(negative_slope)))


def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """x where it is positive, else x times `weight`, which holds one slope or one for each channel."""
    value, slopes = floating(x), floating(weight, "weight")
    axis = channel_axis(data_format, value.rank)
    if slopes.shape in ((), (1,)):
        slopes = ops.reshape(slopes, [])
    elif slopes.rank == 1 and value.rank > 1:
        slopes = per_channel(weight, "weight", value, axis)
    else:
        raise user_error(ValueError, f"slopes of shape {list(slopes.shape)} do not fit shape {list(value.shape)}")
    return wrap(ops.where(value > 0, value, value * slopes))


def _clipped(value: Value, low: float, high: float) -> Value:
    """No gradient passes at the limits themselves, and NaN stays NaN."""
    return ops.where(value <= low, low, ops.where(value >= high, high, value))


def softsign(x: Tensor, name: str | None = None) -> Tensor:
    """x / (1 + |x|)."""
    value = floating(x)
    return wrap(value / (1 + ops.absolute(value)))


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """x, limited to [0, 6]."""
    return wrap(_clipped(floating(x), 0, 6))


def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """x, limited to [min, max]."""
    return wrap(_clipped(floating(x), float(min), float(max)))


def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None) -> Tensor:
    """x * slope + offset, limited to [0, 1]."""
    return wrap(_clipped(floating(x) * float(slope) + float(offset), 0, 1))


def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """x * relu6(x + 3) / 6."""
    value = floating(x)
    return wrap(value * (_clipped(value + 3, 0, 6) * (1 / 6)))


def _elu(value: Value, alpha: float) -> Value:
    negative = ops.where(value > 0, 0, value)  # The side not taken must not overflow, or its gradient is NaN.
    return ops.where(value > 0, value, ops.expm1(negative) * alpha)


def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return wrap(_elu(floating(x), float(alpha)))


def selu(
    x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str | None = None
) -> Tensor:
    """scale * elu(x, alpha)."""
    return wrap(_elu(floating(x), float(alpha)) * float(scale))


def stable_softplus(value: Value) -> Value:
    """log(1 + exp(x)), without overflow for a large x or loss of digits for a very negative one."""
    return ops.where(value > 0, value, 0) + ops.log1p(ops.exp(ops.where(value > 0, -value, value)))


def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or x itself where beta * x exceeds `threshold`."""
    value = floating(x)
    scaled = value * float(beta)
    return wrap(ops.where(scaled > float(threshold), value, stable_softplus(scaled) / float(beta)))


def log_sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """log(sigmoid(x)), computed without underflow."""
    return wrap(-stable_softplus(-floating(x)))


def mish(x: Tensor, name: str | None = None) -> Tensor:
    """x * tanh(softplus(x))."""
    value = floating(x)
    return wrap(value * ops.tanh(stable_softplus(value)))


def sigmoid(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """1 / (1 + exp(-x))."""
    (value,) = operands(wrap(read(x)), floating=True)
    return written_to(wrap(prim.sigmoid(value)), out)


def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """x * sigmoid(x)."""
    return written_to(wrap(prim.silu(floating(x))), x if inplace else None)


def swish(x: Tensor, name: str | None = None) -> Tensor:
    """Another name for `silu`."""
    return silu(x)


def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The first half of an axis times the sigmoid of the second."""
    values, gates = manipulation.split(x, 2, axis)
    return wrap(floating(values) * prim.sigmoid(read(gates)))


def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """x times the normal distribution function of x, or with True or "tanh" its tanh approximation."""
    uses_tanh = choice(approximate, "approximate", (False, True, "none", "tanh")) in (True, "tanh")
    return wrap(prim.gelu(floating(x), approximate=uses_tanh))


def _over_axis(op: Op, x: Tensor, axis: int, dtype: DTypeLike) -> Tensor:
    value = floating(x if dtype is None else wrap(ops.cast(read(x), as_dtype(dtype))))
    along = as_axis(axis, value.rank)
    return wrap(ops.reshape(op(ops.reshape(value, value.sizes or [1]), axis=along), value.sizes))


def softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike = None, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis."""
    return written_to(_over_axis(prim.softmax, x, axis, dtype), out)


def log_softmax(x: Tensor, axis: int = -1, dtype: DTypeLike = None, name: str | None = None) -> Tensor:
    """The logarithm of softmax, computed without underflow."""
    return _over_axis(prim.log_softmax, x, axis, dtype)
