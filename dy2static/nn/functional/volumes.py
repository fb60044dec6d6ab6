"""Convolutions of volumes. The depth of the window goes into the channels of a convolution of images."""

from __future__ import annotations

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.ops.layout import with_symbol
from dy2static.ir.prim.padding import Margin, padded
from dy2static.ir.prim.transposed_convolution import spread_size

from ...tensor.box import Tensor, read, wrap
from ...tensor.signatures import castable
from ...tensor.typing import ShapeLike
from .arguments import Layout, floating, is_same, margins_of, per_axis
from .convolution import Extra, convolve, convolve_transposed, extra_sizes
from .padding import extended
from .typing import Geometry, Padding, PerAxis

__all__ = ["conv3d", "conv3d_transpose"]


class _Volumes:
    def __init__(self, x: Tensor, weight: Tensor, data_format: str, geometry: Geometry) -> None:
        stride, padding, dilation, self.groups = geometry
        self.layout = Layout(data_format, 5)
        self.value, self.filters = self.layout.read(x), floating(weight, "weight")
        if self.filters.rank != 5:
            raise user_error(ValueError, f"the weight must have 5 dimensions, but has shape {list(self.filters.shape)}")
        self.window = per_axis(weight.shape[2:], 3, "the window")
        self.stride = per_axis(stride, 3, "stride")
        self.dilation = per_axis(1 if is_same(padding) else dilation, 3, "dilation")
        self.margins: list[Margin] = margins_of(padding, self.layout, self.value.sizes[2:], self.window, self.stride)

    def of_images(self) -> Geometry:
        return self.stride[1:], 0, self.dilation[1:], self.groups

    def depths(self, count: Size) -> Value:
        """For each of `count` windows, the depths that it covers."""
        return ops.unsqueeze(ops.arange(count) * self.stride[0], [1]) + ops.arange(self.window[0]) * self.dilation[0]

    def finish(self, result: Value, bias: Tensor | None) -> Tensor:
        if bias is not None:
            result = result + ops.reshape(read(bias, "bias"), [result.size(1), 1, 1, 1])
        return self.layout.wrap(result)


def _merged(value: Value, axis: int) -> Value:
    """With this axis and the next as one."""
    sizes = value.sizes
    return ops.reshape(value, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])


@castable("conv2d")
def convolve_volumes(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, data_format: str, mode: str = "zeros"
) -> Tensor:
    plan = _Volumes(x, weight, data_format, geometry)
    value = padded(plan.value, plan.margins) if mode == "zeros" else extended(plan.value, plan.margins, mode)
    room = value.size(2) - ((plan.window[0] - 1) * plan.dilation[0] + 1)
    ops.require(room >= 0, ValueError, "a depth of {} is less than the window's", value.size(2))
    count = with_symbol(room // plan.stride[0] + 1)
    slabs = ops.move_axis(ops.take(value, plan.depths(count), axis=2), 2, 1)  # [N, count, C, window, H, W]
    images, filters = wrap(_merged(_merged(slabs, 2), 0)), wrap(_merged(plan.filters, 1))
    maps = read(convolve(images, filters, None, plan.of_images(), "NCHW", 4))
    return plan.finish(ops.move_axis(ops.reshape(maps, [value.size(0), count, *maps.sizes[1:]]), 1, 2), bias)


@castable("conv2d_transpose")
def convolve_volumes_transposed(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, data_format: str, asked: Extra
) -> Tensor:
    plan = _Volumes(x, weight, data_format, geometry)
    whole = list(map(spread_size, plan.value.sizes[2:], plan.window, plan.stride, plan.dilation))
    natural = [size - (before + after) for size, (before, after) in zip(whole, plan.margins, strict=True)]
    extra = extra_sizes(natural, plan.stride, asked)
    (batch, _, depth, _, _), outputs = plan.value.sizes, plan.filters.size(1) * plan.groups
    images, filters = wrap(_merged(ops.move_axis(plan.value, 2, 1), 0)), wrap(_merged(plan.filters, 1))
    maps = read(convolve_transposed(images, filters, None, plan.of_images(), "NCHW", 4, (0, None)))
    slabs = ops.move_axis(ops.reshape(maps, [batch, depth, outputs, plan.window[0], *maps.sizes[2:]]), 1, 2)
    blank = ops.full([batch, outputs, with_symbol(whole[0]), *maps.sizes[2:]], 0, maps.dtype)
    summed = padded(ops.put(blank, plan.depths(depth), slabs, axis=2, accumulate=True), [(0, more) for more in extra])
    sizes = [size + more for size, more in zip(natural, extra, strict=True)]
    starts = [before for before, _ in plan.margins]
    return plan.finish(ops.window(summed, [0, 0, *starts], [batch, outputs, *sizes]), bias)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Convolve volumes with filters [outputs, channels / groups, depth, height, width]."""
    return convolve_volumes(x, weight, bias, (stride, padding, dilation, groups), data_format)


def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    output_size: ShapeLike | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv3d`, with filters [channels, outputs / groups, depth, height, width]."""
    geometry = stride, padding, dilation, groups
    return convolve_volumes_transposed(x, weight, bias, geometry, data_format, (output_padding, output_size))
