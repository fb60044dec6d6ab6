"""One call of a program, as one node of PyTorch's autograd."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Collection, Sequence
from types import FrameType
from typing import Any

import numpy as np
import torch

from dy2static.backward import partial
from dy2static.backward.data_flow import DataFlow
from dy2static.executor.cpu.direct import is_native
from dy2static.ir import ops, passes, prim
from dy2static.ir.dispatch import grad_enabled
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Var
from dy2static.ir.types import DType

from ..core.eager.tape import Node
from ..core.eager.values import EagerValue
from . import memory
from .memory import Input

_RELEASED = "Trying to backward through a converted function a second time. Pass retain_graph=True the first time."
_EXACT_AS_NUMBERS: dict[Any, DType] = {torch.float32: np.dtype(np.float32), torch.float64: np.dtype(np.float64)}
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


class Output(EagerValue):
    """A result that is a tensor already, with its place in PyTorch's graph. The first to ask for it takes it."""

    __slots__ = ("is_taken", "tensor")

    def __init__(self, value: EagerValue, tensor: torch.Tensor) -> None:
        self.array, self.origin, self.tensor, self.is_taken = value.array, value.origin, tensor, False

    def parts(self, items: list[EagerValue]) -> list[EagerValue]:
        device = self.tensor.device
        made = [memory.on_device(item.array, device) for item in items]
        found = _Unpack.apply(self.tensor, made, [item.origin is not None for item in items]) if items else ()
        return [Output(item, tensor) for item, tensor in zip(items, found, strict=True)]


class _Unpack(torch.autograd.Function):
    """The items of a list, from the vector that holds them with their marks: see core/eager/packing.py."""

    @staticmethod
    def forward(
        ctx: Any, flat: torch.Tensor, items: list[torch.Tensor], tracked: list[bool]
    ) -> tuple[torch.Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*[item for item, is_tracked in zip(items, tracked, strict=True) if not is_tracked])
        ctx.sizes = [item.numel() for item in items]
        return tuple(items)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, None, None]:
        if (like := next((grad for grad in grads if grad is not None), None)) is None:
            return None, None, None
        pieces = []
        for grad, size in zip(grads, ctx.sizes, strict=True):
            pieces += [like.new_zeros(size + 1)] if grad is None else [grad.reshape(-1), like.new_ones(1)]
        return torch.cat(pieces), None, None


class ConvertedFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, *sources: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.step, results, step.results = step, step.results, ()
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        step: _Step = ctx.step
        if step.device is memory.CPU:
            return step.backward(grads)
        with memory.on_current_stream(step.device):
            return step.backward(grads)


_apply = super(torch.autograd.Function, ConvertedFunction).apply  # Without the checks that a guard has made.


class _Step:
    """What PyTorch's node holds: ours, and what it needs to tell whether the inputs have changed since."""

    __slots__ = ("absent", "device", "indices", "inputs", "node", "results", "sources", "spent", "versions")

    def __init__(
        self, node: Any, indices: Sequence[int], results: tuple[torch.Tensor, ...], device: torch.device
    ) -> None:
        self.node, self.indices, self.results, self.device = node, indices, results, device
        self.inputs = [each.tensor for each in node.arguments if type(each) is Input]
        self.versions, self.spent = _versions(self.inputs), frozenset[int]()

    def attach(self) -> Sequence[torch.Tensor]:
        arguments, sources = self.node.arguments, self.node.program.sources
        given = [getattr(arguments[position], "tensor", None) for position in sources]
        if not any(each is not None and each.requires_grad for each in given):  # Its leaves were all made inside.
            given.append(torch.empty(0, requires_grad=True))
        self.sources = len(given)
        self.absent = [i for i, each in enumerate(given) if each is None]  # As a seed that is a constant is.
        if torch.is_grad_enabled():
            return _apply(self, *given)
        with torch.enable_grad():
            return _apply(self, *given)

    def backward(self, grads: Sequence[torch.Tensor | None]) -> tuple[torch.Tensor | None, ...]:
        node, device = self.node, self.device
        if node.arguments is None:
            raise RuntimeError(_RELEASED)
        seeds = {index: _seed(grad) for index, grad in zip(self.indices, grads, strict=True) if grad is not None}
        if not seeds:
            return (None,) * (1 + self.sources)
        if _versions(self.inputs) != self.versions:
            self._refuse_changed_inputs()
        retain = _keeps_graph() or (len(grads) > 1 and self._is_still_needed(seeds))
        node.packs, create_graph = (), torch.is_grad_enabled()
        token = grad_enabled.set(create_graph)
        try:
            found = node.backward(seeds, retain)
        finally:
            grad_enabled.reset(token)
        if node.arguments is None:
            self.inputs = []
        if create_graph:
            if node.nonlinear is not None:
                raise ConversionError(
                    "This needs a second derivative through a `Function` whose `backward` is not linear.",
                    fix="Take the first gradient inside the converted function too, or do not convert this part.",
                    at=node.nonlinear.location,
                )
            found = attached(found, device, is_native(node.program.run))
        is_own = device is memory.CPU and is_native(node.program.run) and not create_graph
        tensors = [
            None if each is None else memory.tensor_of(each.array) if is_own else tensor_for(each, device)
            for each in found
        ]
        for position in self.absent:
            tensors[position] = None
        return None, *tensors, *[None] * (self.sources - len(tensors))

    def _is_still_needed(self, seeded: Collection[int]) -> bool:
        """In PyTorch, a result that shares no work with the earlier ones may have a `backward` of its own."""
        if len(seeded) == len(self.indices) and not self.spent:
            return False
        if self.spent.intersection(seeded):
            raise RuntimeError(_RELEASED)
        self.spent = self.spent.union(*(_sharing_work(self.node.program)[index] for index in seeded))
        return not self.spent.issuperset(self.indices)

    def _refuse_changed_inputs(self) -> None:
        """The program has saved no copy of them."""
        arguments = self.node.arguments
        positions = [position for position, each in enumerate(arguments) if type(each) is Input]
        changed = [
            at for at, then, now in zip(positions, self.versions, _versions(self.inputs), strict=True) if then != now
        ]
        saved = None if torch.is_grad_enabled() else _saved_inputs(self.node.program)
        for position in changed:
            if saved is None or position in saved:
                name = self.node.program.forward.body.params[position].name
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an inplace operation: "
                    f"the input `{name}` of a converted function. Give the function a clone of it."
                )


def _versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    try:
        return [tensor._version for tensor in tensors]
    except RuntimeError:  # A tensor that was made in inference mode has none.
        return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


@functools.lru_cache(maxsize=8)
def _saved_inputs(program: Any) -> set[int]:
    """The positions of those whose own memory the backward may read."""
    forward, _ = partial.split(program.joint)
    prim.to_prim((forward := forward.clone()).body)
    passes.optimize(forward)
    body = forward.body
    made = {var for each in body.walk() if _makes_elements(each.op) for var in each.results}
    flow = DataFlow([body], lambda var: var not in made)
    reached = flow.leading_to([var for var in body.yields[len(program._flagged.body.yields) :] if var not in made])
    return {position for position, var in enumerate(body.params) if var in reached}


@functools.lru_cache(maxsize=8)
def _sharing_work(program: Any) -> list[set[int]]:
    """For each result that wants a gradient, those whose gradient passes through some value that its own does."""
    body = program.forward.body
    flow = DataFlow([body], lambda var: var.requires_grad)
    work = [flow.leading_to([body.yields[position]]) - {*body.params} for position in program.targets]
    return [{i} | {j for j, other in enumerate(work) if not own.isdisjoint(other)} for i, own in enumerate(work)]


def _makes_elements(op: Any) -> bool:
    return bool(op.computes or op.fills or op in (ops.dim, ops.take, ops.nonzero, prim.conv2d))


def _seed(grad: torch.Tensor) -> EagerValue:
    if not torch._C._has_storage(grad):
        raise ConversionError(
            "The backward of a converted function is given a batch of gradients.",
            fix="Leave out `vectorize` or `is_grads_batched`, or use `ds.jacobian`.",
        )
    if not grad.ndim and grad.dtype in _EXACT_AS_NUMBERS and grad.is_cpu and not grad.requires_grad:  # That of a loss.
        return EagerValue(np.array(grad.item(), _EXACT_AS_NUMBERS[grad.dtype]))
    return Input.of(grad if grad.is_contiguous() else grad.contiguous())


def tensor_for(value: EagerValue, device: torch.device, is_own: bool = False) -> torch.Tensor:
    """A tensor that no one else has."""
    if type(value) is Output:
        is_taken, value.is_taken = value.is_taken, True
        if not is_taken:
            return value.tensor
        with torch.enable_grad():
            return value.tensor.clone()
    tensor = memory.on_device(value.array, device, is_own)
    return (
        tensor
        if value.origin is None
        else _Barrier.apply(value.origin[0], [tensor], torch.empty(0, requires_grad=True))
    )


class _Barrier(torch.autograd.Function):
    """For a tensor that has left in mid-call: see `Call.midway`."""

    @staticmethod
    def forward(ctx: Any, node: Node, held: list[torch.Tensor], _: torch.Tensor) -> torch.Tensor:
        ctx.barrier = node
        return held.pop()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[None, None, None]:
        ctx.barrier.backward({0: _seed(grad)}, True)
        return None, None, None


def attached(values: Sequence[Any], device: torch.device, is_own: bool) -> list[Any]:
    """`values`, with an `Output` for each that is on our tape. They all come from one node."""
    found = list(values)
    positions = [i for i, value in enumerate(found) if value is not None and value.origin is not None]
    if not positions:
        return found
    origins = [found[i].origin for i in positions]
    if is_own and device is memory.CPU:
        results = tuple([memory.tensor_of(found[i].array) for i in positions])
    else:
        results = tuple([memory.on_device(found[i].array, device) for i in positions])
    step = _Step(origins[0][0], [index for _, index in origins], results, device)
    for position, tensor in zip(positions, step.attach(), strict=True):
        found[position] = Output(found[position], tensor)
    return found


class Boundary:
    """Runs one program, and puts its results in PyTorch's graph."""

    def __init__(self, device: torch.device, is_shared: bool) -> None:
        self.device = device
        self.is_shared = is_shared  # Whether some results may be on our own tape too, and get their gradients apart.
        self._upstream: list[int] | None = None

    def __call__(self, program: Any, inputs: Sequence[EagerValue]) -> list[EagerValue]:
        outputs: list[Any]
        if self.device is memory.CPU:
            outputs = program(inputs)
        else:
            with memory.on_current_stream(self.device):
                outputs = program(inputs)
        is_own = is_native(program.run)
        if not is_own:  # A result may be a constant of the program, or be saved for backward.
            outputs = [EagerValue(each.array.copy(), each.origin) for each in outputs]
        if not program.targets:
            return outputs
        outputs = attached(outputs, self.device, is_own)
        if self._upstream is None:
            self._upstream = _upstream(program)
        for position in self._upstream:
            if type(outputs[position]) is Output:
                tensor = outputs[position].tensor
                tensor.register_hook(
                    torch.utils.hooks.unserializable_hook(functools.partial(_require_whole, weakref.ref(tensor)))
                )
        for each in outputs if self.is_shared else ():
            if each.origin:
                each.origin[0].waits_for_all = True
        return outputs


def _upstream(program: Any) -> list[int]:
    """The positions of the results that other results are computed from."""
    yields: list[Var] = program.forward.body.yields
    if len(program.targets) < 2:
        return []
    found = []
    for position in program.targets:
        same, computed = program.dependents(var := yields[position])
        if not (computed | (same - {var})).isdisjoint(yields[other] for other in program.targets if other != position):
            found.append(position)
    return found


def _require_whole(reference: weakref.ref[torch.Tensor], _: torch.Tensor | None) -> None:
    """A part of this tensor's gradient passes inside the program, where PyTorch cannot see it."""
    if (tensor := reference()) is None:
        return
    if tensor.retains_grad or len(tensor._backward_hooks or ()) > 1 or _is_asked_for(tensor):
        raise ConversionError(
            "This needs the gradient of a result of a converted function, which computes another result from it.",
            why="The compiled backward program does not give out the part that passes between the two.",
            fix="Split the function at that result, or do not convert it.",
        )


def _is_asked_for(tensor: torch.Tensor) -> bool:
    """Whether it is among the `inputs` of the backward pass under way. PyTorch has no function that says."""
    if torch.autograd._is_checkpoint_valid():  # It has no `inputs`.
        return False
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            if frame.f_code is torch.autograd.graph._engine_run_backward.__code__:
                given = (*frame.f_locals["args"], *frame.f_locals["kwargs"].values())
                if any(each is tensor for group in given if type(group) is tuple for each in group):
                    return True
            frame = frame.f_back
    return False
