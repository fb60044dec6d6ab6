"""The custom VJP of max pooling."""

from __future__ import annotations

import math

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.ops.linalg import Pair
from dy2static.ir.prim import pooling

from ..registry import vjp


@vjp(pooling.max_pool2d)
def max_pool2d_vjp(grad: Value, *, x: Value, out: Value, size: Pair, stride: Pair, padding: pooling.Sides) -> Value:
    """A window's first peak takes all of its gradient, where `maximum` would share it between ties."""
    image = pooling.bordered(ops.detach(x), padding, -math.inf)
    batch, channels, height, width = image.sizes
    row, column = pooling.peak_places(image, out, size, stride)
    plane = ops.reshape(ops.arange(batch * channels), [batch, channels, 1, 1])
    nothing = ops.full([ops.size_product(image.sizes)], 0, grad.dtype)
    spread = ops.put(nothing, (plane * height + row) * width + column, grad, axis=0, accumulate=True)
    return ops.window(ops.reshape(spread, image.sizes), [0, 0, *padding[:2]], x.sizes)
