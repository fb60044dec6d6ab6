"""Real tensors from a program's outputs, laid out and sharing memory as PyTorch's would."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from dy2static.backward.data_flow import DataFlow
from dy2static.ir import ops
from dy2static.ir.errors import ConversionError

from ..core import memory as layouts
from ..core.eager.placement import owner_of_memory
from ..core.eager.values import EagerValue
from ..core.front import IN_USE, Outputs, Recipe
from ..core.views import Detach, Diagonal, Reshape, Step, Transpose, Window
from ..runtime.trace import current
from .box import TorchBox
from .node import Output, tensor_for
from .rules.views import Expand
from .state import tensors


def through(tensor: torch.Tensor, step: Any) -> torch.Tensor:
    """The view that the step stands for."""
    with torch.enable_grad():
        match step:
            case Reshape(sizes):
                return tensor.reshape(sizes)
            case Transpose(order):
                return tensor.permute(order)
            case Expand(sizes):
                return tensor.expand(sizes)
            case Window(starts, lengths, steps, sizes):
                spans = zip(starts, lengths, steps, strict=True)
                return tensor[tuple(slice(start, start + length * by, by) for start, length, by in spans)].view(sizes)
            case Diagonal((row, column)):
                return tensor.diagonal(column - row, -2, -1)
    assert isinstance(step, Detach)
    return (tensor if step.before is None else through(tensor, step.before)).detach()


class Viewer(NamedTuple):
    def view(self, root: torch.Tensor, steps: Sequence[Step]) -> torch.Tensor:
        return functools.reduce(through, steps, root)

    def blank(self, shape: Sequence[int], beside: torch.Tensor) -> torch.Tensor:
        return beside.new_zeros(tuple(shape))

    def fill(self, view: torch.Tensor, elements: torch.Tensor) -> None:
        once = tuple(slice(None if stride else 1) for stride in view.stride())
        with torch.enable_grad():
            view[once].copy_(elements[once])


def recipe(outputs: Outputs, box: TorchBox) -> Recipe:
    """A view stays a view if the caller may also reach what it is a view of."""
    trace, root = current(), box._storage()
    is_leaf = id(box) in tensors().leaves and box._read().requires_grad
    is_reached = trace.policy.sequel is not None or trace.is_outside(root) or outputs.has_made(root)
    if root is not box and not outputs.snapshot and (is_reached or outputs.finds_by_lineage):
        base, views = outputs.chain_of_views(box)
        steps = [outputs.step(view._step) for view in views]

        def view(*given: Any) -> torch.Tensor:
            found = functools.reduce(through, (step(*given) for step in steps), base(*given))
            return found.requires_grad_() if is_leaf else found

        return view
    value, device, order = box._read(), box._device, box._order
    is_leaf = is_leaf or (outputs.snapshot and value.requires_grad)
    position = outputs.output(ops.detach(value) if is_leaf else value)
    is_plain = order is None or list(order) == sorted(order) or layouts.is_dense(value.shape, box._strides)

    def make(found: Sequence[EagerValue], objects: Sequence[Any], memo: dict[int, Any]) -> torch.Tensor:
        result = found[position]
        tensor = tensor_for(result, device, type(result) is not Output and _is_own(result.array, memo))
        if not is_plain:
            strides: Any = layouts.dense(tuple(tensor.shape), order)
            with torch.enable_grad():
                tensor = tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
        return tensor.requires_grad_() if is_leaf else tensor

    return make


def _is_own(array: Any, memo: dict[int, Any]) -> bool:
    taken = memo.get(IN_USE)
    if taken is None or not array.flags.c_contiguous or (owner := owner_of_memory(array)) in taken:
        return False
    taken.add(owner)
    return bool(getattr(array.flags, "writeable", True))


def refuse_lost_leaves(outputs: Outputs) -> None:
    """A leaf that a recipe makes is new to PyTorch's graph, so no gradient from the program would reach it."""
    trace = current()
    for leaf in tensors().leaves.values():
        if trace.is_outside(leaf) or not outputs.has_made(leaf) or not leaf._read().requires_grad:
            continue
        flow = DataFlow([trace.root], lambda var: var.requires_grad)
        if not flow.derived_from([trace.as_var(leaf._read())]).isdisjoint(outputs.outputs):
            raise ConversionError(
                "A leaf that is made inside outlives the call, with another tensor that depends on it.",
                fix="Create it before the call.",
            )
