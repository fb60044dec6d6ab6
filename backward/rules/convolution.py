"""VJPs of convolution. They keep the images rather than their patches, which are larger by the size of the window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.ops.linalg import Pair
from dy2static.ir.prim.convolution import conv2d, conv2d_input_gradient, conv2d_weight_gradient, window_of

from ..registry import vjp

Gradients: TypeAlias = tuple[Value | None, Value | None]


def _for_images(maps: Value, weight: Value, image_sizes: Sequence[Size], **options: Any) -> Value:
    shape, sizes = ops.split_sizes(image_sizes[2:])
    return ops.reshape(conv2d_input_gradient(maps, weight, *sizes, shape=shape, **options), image_sizes)


def _for_weight(images: Value, maps: Value, weight: Value, **options: Any) -> Value:
    return ops.reshape(conv2d_weight_gradient(images, maps, size=window_of(weight), **options), weight.sizes)


@vjp(conv2d, poles=False)
def conv2d_vjp(
    grad: Value, *, x: Value, weight: Value, stride: Pair, padding: Pair, dilation: Pair, groups: int, needs: list[bool]
) -> Gradients:
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    by_x = _for_images(grad, weight, x.sizes, **options) if needs[0] else None
    return by_x, _for_weight(x, grad, weight, **options) if needs[1] else None


@vjp(conv2d_input_gradient, poles=False)
def input_gradient_vjp(
    images: Value,
    *,
    grad: Value,
    weight: Value,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
    needs: list[bool],
) -> Gradients:
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    by_grad = ops.reshape(conv2d(images, weight, **options), grad.sizes) if needs[0] else None
    return by_grad, _for_weight(images, grad, weight, **options) if needs[1] else None


@vjp(conv2d_weight_gradient, poles=False)
def weight_gradient_vjp(
    weight: Value, *, x: Value, grad: Value, stride: Pair, padding: Pair, dilation: Pair, groups: int, needs: list[bool]
) -> Gradients:
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    by_x = _for_images(grad, weight, x.sizes, **options) if needs[0] else None
    return by_x, ops.reshape(conv2d(x, weight, **options), grad.sizes) if needs[1] else None
