"""The ops that run as plans. A planner takes their tensors, their attributes, and the shape of their `result`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from dy2static.ir import dims, ops
from dy2static.ir.dims import Symbol
from dy2static.ir.dispatch import OPS, Attributes, Op
from dy2static.ir.prim import convolution
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import INT64, Array, DType, TensorType

from ..plan.strides import StridePlan
from . import convolutions, moves, products, reductions
from .buffers import as_array
from .device import Gpu
from .plan import Plan, Ref, Replay, Sizes, passed

Layout = tuple[DType, Sizes, Sizes]  # With the shape, and the strides in elements.

PLANNERS: dict[Op, Callable[..., Ref]] = {
    ops.matmul: products.matmul,
    ops.concat_op: moves.concat,
    ops.iota: moves.iota,
    ops.take: moves.take,
    ops.unfold: convolutions.unfold,
    ops.fold: convolutions.fold,
    convolution.conv2d: convolutions.conv2d,
    convolution.conv2d_input_gradient: convolutions.input_gradient,
    convolution.conv2d_weight_gradient: convolutions.weight_gradient,
    **{op: functools.partial(reductions.reduce, op=op) for op in OPS.values() if isinstance(op, ops.Reduction)},
}
_TAKE_STRIDES = (ops.matmul, ops.concat_op)


def tensor_count(op: Op, operands: Sequence[object]) -> int:
    """The operands that follow only give sizes."""
    if op in convolution.CONVOLUTIONS:
        return 2
    return len(operands) - len(operands[op.host_operands or slice(0)])


def is_planned(op: Op, operands: Sequence[Var | Array]) -> bool:
    """The first operand of most is no scalar."""
    return op in PLANNERS and (op is ops.iota or bool(operands[0].shape))


def plan_op(plan: Plan, op: Op, layouts: Sequence[Layout], attributes: Attributes, result: Sizes) -> None:
    operands = [plan.operand(*layout) if layout[1] else plan.scalar(layout[0]) for layout in layouts]
    if op not in _TAKE_STRIDES:
        operands = [moves.dense_copy(plan, x) if isinstance(x, Ref) and not x.is_dense else x for x in operands]
    plan.results = [PLANNERS[op](plan, *operands, result=result, **attributes)]


def layout_of(var: Var, strides: StridePlan, sizes: Mapping[Symbol, int]) -> Layout:
    shape, steps = (tuple(dims.evaluate(dim, sizes) for dim in each) for each in (var.shape, strides.of(var)))
    return var.dtype, shape, steps


def plan_operation(plan: Plan, operation: Operation, strides: StridePlan, sizes: Mapping[Symbol, int]) -> None:
    tensors = operation.inputs[: tensor_count(operation.op, operation.inputs)]
    layouts = [layout_of(var, strides, sizes) for var in tensors]
    plan_op(plan, operation.op, layouts, operation.attributes, layout_of(operation.result, strides, sizes)[1])


def plan_write(plan: Plan, operation: Operation, strides: StridePlan, sizes: Mapping[Symbol, int]) -> None:
    """Of an `update_slice`, in place. Its first operand is the address of the window."""
    (dtype, _, steps), update = (layout_of(var, strides, sizes) for var in operation.inputs[:2])
    stepped = tuple(a * b for a, b in zip(steps, operation.attributes["steps"], strict=True))
    window = plan.operand(dtype, update[1], stepped if update[1] else ())
    source = plan.operand(*update) if update[1] else plan.scalar(dtype)
    moves.copy(plan, [(window, source)], operation.attributes["accumulate"])


@functools.lru_cache(maxsize=4096)
def _replay(
    gpu: Gpu, op: Op, layouts: tuple[Layout, ...], sizes: Sizes, attributes: tuple[tuple[str, object], ...]
) -> Replay:
    assert op.infer is not None
    types = [TensorType(shape, dtype) for dtype, shape, _ in layouts]
    result = op.infer(*types, *(TensorType((), INT64, size) for size in sizes), **dict(attributes))
    plan_op(plan := Plan(), op, layouts, dict(attributes), result.shape)
    return plan.replay(gpu)


def run_planned(gpu: Gpu, op: Op, arrays: Sequence[Array], attributes: Attributes) -> Array:
    """By itself, as in eager mode."""
    tensors = arrays[: tensor_count(op, arrays)]
    layouts = tuple((x.dtype, x.shape, tuple(step // x.dtype.itemsize for step in x.strides)) for x in tensors)
    replay = _replay(gpu, op, layouts, tuple(map(int, arrays[len(tensors) :])), tuple(attributes.items()))
    return as_array(gpu.cupy, *replay(*[word for x in tensors for word in ((x.data.ptr,) if x.shape else passed(x))]))
