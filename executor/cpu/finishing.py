"""Giving a convolution's results their bias, a residual and a ReLU as they are stored."""

from __future__ import annotations

from dy2static.ir import ops
from dy2static.ir.dispatch import Op
from dy2static.ir.prim.convolution import conv2d
from dy2static.ir.program import Operation, Program, Var
from dy2static.ir.types import TensorType

from ..plan.rearrangements import count_reads

# What can be done, in the only order in which it can. The first two each take one more operand.
STEPS = ("bias", "addend", "rectifies")


def _type(
    x: TensorType, weight: TensorType, *_: TensorType, steps: tuple[str, ...], **options: int | tuple[int, int]
) -> TensorType:
    assert conv2d.infer is not None
    result: TensorType = conv2d.infer(x, weight, **options)
    return result


finished_conv2d = Op("conv2d_finished", _type, differentiable=False)


def finish_in_convolutions(program: Program) -> None:
    """The convolution moves down to the op that it absorbs, where that op's other operand is ready."""
    reads = count_reads(program)
    zeros = {each.result for each in program.body.walk() if _is_zero(each)}
    for block in program.blocks:
        unfinished: dict[Var, Operation] = {}
        absorbed = set[Operation]()
        for operation in block.ops:
            for position, maps in enumerate(operation.inputs):
                source = unfinished.get(maps)
                step = source and _step(operation, position, zeros)
                done = source.attributes.get("steps", ()) if source else ()
                if source and step and (not done or STEPS.index(done[-1]) < STEPS.index(step)):
                    more = [] if step == "rectifies" else [operation.inputs[1 - position]]
                    operation.op, operation.inputs = finished_conv2d, [*source.inputs, *more]
                    operation.attributes = {**source.attributes, "steps": (*done, step)}
                    absorbed.add(source)
                    break
            if operation.op in (conv2d, finished_conv2d) and reads[operation.result] == 1 and not operation.checked:
                unfinished[operation.result] = operation
        block.ops = [operation for operation in block.ops if operation not in absorbed]


def _is_zero(operation: Operation) -> bool:
    """Not -0.0, which `maximum` would hand on."""
    return operation.op is ops.fill_constant and str(operation.attributes["value"]) in ("0", "0.0")


def _step(operation: Operation, position: int, zeros: set[Var]) -> str | None:
    if operation.op not in (ops.add, ops.maximum) or operation.checked:
        return None
    maps, other = operation.inputs[position], operation.inputs[1 - position]
    if operation.result.type != maps.type:
        return None
    if operation.op is ops.maximum:
        return "rectifies" if position == 0 and other in zeros else None
    if other.shape in ((maps.shape[1], 1, 1), (1, maps.shape[1], 1, 1)):
        return "bias"
    return "addend" if other.shape == maps.shape else None
