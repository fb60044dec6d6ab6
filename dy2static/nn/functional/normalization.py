"""Normalisations. float16 is normalised in float32, and may have float32 weights."""

from __future__ import annotations

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error

from ...core.eager.cuts import off_tape
from ...tensor.arguments import as_shape
from ...tensor.box import Tensor, read, wrap
from ...tensor.typing import ShapeLike
from .arguments import channel_axis, floating, per_channel, require_sizes, unsupported, widened

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm"]


def _with_channels(x: Tensor, data_format: str, least_rank: int) -> tuple[Value, int]:
    value = widened(floating(x))
    if value.rank < least_rank:
        raise user_error(ValueError, f"expected at least {least_rank} dimensions, but got shape {list(value.shape)}")
    return value, channel_axis(data_format, value.rank)


def _affine(value: Value, axis: int, weight: Tensor | None, bias: Tensor | None) -> list[Value]:
    return [
        value.like(neutral) if each is None else widened(per_channel(each, name, value, axis))
        for each, name, neutral in ((weight, "weight", 1), (bias, "bias", 0))
    ]


def _like(result: Value, x: Tensor) -> Tensor:
    return wrap(ops.cast(result, x.dtype))


def layer_norm(
    x: Tensor,
    normalized_shape: ShapeLike,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Normalise over the last axes, whose sizes are `normalized_shape`."""
    value, sizes = widened(floating(x)), as_shape(normalized_shape)
    if not 0 < len(sizes) <= value.rank:
        raise user_error(ValueError, f"cannot normalise {len(sizes)} axes of shape {list(value.shape)}")
    axes = tuple(range(value.rank - len(sizes), value.rank))
    own = [value.size(axis) for axis in axes]
    require_sizes(sizes, own, "normalized_shape has {} where the input has {}")
    affine = [
        value.like(neutral) if each is None else widened(ops.reshape(read(each, role), own))
        for each, role, neutral in ((weight, "weight", 1), (bias, "bias", 0))
    ]
    return _like(prim.layer_norm(value, *affine, axes=axes, epsilon=float(epsilon)), x)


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
    value, channel = _with_channels(x, data_format, 2)
    axes = tuple(axis for axis in range(value.rank) if axis != channel)
    scale, shift = _affine(value, channel, weight, bias)
    mean, variance = (
        widened(off_tape(per_channel(each, role, value, channel)))
        for each, role in ((running_mean, "running_mean"), (running_var, "running_var"))
    )
    if use_global_stats or (use_global_stats is None and not training):
        return _like((value - mean) * (scale / ops.sqrt(variance + float(epsilon))) + shift, x)
    for running, current in zip((running_mean, running_var), prim.moments(off_tape(value), axes), strict=True):
        seen = _like(ops.reshape(current, read(running).sizes), running)
        running.set_value(running * momentum + seen * (1 - momentum))
    return _like(prim.batch_norm(value, scale, shift, axes=axes, epsilon=float(epsilon)), x)


def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalise each group of channels of each sample."""
    value, channel = _with_channels(x, data_format, 2)
    value, groups = ops.move_axis(value, channel, 1), int(num_groups)
    batch, channels, *rest = value.sizes
    divides = groups > 0 and ops.same_size(channels % groups, 0)
    ops.require(divides, ValueError, f"the channels do not divide into {groups} groups")
    grouped = ops.reshape(value, [batch, groups, channels // groups, ops.size_product(rest)])
    affine = [
        ops.reshape(each, [groups, channels // groups, 1]) if each.rank else each
        for each in _affine(value, 1, weight, bias)
    ]
    result = ops.reshape(prim.group_norm(grouped, *affine, axes=(2, 3), epsilon=float(epsilon)), value.sizes)
    return _like(ops.move_axis(result, 1, channel), x)


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalise each channel of each sample. There are no running statistics, so `momentum` has none to move."""
    if running_mean is not None or running_var is not None or not use_input_stats:
        raise unsupported("instance normalisation with running statistics")
    value, channel = _with_channels(x, data_format, 3)
    axes = tuple(axis for axis in range(1, value.rank) if axis != channel)
    return _like(prim.instance_norm(value, *_affine(value, channel, weight, bias), axes=axes, epsilon=float(eps)), x)
