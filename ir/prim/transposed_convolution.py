"""Transposed convolution: each element spreads its filters over a patch of the result."""

from __future__ import annotations

from .. import ops
from ..dispatch import Size, Value
from ..ops.linalg import Pair
from .composite import composite
from .convolution import window_of


def spread_size(extent: Size, window: int, stride: int, dilation: int) -> Size:
    """The size of the result before padding is cut off."""
    return extent * stride + (dilation * (window - 1) + 1 - stride)


@composite
def conv2d_transpose(
    x: Value, weight: Value, *, stride: Pair, padding: Pair, output_padding: Pair, dilation: Pair, groups: int
) -> Value:
    """`weight` is [channels, outputs / groups, height, width]. The attributes mean what ONNX's ConvTranspose's do."""
    (batch, _, rows, columns), (channels, share), window = x.sizes, weight.sizes[:2], window_of(weight)
    filters = ops.reshape(weight, [groups, channels // groups, share * (window[0] * window[1])])
    spread = ops.matmul(ops.swap_last(filters), ops.reshape(x, [batch, groups, channels // groups, rows * columns]))
    patches = ops.reshape(spread, [batch, share * groups, *window, rows, columns])
    whole = map(spread_size, (rows, columns), window, stride, dilation)
    sizes = [size + (more - 2 * cut) for size, more, cut in zip(whole, output_padding, padding, strict=True)]
    shape, unknown = ops.split_sizes(sizes)
    return ops.fold(patches, *unknown, shape=shape, stride=stride, padding=padding, dilation=dilation)
