"""`requires_grad`, `autograd.grad` and `autograd.Function`, inside a converted function."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from dy2static.backward.data_flow import DataFlow
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.introspection import signature_of
from dy2static.ir.lib.arranging import require_same_sizes
from dy2static.ir.types import is_differentiable

from ..autograd.traced import custom_gradients
from ..autograd.traced import gradients as traced
from ..autograd.traced.tape import tape_of
from ..core.structures import as_sequence
from ..core.views import Detach
from ..runtime.control import branches
from ..runtime.evaluation import call, usable
from ..runtime.objects.journal import Elements
from ..runtime.objects.purity import untraceable
from ..runtime.objects.values import Choice
from ..runtime.python import accesses
from ..runtime.trace import current
from . import modes, prelude
from .box import TorchBox
from .memory import Input
from .state import tensors

_NOT_TRACKED = "element 0 of tensors does not require grad and does not have a grad_fn"


def requires_grad(box: TorchBox) -> Any:
    """A traced bool if that depends on the path."""
    return (value := box._read()).requires_grad and tape_of(current()).is_on_tape(value)


def set_requires_grad(box: TorchBox, requires_grad: bool = True) -> TorchBox:
    trace, value, is_view = current(), box._read(), box._storage() is not box
    if bool(requires_grad) == value.requires_grad:
        return box
    if not is_differentiable(value.type):
        raise user_error(RuntimeError, "only Tensors of floating point dtype can require gradients")
    if not requires_grad and not box._is_leaf():
        raise user_error(RuntimeError, "you can only change requires_grad flags of leaf variables.")
    if (box._real is not None and trace.is_conditional) or (is_view and not trace.journal.is_new(box)):
        raise ConversionError(
            "`requires_grad` of a tensor from outside a branch or loop on a tensor is set inside it.",
            fix="Set it on `x.detach()`, and use that.",
        )
    cut = Detach(None, bool(requires_grad))
    tape_of(trace).versions.start_anew(box)
    if is_view:
        box._value = cut.read(value)
        box._step = Detach(box._step.before if isinstance(box._step, Detach) else box._step, cut.is_leaf)
    elif box._real is None:
        trace.write(Elements(box, trace.guards.box_values), cut.read(value))
    elif trace.is_detached:
        trace.guards.box_values[id(box)] = trace.as_var(cut.read(value))
    else:  # The guard sets the flag, and passes the tensor once more, as it then is.
        guards, trace.has_deferred_writes = trace.guards, True
        entering = f"{guards.constant(Input.of)}({guards.slots[id(box)].name}.requires_grad_({cut.is_leaf}))"
        again = guards.add_input(entering, value.tensor_type, cut.is_leaf)
        with setting(grad_enabled, True):
            guards.box_values[id(box)] = trace.as_var(ops.replace_data(again, ops.detach(value)))
    tensors().leaves[id(box)] = box
    return box


def _boxes(given: Any) -> list[Any]:
    if isinstance(given, dict):
        raise untraceable("Giving `autograd.grad` a dict", "Pass a list.")
    return [current().adopt(usable(each)) for each in as_sequence(given)]


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    if is_grads_batched:
        raise untraceable("`autograd.grad` with `is_grads_batched`", "Use ds.vmap.")
    targets, sources, seeds = _boxes(outputs), _boxes(inputs), []
    if not all(box._read().requires_grad for box in (*targets, *sources)):
        raise user_error(RuntimeError, _NOT_TRACKED)
    for box, seed in zip(targets, [None] * len(targets) if grad_outputs is None else _boxes(grad_outputs), strict=True):
        value = box._read()
        if seed is None:
            is_one = ops.same_size(ops.size_product(value.sizes), 1)
            ops.require(is_one, RuntimeError, "grad can be implicitly created only for scalar outputs")
        elif seed.ndim != value.rank:
            raise user_error(RuntimeError, "Mismatch in shape of an output and its gradient")
        else:
            require_same_sizes(seed._read().sizes, value.sizes, "Mismatch in shape of an output and its gradient")
        with setting(grad_enabled, create_graph):
            seeds.append((value, ops.full(value.sizes, 1, value.dtype) if seed is None else seed._as(value.dtype)))
    _refuse_outside_graph([value for value, _ in seeds], sources)
    may_be_absent = bool(allow_unused or materialize_grads)
    values = [box._read() for box in sources]
    found = traced.gradients(current(), seeds, values, create_graph, may_be_absent, _unordered, RuntimeError)

    def filled(value: Value, grad: TorchBox | None) -> TorchBox:
        return TorchBox._of(ops.zeros_like(value)) if grad is None else grad

    if materialize_grads:
        found = [
            branches.on_each_path(functools.partial(filled, value), each)
            for value, each in zip(values, found, strict=True)
        ]
    return tuple(found)


def _unordered(value: Value) -> TorchBox:
    box = TorchBox._of(value)
    box._lay_out(None)
    return box


def _refuse_outside_graph(targets: Sequence[Value], sources: Sequence[TorchBox]) -> None:
    """The program knows nothing of how one tensor from outside was computed from another, nor of their hooks."""
    trace, guards = current(), current().guards
    flow = DataFlow(trace.open_blocks(), lambda var: var.requires_grad)
    needed = flow.leading_to(map(trace.as_var, targets))
    for box in tensors().outside:
        if box._value not in needed or not box._value.requires_grad or box._real is None:
            continue
        is_wanted = any(each is box for each in sources)
        if not box._is_leaf() and any(each._real is not None and each is not box for each in sources):
            raise ConversionError(
                "This gradient may have to pass through a tensor that was computed outside the converted function.",
                fix="Compute that tensor inside too, or pass it detached.",
            )
        if is_wanted:
            guards.require(f"bool({guards.slots[id(box)].name}._backward_hooks) is {bool(box._real._backward_hooks)}")
            if box._real._backward_hooks:
                raise untraceable("Taking the gradient for a tensor that has a hook", "Take it outside.")


def apply(function: type, *args: Any, **kwargs: Any) -> Any:
    """`Function.apply`. Its `backward` is traced now, into a block that is copied to where the gradient is wanted."""
    trace, forward = current(), accesses.get_attribute(function, "forward")
    set_up = accesses.get_attribute(function, "setup_context")
    has_set_up = set_up is not torch.autograd.Function.setup_context
    if has_set_up:
        (bound := signature_of(forward).bind(*args, **kwargs)).apply_defaults()
        args, kwargs = bound.args, bound.kwargs
    if kwargs:
        raise untraceable("Giving `Function.apply` keywords", "Pass them by position.")
    args = tuple(trace.adopt(usable(each)) for each in args)
    needs = tuple(isinstance(each, TorchBox) and modes.is_recording() and each._read().requires_grad for each in args)
    inputs = {position: each._read() for position, each in enumerate(args) if needs[position]}
    context = call(prelude.Context)(needs)
    with modes.Manager(False):
        result = call(forward)(*args) if has_set_up else call(forward)(context, *args)
        if has_set_up:
            call(set_up)(context, args, result)
    results = [usable(each) for each in (result if isinstance(result, tuple) else [result])]
    saved, fixed, dirty = (
        accesses.get_attribute(context, name) for name in ("saved_tensors", "non_differentiable", "dirty_tensors")
    )
    if (
        not all(type(each) is tuple for each in (saved, fixed))
        or dirty != ()
        or any(isinstance(each, Choice) for each in results)
    ):
        raise ConversionError(
            f"`{function.__name__}.forward` writes to an input, or gives or saves other things on another path.",
            fix="Return a new tensor, and save as many on every path.",
        )
    if not inputs:
        return result
    boxes = {i: each for i, each in enumerate(results) if isinstance(each, TorchBox)}
    floats = {
        i: each
        for i, each in boxes.items()
        if is_differentiable(each._read().type) and not any(each is box for box in fixed)
    }
    if len(floats) > 1 and not accesses.get_attribute(context, "materializes"):
        raise untraceable("`set_materialize_grads(False)` with several results", "Leave it out, and take zeros.")
    with setting(grad_enabled, True):
        attached = _attached(function, context, inputs, len(args), results, floats, orders=2)
    for i, value in attached.items():
        results[i] = new = boxes[i]._box_type().box(value)
        if boxes[i]._storage()._born < trace.journal.birth(context):
            trace.aliases.note_view(new, _SameElements.of, boxes[i], TorchBox._of(value, new._device))
    return tuple(results) if isinstance(result, tuple) else results[0]


class _SameElements(torch.autograd.Function):
    """What a `Function` gives if it returns its input: those elements, with another tensor's place in the graph."""

    @classmethod
    def of(cls, base: torch.Tensor, computed: torch.Tensor) -> Any:
        return cls.apply([base], computed)

    @staticmethod
    def forward(ctx: Any, held: list[torch.Tensor], _: torch.Tensor) -> torch.Tensor:
        return held[0].detach()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, grad


def _attached(
    function: type,
    context: Any,
    inputs: dict[int, Value],
    count: int,
    results: Sequence[Any],
    floats: dict[int, TorchBox],
    orders: int,
) -> dict[int, Value]:
    """A result that `backward` reads has the same derivative, for as many `orders`."""
    trace, name = current(), f"{function.__name__}.backward"
    outputs = [ops.detach(box._read()) for box in floats.values()]
    if not outputs:
        return {}
    if not orders:
        message = f"a program has only the first two derivatives of `{function.__name__}`"
        return {
            i: custom_gradients.raising_gradient(trace, each, [*inputs.values()], message)
            for i, each in zip(floats, outputs, strict=True)
        }
    block, types = trace.new_block(), [(value.sizes, value.dtype) for value in inputs.values()]
    params = dict(zip(floats, custom_gradients.gradient_params(block, outputs), strict=True))

    def with_flag(position: int, grad: Any) -> tuple[TorchBox, ...]:
        value, found = inputs[position], None
        if grad is not None:
            grad = trace.adopt(grad)
            summed = tensors().run(torch.ops.aten.sum_to_size.default, grad, list(TorchBox._of(value).shape))
            found = (grad if grad._read().shape == value.shape else summed)._as(value.dtype)
        return tuple(map(TorchBox._of, custom_gradients.flagged(found, value.sizes, value.dtype)))

    def backward() -> None:
        saved = accesses.get_attribute(context, "saved_tensors")
        if any(each is box for each in saved for box in floats.values()):
            again = _attached(function, context, inputs, count, results, floats, orders - 1)
            own = {id(floats[i]): floats[i]._box_type().box(value) for i, value in again.items()}
            accesses.set_attribute(context, "saved_tensors", tuple(own.get(id(each), each) for each in saved))
        grads = [
            _unordered(params[i])
            if i in params
            else TorchBox._of(ops.zeros_like(each._read()))
            if isinstance(each, TorchBox) and accesses.get_attribute(context, "materializes")
            else None
            for i, each in enumerate(results)
        ]
        with modes.Manager(True, False):
            returned = usable(call(accesses.get_attribute(function, "backward"))(context, *grads))
        listed = returned if isinstance(returned, tuple) else (returned,)
        if len(listed) < count or any(each is not None for each in listed[count:]):
            raise user_error(
                RuntimeError,
                f"function {name} returned an incorrect number of gradients (expected {count}, got {len(listed)})",
            )
        parts = [branches.on_each_path(functools.partial(with_flag, position), listed[position]) for position in inputs]
        trace.finish([each._read() for pair in parts for each in pair])

    found, written = custom_gradients.trace_backward(trace, name, block, backward, types)
    if any(trace.is_outside(location.owner) or id(location.owner) in trace.guards.slots for location in written):
        raise ConversionError(f"`{name}` writes to an object from outside.", fix="Do that in `forward`.")
    return dict(zip(floats, custom_gradients.attach(trace, block, [*inputs.values()], outputs, found), strict=True))
