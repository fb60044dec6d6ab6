"""Activations."""

from __future__ import annotations

from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Op

from ...tensor.arguments import as_axis
from ...tensor.box import Tensor, read, wrap
from ...tensor.dtypes import as_dtype
from .arguments import floating


def relu(x: Tensor, name: str | None = None) -> Tensor:
    """max(x, 0)."""
    return wrap(prim.relu(floating(x)))


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """x where it is positive, else x times the slope."""
    return wrap(prim.leaky_relu(floating(x), slope=float(negative_slope)))


def sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """1 / (1 + exp(-x))."""
    return wrap(prim.sigmoid(floating(x)))


def silu(x: Tensor, name: str | None = None) -> Tensor:
    """x * sigmoid(x)."""
    return wrap(prim.silu(floating(x)))


def gelu(x: Tensor, approximate: bool = False, name: str | None = None) -> Tensor:
    """x times the normal distribution function of x, or of its tanh approximation."""
    return wrap(prim.gelu(floating(x), approximate=bool(approximate)))


def _over_axis(op: Op, x: Tensor, axis: int, dtype: Any) -> Tensor:
    value = floating(x if dtype is None else wrap(ops.cast(read(x), as_dtype(dtype))))
    along = as_axis(axis, value.rank)
    return wrap(ops.reshape(op(ops.reshape(value, value.sizes or [1]), axis=along), value.sizes))


def softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis."""
    return _over_axis(prim.softmax, x, axis, dtype)


def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """The logarithm of softmax, computed without underflow."""
    return _over_axis(prim.log_softmax, x, axis, dtype)
