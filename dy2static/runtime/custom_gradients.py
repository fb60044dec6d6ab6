"""`PyLayer` and `recompute` inside a converted function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2static.ir import ops, types
from dy2static.ir.dispatch import Value, apply, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.prim.custom import custom_gradient, recomputed
from dy2static.ir.program import Block, Var

from ..autograd.py_layer import PyLayerContext, forward_outputs, input_gradients, spread, tensors_in, with_values
from ..tensor.box import Tensor, clock
from . import accesses, branches, calls, widening
from .journal import Attribute
from .trace import Trace, current
from .values import Choice


class _TracedContext(PyLayerContext):
    """What it saves goes through the journal, so that each path through `forward` keeps its own."""

    def _keep(self, saved: tuple[Any, ...]) -> None:
        current().write(Attribute(self, "_saved"), saved)


def _closed(block: Block) -> tuple[Block, list[Var]]:
    """A copy of `block` that takes what it read from outside as further parameters, and those variables."""
    free = block.free_vars()
    return Block([*block.params, *free], block.ops, block.yields).copy({}), free


def _of_one_form(result: Any, owner: str) -> Any:
    result = widening.for_custom_gradient(result)
    for part in result if isinstance(result, (list, tuple)) else [result]:
        if hasattr(type(part), "refusal"):
            raise ConversionError(
                f"What {owner} returns depends in kind or length on a tensor.",
                fix="Return as many tensors on every path; join a list with ds.stack first.",
            )
    return result


def apply_py_layer(trace: Trace, layer: Any, inputs: Sequence[Value], args: Any, kwargs: Any) -> Any:
    """`backward` is traced now, into a block that is copied to wherever the gradient is wanted."""
    context = accesses.new(_TracedContext())
    with setting(grad_enabled, False):
        result = calls.call(accesses.get_attribute(layer, "forward"))(context, *args, **kwargs)
    result = _of_one_form(result, "a PyLayer")
    outputs = [ops.detach(value) for value in forward_outputs(layer, result)]
    if not outputs or not (grad_enabled.get() and any(value.requires_grad for value in inputs)):
        return with_values(result, outputs)
    block, input_types = trace.new_block(), [(value.sizes, value.dtype) for value in inputs]
    grads = [
        Tensor._of(block.add_param(types.map_symbols(v.type, lambda s: s), types.is_float(v.type))) for v in outputs
    ]

    def with_flag(grad: Any, position: int) -> Any:
        if isinstance(grad, Choice):
            return branches.decide(with_flag, grad, position)
        (value,), (sizes, dtype) = (
            input_gradients(layer, [grad], input_types[position : position + 1]),
            input_types[position],
        )
        return Tensor._of(ops.full(sizes, 0, dtype) if value is None else value), Tensor._of(
            ops.scalar(value is not None, types.BOOL)
        )

    def backward() -> None:
        returned = calls.call(accesses.get_attribute(layer, "backward"))(context, *grads)
        listed = spread(returned)
        if len(listed) != len(inputs):
            input_gradients(layer, listed, input_types)
        trace.finish([part._read() for position, grad in enumerate(listed) for part in with_flag(grad, position)])

    arm = branches.Arm(trace, next(clock), (), backward, block)
    if any(trace.is_outside(place.owner) for place in arm.region.before):
        raise ConversionError(
            f"`{layer.__name__}.backward` writes to an object from outside, or draws random numbers.",
            fix="Do that in `forward`, and keep what `backward` needs on `ctx`.",
        )
    with trace.inside(block):
        if arm.raised:
            trace.finish([part._read() for position in range(len(inputs)) for part in with_flag(None, position)])
    closed, free = _closed(block)
    return with_values(result, apply(custom_gradient, *outputs, *inputs, *free, count=len(outputs), block=closed))


def recompute(trace: Trace, function: Any, args: Any, kwargs: Any) -> Any:
    block = trace.new_block()
    with trace.inside(block):
        result = calls.call(function)(*args, **kwargs)
        result = _of_one_form(result, "a recomputed function")
        trace.finish(tensors_in(result))
    for operation in block.ops:
        trace.append(operation)
    tracked = [value for value in block.yields if value.requires_grad]
    if not tracked or not grad_enabled.get():
        return result
    closed, free = _closed(Block((), block.ops, tracked))
    passed = iter(apply(recomputed, *map(ops.detach, tracked), *free, count=len(tracked), block=closed))
    return with_values(result, [next(passed) if value.requires_grad else value for value in block.yields])
