"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error

from ...tensor.arguments import as_shape
from ...tensor.box import Tensor, read, wrap
from .arguments import floating


def _affine(value: Value, weight: Tensor | None, bias: Tensor | None, sizes: Sequence[Size]) -> list[Value]:
    given = ((weight, "weight", 1), (bias, "bias", 0))
    return [
        value.like(neutral) if each is None else ops.reshape(read(each, name), sizes) for each, name, neutral in given
    ]


def layer_norm(
    x: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Normalise over the last axes, whose sizes are `normalized_shape`."""
    value, sizes = floating(x), as_shape(normalized_shape)
    if not 0 < len(sizes) <= value.rank:
        raise user_error(ValueError, f"cannot normalise {len(sizes)} axes of shape {list(value.shape)}")
    axes = tuple(range(value.rank - len(sizes), value.rank))
    own = [value.size(axis) for axis in axes]
    for both in zip(sizes, own, strict=True):
        ops.require(ops.same_size(*both), ValueError, "normalized_shape has {} where the input has {}", *both)
    return wrap(prim.layer_norm(value, *_affine(value, weight, bias, own), axes=axes, epsilon=float(epsilon)))


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Normalise each channel. In training, use the batch's statistics and move the running ones toward them."""
    value = floating(x)
    if value.rank < 2 or data_format not in ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"):
        raise user_error(ValueError, f"shape {list(value.shape)} in format {data_format} has no channels")
    channel = 1 if data_format[1] == "C" else value.rank - 1
    axes = tuple(axis for axis in range(value.rank) if axis != channel)
    sizes = [value.size(channel), *[1] * (value.rank - channel - 1)]
    scale, shift = _affine(value, weight, bias, sizes)
    mean, variance = (
        ops.reshape(ops.detach(read(each, "a running statistic")), sizes) for each in (running_mean, running_var)
    )
    if use_global_stats or (use_global_stats is None and not training):
        return wrap((value - mean) * (scale / ops.sqrt(variance + float(epsilon))) + shift)
    for running, current in zip((running_mean, running_var), prim.moments(ops.detach(value), axes), strict=True):
        running.set_value(running * momentum + wrap(ops.reshape(current, sizes[:1])) * (1 - momentum))
    return wrap(prim.batch_norm(value, scale, shift, axes=axes, epsilon=float(epsilon)))


def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Normalise each group of channels of each sample in [N, C, ...]."""
    value = floating(x)
    if value.rank < 2 or num_groups < 1:
        raise user_error(ValueError, f"shape {list(value.shape)} has no {num_groups} groups of channels")
    batch, channels, *rest = value.sizes
    grouped = ops.reshape(value, [batch, num_groups, channels // num_groups, ops.size_product(rest)])
    affine = _affine(value, weight, bias, [num_groups, channels // num_groups, 1])
    return wrap(ops.reshape(prim.group_norm(grouped, *affine, axes=(2, 3), epsilon=float(epsilon)), value.sizes))


def instance_norm(
    x: Tensor, *, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5, name: str | None = None
) -> Tensor:
    """Normalise each channel of each sample in [N, C, ...]."""
    value = floating(x)
    if value.rank < 3:
        raise user_error(ValueError, f"shape {list(value.shape)} has no axes after the channels")
    affine = _affine(value, weight, bias, [value.size(1), *[1] * (value.rank - 2)])
    return wrap(prim.instance_norm(value, *affine, axes=tuple(range(2, value.rank)), epsilon=float(eps)))
