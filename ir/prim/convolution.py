"""Convolution and its two gradients, each of which is the others' VJP.

Their rules are one matrix product per image and group. An executor may have a faster way, so these
three stay whole until a program reaches one.
"""

from __future__ import annotations

from typing import Any

from .. import dims, ops
from ..dims import Dim, Shape
from ..dispatch import Op, Size, Value
from ..ops.elementwise import common_dtype
from ..ops.linalg import Pair, patch_counts
from ..ops.sizes import Pattern, fill_shape, fill_sizes
from ..types import TensorType


def window_of(weight: Value | TensorType) -> Pair:
    height, width = weight.shape[2:]
    if not (isinstance(height, int) and isinstance(width, int)):
        raise ValueError("the size of a convolution's window must be known")
    return height, width


def is_pointwise(window: Pair, stride: Pair, padding: Pair) -> bool:
    """Whether an image is its own patches."""
    return (window, stride, padding) == ((1, 1), (1, 1), (0, 0))


def _maps_shape(images: Shape, weight: TensorType, groups: int, **geometry: Pair) -> Shape:
    numbers = (groups, *window_of(weight), *geometry["stride"], *geometry["dilation"])
    if len(images) != 4 or min(numbers) < 1 or min(geometry["padding"]) < 0:
        raise ValueError(f"cannot convolve {list(images)} with {list(weight.shape)} in {groups} groups, {geometry}")
    filters, channels = weight.shape[:2]
    whole_groups = dims.multiply(dims.floor_divide(filters, groups), groups)
    if not (dims.can_equal(images[1], dims.multiply(channels, groups)) and dims.can_equal(filters, whole_groups)):
        raise ValueError(f"cannot convolve {list(images)} with {list(weight.shape)} in {groups} groups")
    return (images[0], filters, *patch_counts(images[2:], window_of(weight), **geometry))


def _require_maps(grad: TensorType, expected: Shape) -> None:
    if len(grad.shape) != 4 or not all(map(dims.can_equal, grad.shape, expected)):
        raise ValueError(f"expected the gradient of a result of shape {list(expected)}, but got {list(grad.shape)}")


def _conv2d_type(x: TensorType, weight: TensorType, **options: Any) -> TensorType:
    return TensorType(_maps_shape(x.shape, weight, **options), common_dtype((x, weight), "f"))


def _input_gradient_type(
    grad: TensorType, weight: TensorType, *sizes: TensorType, shape: Pattern, **options: Any
) -> TensorType:
    images = (grad.shape[0], dims.multiply(weight.shape[1], options["groups"]), *fill_shape(shape, sizes))
    _require_maps(grad, _maps_shape(images, weight, **options))
    return TensorType(images, common_dtype((grad, weight), "f"))


def _weight_gradient_type(x: TensorType, grad: TensorType, *, size: Pair, **options: Any) -> TensorType:
    channels: Dim = dims.floor_divide(x.shape[1], options["groups"])
    weight = TensorType((grad.shape[1], channels, *size), common_dtype((x, grad), "f"))
    _require_maps(grad, _maps_shape(x.shape, weight, **options))
    return weight


def _weight_matrices(weight: Value, groups: int) -> Value:
    """[groups, outputs per group, inputs per group * window]."""
    filters, *rest = weight.sizes
    return ops.reshape(weight, [groups, filters // groups, ops.size_product(rest)])


def _matrices(x: Value, groups: int) -> Value:
    """Images or their patches, as [batch, groups, channels per group * window, positions]."""
    batch, channels, *window, rows, columns = x.sizes
    return ops.reshape(x, [batch, groups, ops.size_product([channels // groups, *window]), rows * columns])


def _patches(x: Value, window: Pair, stride: Pair, padding: Pair, dilation: Pair) -> Value:
    if is_pointwise(window, stride, padding):
        return x
    return ops.unfold(x, size=window, stride=stride, padding=padding, dilation=dilation)


def _conv2d(x: Value, weight: Value, *, stride: Pair, padding: Pair, dilation: Pair, groups: int) -> Value:
    patches = _patches(x, window_of(weight), stride, padding, dilation)
    product = ops.matmul(_weight_matrices(weight, groups), _matrices(patches, groups))
    return ops.reshape(product, [x.size(0), weight.size(0), *patches.sizes[-2:]])


def _input_gradient(
    grad: Value, weight: Value, *sizes: Value, shape: Pattern, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> Value:
    spread = ops.matmul(ops.swap_last(_weight_matrices(weight, groups)), _matrices(grad, groups))
    planes: list[Size] = [grad.size(0), weight.size(1) * groups]
    if is_pointwise(window_of(weight), stride, padding):
        return ops.reshape(spread, [*planes, *fill_sizes(shape, sizes)])
    patches = ops.reshape(spread, [*planes, *window_of(weight), *grad.sizes[2:]])
    return ops.fold(patches, *sizes, shape=shape, stride=stride, padding=padding, dilation=dilation)


def _weight_gradient(
    x: Value, grad: Value, *, size: Pair, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> Value:
    patches = _matrices(_patches(x, size, stride, padding, dilation), groups)
    per_image = ops.matmul(_matrices(grad, groups), ops.swap_last(patches))
    return ops.reshape(ops.reduce_sum.over(per_image, [0]), [grad.size(1), x.size(1) // groups, *size])


conv2d = Op("conv2d", _conv2d_type, rule=_conv2d)
conv2d_input_gradient = Op("conv2d_input_gradient", _input_gradient_type, rule=_input_gradient)
conv2d_weight_gradient = Op("conv2d_weight_gradient", _weight_gradient_type, rule=_weight_gradient)
CONVOLUTIONS = (conv2d, conv2d_input_gradient, conv2d_weight_gradient)
