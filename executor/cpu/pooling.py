"""The max pools that the runtime does in one pass. The others are left to their rule."""

from __future__ import annotations

from dy2static.ir import dims
from dy2static.ir.dispatch import Op
from dy2static.ir.prim.pooling import max_pool2d
from dy2static.ir.program import Operation, Program
from dy2static.ir.types import FLOAT32, TensorType


def _type(x: TensorType, *, shape: tuple[int, int], **_: tuple[int, ...]) -> TensorType:
    return x.with_shape([*x.shape[:2], *shape])


direct_max_pool2d = Op("max_pool2d_direct", _type, differentiable=False)


def is_direct_pool(operation: Operation) -> bool:
    """Each window must hold some of the image."""
    if operation.op is not max_pool2d or operation.result.dtype != FLOAT32:
        return False
    sides = (*operation.inputs[0].shape[2:], *operation.result.shape[2:])
    borders = zip(operation.attributes["padding"], 2 * operation.attributes["size"], strict=True)
    return dims.is_static(sides) and all(map(bool, sides)) and all(0 <= border < size for border, size in borders)


def pool_directly(program: Program) -> None:
    for operation in program.body.walk():
        if operation.op is max_pool2d:
            operation.op = direct_max_pool2d
            operation.attributes = {**operation.attributes, "shape": operation.result.shape[2:]}
