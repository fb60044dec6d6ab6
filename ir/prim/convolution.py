"""Convolution, as one matrix product per image and group."""

from __future__ import annotations

from .. import ops
from ..dispatch import Value
from ..ops.linalg import Pair
from .composite import composite


def weight_matrices(weight: Value, groups: int) -> Value:
    """[groups, outputs per group, inputs per group * window]."""
    filters, *rest = weight.sizes
    return ops.reshape(weight, [groups, filters // groups, ops.size_product(rest)])


def patch_matrices(patches: Value, groups: int) -> Value:
    """[batch, groups, inputs per group * window, positions]."""
    batch, channels, height, width, rows, columns = patches.sizes
    return ops.reshape(patches, [batch, groups, channels // groups * height * width, rows * columns])


def window_of(weight: Value) -> Pair:
    height, width = weight.shape[2:]
    if not (isinstance(height, int) and isinstance(width, int)):
        raise ValueError("the size of a convolution's window must be known")
    return height, width


@composite
def conv2d(x: Value, weight: Value, *, stride: Pair, padding: Pair, dilation: Pair, groups: int) -> Value:
    patches = ops.unfold(x, size=window_of(weight), stride=stride, padding=padding, dilation=dilation)
    product = ops.matmul(weight_matrices(weight, groups), patch_matrices(patches, groups))
    return ops.reshape(product, [x.size(0), weight.size(0), *patches.sizes[4:]])
