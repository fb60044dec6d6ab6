"""Transposed convolution: each element spreads its filters over a patch of the result."""

from __future__ import annotations

from .. import ops
from ..dispatch import Size, Value
from ..ops.linalg import Pair
from .composite import composite
from .convolution import conv2d_input_gradient, window_of


def spread_size(extent: Size, window: int, stride: int, dilation: int) -> Size:
    """The size of the result before padding is cut off."""
    return extent * stride + (dilation * (window - 1) + 1 - stride)


@composite
def conv2d_transpose(
    x: Value, weight: Value, *, stride: Pair, padding: Pair, output_padding: Pair, dilation: Pair, groups: int
) -> Value:
    """`weight` is [channels, outputs / groups, height, width]. The attributes mean what ONNX's ConvTranspose's do."""
    whole = map(spread_size, x.sizes[2:], window_of(weight), stride, dilation)
    sizes = [size + (more - 2 * cut) for size, more, cut in zip(whole, output_padding, padding, strict=True)]
    shape, unknown = ops.split_sizes(sizes)
    return conv2d_input_gradient(
        x, weight, *unknown, shape=shape, stride=stride, padding=padding, dilation=dilation, groups=groups
    )
