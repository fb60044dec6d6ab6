"""Convolutions. Those of sequences are those of images with one row."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.prim import transposed_convolution
from dy2static.ir.prim.convolution import window_of
from dy2static.ir.prim.padding import Margin, is_zero, padded

from ...core.indexing import as_size
from ...tensor.arguments import as_list
from ...tensor.box import Tensor, read
from ...tensor.signatures import castable
from ...tensor.typing import ShapeLike
from .arguments import Layout, as_image, floating, from_image, is_same, margins_of, per_axis, require_sizes, with_rows
from .padding import extended
from .typing import Geometry, Padding, PerAxis

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose"]


Extra: TypeAlias = tuple[PerAxis, ShapeLike | None]  # `output_padding` and `output_size`.


class _Convolution:
    """The operands and the geometry of a convolution, as those of images."""

    def __init__(self, x: Tensor, weight: Tensor, layout: Layout, geometry: Geometry) -> None:
        stride, padding, dilation, groups = geometry
        value, filters, count = layout.read(x), floating(weight, "weight"), layout.rank - 2
        if filters.rank != value.rank or groups < 1:
            shapes = f"{list(read(x).shape)} and {list(filters.shape)}"
            raise user_error(ValueError, f"cannot convolve shapes {shapes} in {groups} groups")
        divides = ops.same_size(filters.size(0) % groups, 0)
        ops.require(divides, ValueError, "the filters do not divide into {} groups", groups)
        self.image, self.filters, self.layout, self.groups = as_image(value), as_image(filters), layout, groups
        self.window, self.stride = window_of(self.filters), with_rows(per_axis(stride, count, "stride"), 1)
        # As in Paddle, "SAME" padding turns dilation off.
        self.dilation = with_rows(per_axis(1 if is_same(padding) else dilation, count, "dilation"), 1)
        margins = margins_of(padding, layout, value.sizes[2:], self.window[-count:], self.stride[-count:])
        self.margins: tuple[Margin, Margin] = with_rows(margins, (0, 0))

    def require_channels(self, expected: Size) -> None:
        require_sizes([self.image.size(1)], [expected], "the input has {} channels, but the weight expects {}")

    def finish(self, result: Value, bias: Tensor | None) -> Tensor:
        if bias is not None:
            result = result + ops.reshape(read(bias, "bias"), [result.size(1), 1, 1])
        return from_image(result, self.layout)


@castable("conv2d")
def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, data_format: str, rank: int, mode: str = "zeros"
) -> Tensor:
    plan = _Convolution(x, weight, Layout(data_format, rank), geometry)
    plan.require_channels(plan.filters.size(1) * plan.groups)
    (top, bottom), (left, right) = plan.margins
    if mode != "zeros":
        image, even = extended(plan.image, plan.margins, mode), (0, 0)
    elif isinstance(top, int) and isinstance(left, int) and (top, left) == (bottom, right):
        image, even = plan.image, (top, left)
    else:
        image, even = padded(plan.image, plan.margins), (0, 0)
    attributes = {"stride": plan.stride, "padding": even, "dilation": plan.dilation}
    return plan.finish(prim.conv2d(image, plan.filters, groups=int(plan.groups), **attributes), bias)


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Convolve sequences with filters [outputs, channels / groups, width]."""
    return convolve(x, weight, bias, (stride, padding, dilation, groups), data_format, 3)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Convolve images with filters [outputs, channels / groups, height, width]."""
    return convolve(x, weight, bias, (stride, padding, dilation, groups), data_format, 4)


def extra_sizes(natural: Sequence[Size], stride: Sequence[int], asked: Extra) -> list[Size]:
    """Several sizes of input give a strided convolution one size of output; these say which is meant."""
    (output_padding, output_size), count = asked, len(natural)
    for size in natural:
        ops.require(size > 0, ValueError, "the padding leaves an output of size {}", size)
    extra: list[Size] = list(per_axis(output_padding, count, "output_padding", 0))
    if output_size is not None:
        wanted = [as_size(size) for size in as_list(output_size)]
        if any(extra) or len(wanted) not in (1, count):
            raise user_error(ValueError, f"`output_size` takes 1 or {count} sizes, and excludes `output_padding`")
        extra = [size - least for size, least in zip(wanted * (count // len(wanted)), natural, strict=True)]
    for more, least, limit in zip(extra, natural, stride, strict=True):
        message = "the output must have a size from {} to {}, but {} is asked for"
        for fits in (more >= 0, more < limit):
            ops.require(fits, ValueError, message, least, least + (limit - 1), least + more)
    return extra


@castable("conv2d_transpose")
def convolve_transposed(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, data_format: str, rank: int, asked: Extra
) -> Tensor:
    plan = _Convolution(x, weight, Layout(data_format, rank), geometry)
    plan.require_channels(plan.filters.size(0))
    whole = list(map(transposed_convolution.spread_size, plan.image.sizes[2:], plan.window, plan.stride, plan.dilation))
    natural = [size - (before + after) for size, (before, after) in zip(whole, plan.margins, strict=True)]
    extra = with_rows(extra_sizes(natural[2 - rank :], plan.stride[2 - rank :], asked), 0)
    (top, bottom), (left, right) = plan.margins
    attributes = {"stride": plan.stride, "dilation": plan.dilation, "groups": int(plan.groups)}
    transposed = functools.partial(transposed_convolution.conv2d_transpose, plan.image, plan.filters, **attributes)
    if all(isinstance(size, int) for size in (top, left, *extra)) and (top, left) == (bottom, right):
        return plan.finish(transposed(padding=(top, left), output_padding=tuple(extra)), bias)
    most = tuple(0 if is_zero(more) else stride - 1 for more, stride in zip(extra, plan.stride, strict=True))
    result = transposed(padding=(0, 0), output_padding=most)
    sizes = [size + more for size, more in zip(natural, extra, strict=True)]
    return plan.finish(ops.window(result, [0, 0, top, left], [*result.sizes[:2], *sizes]), bias)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    output_size: ShapeLike | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv1d`, with filters [channels, outputs / groups, width]."""
    geometry = stride, padding, dilation, groups
    return convolve_transposed(x, weight, bias, geometry, data_format, 3, (output_padding, output_size))


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    output_size: ShapeLike | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv2d`, with filters [channels, outputs / groups, height, width]."""
    geometry = stride, padding, dilation, groups
    return convolve_transposed(x, weight, bias, geometry, data_format, 4, (output_padding, output_size))
