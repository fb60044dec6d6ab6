"""Tensors from outside: their guards, and the writes to them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from dy2static.ir import dims, ops
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import TensorType

from ..core import memory as layouts
from ..core.eager.placement import overlaps_itself
from ..core.eager.sharing import Borrowed, Revision
from ..core.eager.values import EagerValue
from ..core.front import Outputs, Recipe, Store
from ..runtime.guards import Slot
from ..runtime.objects import reads
from ..runtime.trace import current
from . import dtypes, memory
from .box import TorchBox
from .memory import CPU, TRACKED, Input
from .node import tensor_for
from .state import tensors

PLAIN = (torch.Tensor, torch.nn.Parameter)
TensorGuards = torch._C._dynamo.guards.TensorGuards


def is_plain(tensor: Any) -> bool:
    """Whether a program can work on its memory."""
    if type(tensor) not in PLAIN or tensor.layout is not torch.strided or tensor.dtype not in dtypes.OURS:
        return False
    is_wrapped = tensor.is_nested or torch._C._functorch.is_functorch_wrapped_tensor(tensor) or tensor._is_zerotensor()
    return (tensor.is_cpu or tensor.is_cuda) and not is_wrapped


def _facts(tensor: torch.Tensor) -> reads.Facts:
    if not is_plain(tensor):
        return {"type": "a tensor of a kind that programs do not take"}
    storage = "contiguous" if tensor.is_contiguous() else f"strided by {tensor.stride()}"
    named = {name: getattr(tensor, name) for name in ("dtype", "requires_grad", "device")}
    return named | {"shape": list(tensor.shape), "storage": storage}


reads.DESCRIBERS |= dict.fromkeys(PLAIN, _facts)


def _layout(tensor: torch.Tensor) -> tuple[layouts.Order | None, bool]:
    shape, strides = tuple(tensor.shape), tensor.stride()
    order = layouts.order_of(shape, strides)
    return order, order is not None and layouts.is_dense(shape, strides, order)


def watch(tensor: torch.Tensor, expression: str, path: str) -> TorchBox:
    guards, front = current().guards, tensors()
    name = (slot := guards.slot_for(tensor, expression, path)).name
    if id(tensor) in guards.stand_ins:
        return guards.stand_ins[id(tensor)]
    dtype, device = dtypes.OURS[tensor.dtype], CPU if tensor.is_cpu else tensor.device
    is_there = "x.is_cpu" if device is CPU else f"x.device == {guards.constant(device)}"
    guards.lines.append(f"x = {name}")
    shape = tuple(guards.dimensions(slot, tuple(tensor.shape), name))
    is_alike = (
        f"type(x) is {guards.constant(type(tensor))} and x.dtype is {guards.constant(tensor.dtype)} "
        f"and x.requires_grad is {tensor.requires_grad} and {is_there} and {guards.constant(is_plain)}(x)"
    )
    if is_static := dims.is_static(shape):
        # PyTorch's own check is several times as quick, but also tells apart tensors that are alike for us.
        is_same = TensorGuards(tensor, dynamic_dims_sizes=[list(shape)], dynamic_dims_strides=[list(tensor.stride())])
        is_alike += f" and x.shape == {shape} and x.stride() == {tensor.stride()} and x.is_neg() is {tensor.is_neg()}"
        guards.require(f"{guards.constant(is_same.check)}(x) or {is_alike}")
    elif tensor.is_contiguous():
        guards.require(f"{is_alike} and x.is_contiguous()")
    else:
        guards.require(f"{is_alike} and not x.is_contiguous() and {guards.constant(_layout)}(x) == {_layout(tensor)}")
    if is_static and device is CPU and dtype.kind != "c" and not tensor.is_neg():
        # Parameters stay where they are, and the allocator puts batches in the same few places.
        at = functools.lru_cache(8)(functools.partial(memory.array_at, tuple(tensor.shape), tensor.stride(), dtype))
        origin = guards.constant(TRACKED if tensor.requires_grad else None)
        guards.lines.append(f"{name}_ = {guards.constant(Input)}({guards.constant(at)}(x.data_ptr()), {origin}, x)")
    else:
        guards.lines.append(f"{name}_ = {guards.constant(Input.of)}(x)")
    front.use()
    front.use_device(device, tensor.ndim)
    param = guards.add_input(f"{name}_", TensorType(shape, dtype), tensor.requires_grad, slot.path)
    box = TorchBox._of(param, device)
    box._born, box._real, guards.box_values[id(box)] = -1, tensor, param
    if is_static:
        box._set_strides(tensor.stride())
    elif not tensor.is_contiguous():
        order, is_dense = _layout(tensor)
        box._lay_out(order)
        box._strides = box._strides if is_dense else None
    front.outside.append(box)
    front.writes |= {(id(box), is_counted): False for is_counted in (False, True)}
    return guards.replace(slot, box)


class _Checkout:
    """The copy that one call works on, so that what it saves for backward outlasts its writes."""

    def __init__(self, tensor: torch.Tensor) -> None:
        with torch.enable_grad():
            self.input = Input.of(tensor.clone(memory_format=torch.contiguous_format))
        self.input.origin = TRACKED if tensor.requires_grad else None
        self.stored: EagerValue = self.input


def write_back(box: TorchBox, outputs: Outputs) -> tuple[Recipe, Store]:
    trace, device = current(), box._device
    guards, name, value = trace.guards, trace.guards.slots[id(box)].name, box._read()
    if (checkout := f"{name}_checkout") not in trace.exposed:
        guards.lines.append(f"{checkout} = {guards.constant(_Checkout)}({name}); {name}_ = {checkout}.input")
    index = trace.exposed.setdefault(checkout, len(trace.exposed))
    is_recorded = value.requires_grad and not box._is_leaf()
    position = outputs.output(value if is_recorded else ops.detach(value))
    is_written, is_counted = (outputs.recipe(tensors().writes[id(box), each]) for each in (False, True))

    def store(tensor: torch.Tensor, found: tuple[EagerValue, bool, bool, _Checkout]) -> None:
        """Only the elements that have changed, so that another thread's writes to the others stay."""
        new, is_written, is_counted, copy = found
        if not is_written:
            return
        if new.origin is not None or new.dtype.kind == "c":
            with torch.set_grad_enabled(new.origin is not None):
                tensor.copy_(tensor_for(new, device))
        else:
            Borrowed(memory.array_of(tensor)).store(Revision(new, copy.stored))
            if is_counted:
                torch.autograd.graph.increment_version(tensor)
        copy.stored = new

    return lambda *given: (given[0][position], is_written(*given), is_counted(*given), given[1][index]), store


def guard_writes(written: Sequence[TorchBox]) -> None:
    """Each tensor from outside is a separate input, so one that is written must share its elements with no other."""
    trace, guards = current(), current().guards
    arrays = {slot.name: slot for slot in guards.slots.values() if isinstance(slot.value, np.ndarray)}
    if not written and not (arrays and trace.store_count):
        return
    changed = [guards.slots[id(box._real)] for box in written] + list(arrays.values() if trace.store_count else ())
    names = {slot.name for slot in changed}
    others = [
        slot
        for slot in (*(guards.slots[id(box._real)] for box in tensors().outside), *arrays.values())
        if slot.name not in names
    ]
    found = _overlap(*([slot.value for slot in slots] for slots in (changed, others)))
    with guards.failing_because("writes to a tensor that differs in overlapping another"):
        guards.require(f"{guards.constant(_overlap)}({_listed(changed)}, {_listed(others)}) is {found}")
    if found:
        raise ConversionError(
            "A tensor from outside is written in place, and shares its elements with another that is used.",
            fix="Pass a copy; or pass the base tensor alone, and take the view inside the function.",
        )


def _listed(slots: Sequence[Slot]) -> str:
    return f"[{', '.join(slot.name for slot in slots)}]"


def _overlap(written: Sequence[Any], others: Sequence[Any]) -> bool:
    """Two arrays are not PyTorch's business."""
    spans = []
    for is_written, group in ((True, written), (False, others)):
        for each in group:
            is_array = isinstance(each, np.ndarray)
            if is_written and not is_array and not each.is_contiguous() and overlaps_itself(memory.array_of(each)):
                return True
            spans.append(
                (*(np.lib.array_utils.byte_bounds(each) if is_array else memory.extent(each)), is_written, is_array)
            )
    spans.sort()
    for i, (_, end, is_written, is_array) in enumerate(spans):
        while (i := i + 1) < len(spans) and spans[i][0] < end:
            if (is_written or spans[i][2]) and not (is_array and spans[i][3]) and spans[i][0] < spans[i][1]:
                return True
    return False


def watching(positions: Sequence[int]) -> Callable[[Sequence[Any]], Callable[[], None]]:
    """For `Front.call_out`. `positions` are those of the tensors among the call's objects, by the time it runs."""

    def before(objects: Sequence[Any]) -> Callable[[], None]:
        def versions() -> list[tuple[int, int]]:
            return [(0 if objects[i].is_inference() else objects[i]._version, objects[i].data_ptr()) for i in positions]

        def after() -> None:
            if versions() != earlier:
                raise ConversionError(
                    "This call to Python has written to a tensor that the converted function uses.",
                    fix="Return the new value from the call, and write it in the converted function.",
                )

        earlier = versions()
        return after

    return before
