"""`PyLayer` and `recompute` inside a converted function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from dy2static import transformers
from dy2static.executor.places import to_host
from dy2static.ir import dims, ops, types
from dy2static.ir.dispatch import Size, Value, apply, grad_enabled, setting
from dy2static.ir.errors import ConversionError
from dy2static.ir.prim.custom import append_deferred, custom_gradient, recomputed
from dy2static.ir.program import Block, Var
from dy2static.ir.types import Array, DType, TensorType

from ...core.box import Box, clock
from ...core.eager import cuts
from ...core.eager.values import EagerValue, Unplaced
from ...core.number import python_size
from ...core.precision import precision
from ...core.stand_ins import Opaque
from ...core.structures import Invocation, as_sequence, flattened
from ...runtime.control import branches, effects
from ...runtime.control.recipes import RecipeBuilder
from ...runtime.evaluation import call, new
from ...runtime.merging import widening
from ...runtime.objects.journal import Attribute, Contents, Elements, Entry, Location, variables
from ...runtime.objects.values import Choice
from ...runtime.python import accesses
from ...runtime.trace import Trace, current
from ...tensor.box import Tensor
from ..custom_backward import (
    InputType,
    PyLayerContext,
    forward_outputs,
    input_gradients,
    tensors_in,
    with_values,
)
from .late_reads import TracedBackward
from .tape import tape_of


class _TracedContext(PyLayerContext):
    """What it saves goes through the journal, so that each path through `forward` keeps its own."""

    def _keep(self, saved: tuple[Tensor | None, ...]) -> None:
        current().write(Attribute(self, "_saved"), saved)


def _closed(block: Block, free: Sequence[Var]) -> Block:
    """A copy of `block` that takes what it read from outside as further parameters."""
    return Block([*block.params, *free], block.ops, block.yields).copy({})


def gradient_params(block: Block, outputs: Sequence[Value]) -> list[Var]:
    return [block.add_param(types.map_symbols(v.type, lambda s: s), types.is_differentiable(v.type)) for v in outputs]


def _with_fixed_structure(result: Any, owner: str) -> Any:
    result = widening.for_custom_gradient(result)
    if any(isinstance(part, Opaque) for part in as_sequence(result)):
        raise ConversionError(
            f"What {owner} returns depends in kind or length on a tensor.",
            fix="Return as many tensors on every path; join a list with ds.stack first.",
        )
    return result


def apply_py_layer(trace: Trace, layer: type, inputs: Sequence[Value], args: Any, kwargs: Any) -> Any:
    context, first = new(_TracedContext()), len(trace.block.ops)
    with setting(grad_enabled, False):
        result = call(accesses.get_attribute(layer, "forward"))(context, *args, **kwargs)
    result = _with_fixed_structure(result, "a PyLayer")
    outputs = [ops.detach(value) for value in forward_outputs(layer, result)]
    read = Block((), trace.block.ops[first:]).free_vars() if cuts.is_marking() else []
    if outputs and grad_enabled.get() and any(value.requires_grad for value in inputs):
        outputs = _with_backward(trace, layer, context, inputs, outputs)
    what = f"something that `{layer.__name__}.forward` reads besides its tensor arguments"
    fix = "Pass that as a tensor, and return its gradient from `backward`; or detach it."
    return with_values(result, cuts.without_derivative(outputs, [var for var in read if var not in inputs], what, fix))


def _with_backward(
    trace: Trace, layer: type, context: _TracedContext, inputs: Sequence[Value], outputs: Sequence[Value]
) -> list[Value]:
    """`backward` is traced now, into a block that is copied to wherever the gradient is wanted."""
    block, input_types = trace.new_block(), [(value.sizes, value.dtype) for value in inputs]
    grads = [*map(Tensor._of, gradient_params(block, outputs))]

    def with_flag(grad: Tensor | Choice | None, position: int) -> Any:
        if isinstance(grad, Choice):
            return branches.decide(with_flag, grad, position)
        sizes, dtype = input_types[position]
        (value,) = input_gradients(layer, [grad], [(sizes, dtype)])
        return tuple(map(Tensor._of, flagged(value, sizes, dtype)))

    def backward() -> None:
        returned = call(accesses.get_attribute(layer, "backward"))(context, *grads)
        listed = flattened(returned)
        if len(listed) != len(inputs):
            input_gradients(layer, listed, input_types)
        trace.finish([part._read() for position, grad in enumerate(listed) for part in with_flag(grad, position)])

    traced, written = trace_backward(trace, f"{layer.__name__}.backward", block, backward, input_types)
    if any(trace.is_outside(location.owner) for location in written):
        raise ConversionError(
            f"`{layer.__name__}.backward` writes to an object from outside, or draws random numbers.",
            fix="Do that in `forward`, and keep what `backward` needs on `ctx`.",
        )
    if any(traced.outside(trace)):
        traced.in_python = _calling_python(trace, layer, context, input_types, outputs)
    return attach(trace, block, inputs, outputs, traced)


def flagged(grad: Value | None, sizes: Sequence[Size], dtype: DType) -> list[Value]:
    """What the block of a `custom_gradient` yields for one input."""
    return [ops.full(sizes, 0, dtype) if grad is None else grad, ops.scalar(grad is not None, types.BOOL)]


def trace_backward(
    trace: Trace,
    name: str,
    block: Block,
    backward: Callable[[], None],
    input_types: Sequence[InputType],
    function: object = None,
) -> tuple[TracedBackward, list[Location]]:
    """Have `backward` fill and finish the block. Returns what it has read, and what it would write to.

    It calls `function`, whose closure may hold local variables. No read of those is logged.
    """
    start, read, outer = next(clock), list[Location](), trace.locations_read
    trace.locations_read = read
    try:
        with trace.unchecked():
            arm = branches.Arm(trace, start, (), backward, block)
    finally:
        trace.locations_read = outer if outer is None else outer + read
    with trace.inside(block):
        if arm.raised:
            trace.finish([part for each in input_types for part in flagged(None, *each)])
    older = [each for each in read if trace.journal.birth(each.owner) < start and not isinstance(each, Contents)]
    if isinstance(function, FunctionType) and transformers.is_converted(function.__code__):
        older += variables(function)
    older.append(Entry({"its closure": function}, "its closure"))
    return TracedBackward.of(trace, name, older), list(arm.transaction.before)


def attach(
    trace: Trace,
    block: Block,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    traced: TracedBackward | None = None,
    jvp: Block | None = None,
) -> list[Value]:
    """`outputs`, whose gradients the block turns into those of `inputs`. `jvp` does the converse for tangents."""
    in_python = traced.in_python if traced else None
    free = list(dict.fromkeys(var for each in (block, in_python, jvp) if each for var in each.free_vars()))
    closed = _closed(block, free)
    if jvp:
        tape_of(trace).custom_jvps[closed] = _closed(jvp, free)
    if traced:
        traced.in_python = in_python and _closed(in_python, free)
        tape_of(trace).late_reads.backwards[closed] = traced
    return list(append_deferred(custom_gradient, outputs, [*inputs, *free], closed))


def raising_gradient(
    trace: Trace, output: Value, sources: Sequence[Value], message: str, jvp: Block | None = None
) -> Value:
    """`output`, which depends on `sources` in a way that has no derivative. A backward that reaches it raises."""
    if not (tracked := [each for each in sources if each.requires_grad]):
        return output
    gradient_params(block := trace.new_block(), [output])
    with trace.inside(block), trace.unchecked():
        ops.require(ops.scalar(False, types.BOOL), NotImplementedError, message)
        trace.finish([part for each in tracked for part in flagged(None, each.sizes, each.dtype)])
    return attach(trace, block, tracked, [ops.detach(output)], jvp=jvp)[0]


def _calling_python(
    trace: Trace, layer: type, context: _TracedContext, input_types: Sequence[InputType], outputs: Sequence[Value]
) -> Block | None:
    """A block that runs `backward` as eager mode does, if the context can be made again."""
    if isinstance(trace, effects.DetachedTrace):
        return None
    block, builder, casting = trace.new_block(), RecipeBuilder(trace), precision.get()
    grads, dtypes = [*map(Tensor._of, gradient_params(block, outputs))], [dtype for _, dtype in input_types]
    with trace.inside(block):
        shapes = tuple(tuple(map(python_size, sizes)) for sizes, _ in input_types)
        try:
            recipe = builder.recipe((layer, new(dict(vars(context))), tuple(grads), shapes))
        except ConversionError:
            return None

        def callback(*arrays: Array) -> list[Array]:
            real, attributes, given, sizes = recipe([*map(Unplaced, arrays)], effects.running.get().objects, {})
            vars(remade := PyLayerContext()).update(attributes)
            wanted = list(zip(sizes, dtypes, strict=True))
            with setting(precision, casting):
                returned = real.backward(remade, *given)
            found = []
            for grad, type_ in zip(input_gradients(real, returned, wanted), wanted, strict=True):
                array = to_host(grad.array) if isinstance(grad, EagerValue) else np.zeros(*type_)
                found += [array, np.array(grad is not None)]
            return found

        results = [(TensorType((dims.ANY,) * len(sizes), dtype), types.FLAG) for sizes, dtype in input_types]
        parts = apply(ops.host, *builder.outputs, callback=callback, results=sum(results, ()))
        triples = zip(parts[::2], parts[1::2], input_types, strict=True)
        trace.finish([part for grad, flag, (sizes, _) in triples for part in (ops.reshape(grad, sizes), flag)])
    return block


def recompute(trace: Trace, invocation: Invocation) -> Any:
    block, start = trace.new_block(), next(clock)
    with trace.inside(block):
        result = call(invocation.function)(*invocation.args, **invocation.kwargs)
        result = _with_fixed_structure(result, "a recomputed function")
        # An array may be written to later, so only a new one can be given another value.
        arrays = {
            id(each): each for each in flattened(result) if isinstance(each, Box) and not isinstance(each, Tensor)
        }
        made = [each for each in arrays.values() if each._born > start and each._storage() is each]
        trace.finish([*tensors_in(result), *(each._read() for each in made)])
    for operation in block.ops:
        trace.append(operation)
    tracked = [value for value in block.yields if value.requires_grad]
    # A host call may give another result the second time, as a draw from NumPy would, and a store must not repeat.
    volatile = [each for each in block.walk_executed() if each.op.volatile and each.op is not ops.is_due]
    if not tracked or not grad_enabled.get() or any(each.op is not ops.host or each.results for each in volatile):
        return result
    if any(not tape_of(trace).late_reads.hooks.isdisjoint(each.blocks) for each in block.walk_executed()):
        return result  # A hook is installed later, and would miss the copy.
    free = (again := Block((), block.ops, tracked)).free_vars()
    closed = _closed(again, free)
    passed = iter(append_deferred(recomputed, list(map(ops.detach, tracked)), free, closed))
    values = [next(passed) if value.requires_grad else value for value in block.yields]
    for array, value in zip(made, values[len(values) - len(made) :], strict=True):
        trace.write(Elements(array, trace.guards.box_values), value)
    return with_values(result, values) if tensors_in(result) else result
