"""Changing the size of sequences, images and volumes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.prim.padding import padded
from dy2static.ir.types import FLOAT32, FLOAT64, INT64, DType

from ...core.indexing import as_size
from ...tensor.arguments import as_list, fill_value
from ...tensor.box import Tensor, wrap
from ...tensor.typing import Real, ShapeLike
from .arguments import Layout, choice, clamped, floating, for_each_axis, per_axis, widened
from .pooling import adaptive_mean
from .typing import PerAxis, ScaleFactor

__all__ = ["interpolate", "pixel_shuffle", "unfold", "upsample"]


# The number of spatial axes that each mode is for; None is any.
_MODES = {"nearest": None, "area": None, "linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_CUBIC_SLOPE, _ANTIALIASED_CUBIC_SLOPE = -0.75, -0.5


def _real(size: Size, dtype: DType) -> Value:
    return ops.cast(ops.as_index(size), dtype)


@dataclass
class _Axis:
    """An axis, its size before and after, and how many old elements one new one steps over."""

    number: int
    extent: Size
    count: Size
    step: Value

    def places(self, offset: float) -> Value:
        return (ops.arange(self.count, self.step.dtype) + offset) * self.step

    def take(self, x: Value, place: Value) -> Value:
        return ops.take(x, clamped(ops.cast(place, INT64), self.extent), axis=self.number)

    def along(self, weights: Value, x: Value) -> Value:
        """`weights`, whose axes start at this one, shaped to broadcast against `x`."""
        return ops.unsqueeze(weights, range(weights.rank, x.rank - self.number))


def _nearest(x: Value, axis: _Axis, factor: Real | None) -> Value:
    if factor is None and isinstance(axis.extent, int) and isinstance(axis.count, int):
        factor = axis.count / axis.extent
    # Repeating is faster than looking up, and the same for the factors whose step float32 holds exactly.
    if (type(factor) is not int and type(factor) is not float) or factor not in (1, 2, 4, 8):
        return axis.take(x, axis.places(0))
    sizes, at = list(x.sizes), axis.number
    repeated = ops.broadcast_to(ops.unsqueeze(x, [at + 1]), [*sizes[: at + 1], int(factor), *sizes[at + 1 :]])
    return ops.reshape(repeated, [*sizes[:at], sizes[at] * int(factor), *sizes[at + 1 :]])


def _linear(x: Value, axis: _Axis, centred: bool) -> Value:
    place = ops.maximum(axis.places(0.5) - 0.5, axis.step.like(0)) if centred else axis.places(0)
    low = ops.floor(place)
    share = axis.along(place - low, x)
    return axis.take(x, low) * (1 - share) + axis.take(x, low + 1) * share


def _cubic_weight(distance: Value, slope: float) -> Value:
    """Keys' cubic convolution kernel."""
    d = ops.absolute(distance)
    near, far = ((slope + 2) * d - (slope + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * slope
    return ops.where(d < 1, near, ops.where(d < 2, far, 0))


def _cubic(x: Value, axis: _Axis, centred: bool) -> Value:
    place = axis.places(0.5) - 0.5 if centred else axis.places(0)
    taps = [ops.floor(place) + offset for offset in (-1, 0, 1, 2)]
    a, b, c, d = (axis.take(x, tap) * axis.along(_cubic_weight(place - tap, _CUBIC_SLOPE), x) for tap in taps)
    return a + b + c + d


def _antialiased(x: Value, axis: _Axis, cubic: bool) -> Value:
    """When shrinking, the kernel is stretched by the step, so that every old element counts."""
    stretch = ops.maximum(axis.step, axis.step.like(1))
    reach, centre = stretch * (2 if cubic else 1), ops.unsqueeze(axis.places(0.5), [1])
    most_step = ops.larger((axis.extent + axis.count) // ops.larger(axis.count - 1, 1), 1)
    width = with_symbol(most_step * (4 if cubic else 2) + 1)
    taps = ops.floor(centre - reach + 0.5) + ops.arange(width, centre.dtype)
    distance = (taps + 0.5 - centre) / stretch
    tent = ops.maximum(1 - ops.absolute(distance), distance.like(0))
    is_inside = (taps >= 0) & (taps < _real(axis.extent, taps.dtype))
    weights = ops.where(is_inside, _cubic_weight(distance, _ANTIALIASED_CUBIC_SLOPE) if cubic else tent, 0)
    taken = axis.take(x, taps)
    weights = axis.along(weights / ops.reduce_sum.over(weights, [1], keepdim=True), taken)
    return ops.reduce_sum.over(ops.where(weights.equals(0), 0, taken * weights), [axis.number + 1])


def _scaled(extent: Size, factor: Real) -> Size:
    if isinstance(factor, (int, float)) and (isinstance(extent, int) or factor == int(factor)):
        return int(extent * factor) if isinstance(extent, int) else extent * int(factor)
    return as_size(wrap(ops.cast(_real(extent, FLOAT64) * fill_value(factor, FLOAT64), INT64)))


def interpolate(
    x: Tensor,
    size: ShapeLike | None = None,
    scale_factor: ScaleFactor | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize the spatial axes to `size`, or by `scale_factor`.

    `mode` is nearest, linear, bilinear, bicubic, trilinear or area. The centres of the elements are spread
    evenly over the same stretch, unless `align_corners` keeps the first and the last in place, or
    `align_mode=1` makes a linear mode keep only the first. With `recompute_scale_factor`, the places come from
    the rounded size rather than from the factor.
    """
    layout = Layout(data_format, floating(x).rank)
    value, count = layout.read(x), layout.rank - 2
    mode = choice(mode.lower(), "mode", _MODES)
    _check_options(mode, count, align_corners, align_mode, antialias)
    if (size is None) == (scale_factor is None):
        raise user_error(ValueError, "give either `size` or `scale_factor`")
    extents, factors = value.sizes[2:], [None] * count
    if size is not None:
        sizes = [as_size(entry) for entry in for_each_axis(size, count, "size")]
    else:
        given = for_each_axis(scale_factor, count, "scale_factor")
        sizes, factors = list(map(_scaled, extents, given)), factors if recompute_scale_factor else given
    for each in (*extents, *sizes):
        ops.require(each > 0, ValueError, "the sizes before and after must be positive, but one is {}", each)
    if mode == "area":
        return layout.wrap(adaptive_mean(value, sizes))
    result = value if mode == "nearest" else widened(value)
    steps = _steps(extents, sizes, factors, FLOAT32 if mode == "nearest" else result.dtype, align_corners)
    for number, (extent, new, factor, step) in enumerate(zip(extents, sizes, factors, steps, strict=True), 2):
        if count > 1 and not antialias:  # Paddle takes a lone element of an image from its start.
            step = ops.where(ops.as_index(new).equals(1), 0, step)
        axis = _Axis(number, extent, new, step)
        if mode == "nearest":
            result = _nearest(result, axis, factor)
        elif antialias:
            result = _antialiased(result, axis, mode == "bicubic")
        elif mode == "bicubic":
            result = _cubic(result, axis, not align_corners)
        else:
            result = _linear(result, axis, not align_corners and align_mode == 0)
    return layout.wrap(ops.cast(result, value.dtype))


def _check_options(mode: str, count: int, align_corners: bool, align_mode: int, antialias: bool) -> None:
    choice(align_mode, "align_mode", (0, 1))
    if _MODES[mode] not in (None, count):
        raise user_error(ValueError, f"the mode {mode} is for {_MODES[mode]} spatial axes, but there are {count}")
    if align_corners and _MODES[mode] is None:
        raise user_error(ValueError, f"the mode {mode} has no corners to align")
    if antialias and _MODES[mode] != 2:
        raise user_error(ValueError, "`antialias` is for the modes bilinear and bicubic")


def _steps(
    extents: Sequence[Size], sizes: list[Size], factors: list[Any], dtype: DType, align_corners: bool
) -> list[Value]:
    pairs = list(zip(extents, sizes, strict=True))
    if align_corners:
        return [_real(old - 1, dtype) / _real(ops.larger(new - 1, 1), dtype) for old, new in pairs]
    if factors[0] is None:
        return [_real(old, dtype) / _real(new, dtype) for old, new in pairs]
    # A factor too near 1 to change any size changes nothing.
    is_unchanged = ops.as_index(sum((old - new) * (old - new) for old, new in pairs)).equals(0)
    return [ops.where(is_unchanged, 1, 1 / fill_value(factor, dtype)) for factor in factors]


def upsample(
    x: Tensor,
    size: ShapeLike | None = None,
    scale_factor: ScaleFactor | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Another name for `interpolate`."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)


def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Trade channels for size: each `upscale_factor` squared channels become one, of blocks of that side."""
    layout, (side,) = Layout(data_format, 4), per_axis(upscale_factor, 1, "upscale_factor")
    value = layout.read(x)
    batch, channels, height, width = value.sizes
    ops.require(ops.same_size(channels % side**2, 0), ValueError, f"{{}} channels make no blocks of {side}", channels)
    blocks = ops.transpose(
        ops.reshape(value, [batch, channels // side**2, side, side, height, width]), [0, 1, 4, 2, 5, 3]
    )
    return layout.wrap(ops.reshape(blocks, [batch, channels // side**2, height * side, width * side]))


def unfold(
    x: Tensor,
    kernel_sizes: PerAxis,
    strides: PerAxis = 1,
    paddings: PerAxis = 0,
    dilations: PerAxis = 1,
    name: str | None = None,
) -> Tensor:
    """The windows of images, as columns [N, C * area, windows]. Four `paddings` are top, left, bottom, right."""
    widths = per_axis(paddings, 4 if len(as_list(paddings)) == 4 else 2, "paddings", 0)
    top, left, bottom, right = widths * (4 // len(widths))
    patches = ops.unfold(
        padded(Layout("NCHW", 4).read(x), [(top, bottom), (left, right)]),
        size=per_axis(kernel_sizes, 2, "kernel_sizes"),
        stride=per_axis(strides, 2, "strides"),
        padding=(0, 0),
        dilation=per_axis(dilations, 2, "dilations"),
    )
    batch, *sizes = patches.sizes
    return wrap(ops.reshape(patches, [batch, ops.size_product(sizes[:3]), ops.size_product(sizes[3:])]))
