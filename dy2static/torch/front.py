"""PyTorch, as a front of the tracer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from dy2static.executor import places
from dy2static.executor.places import Place
from dy2static.ir import ops
from dy2static.ir.dispatch import Value, apply, grad_enabled
from dy2static.ir.lib.failures import checks_for
from dy2static.ir.program import Operation
from dy2static.ir.types import DType

from ..autograd.traced.tape import tape_of
from ..core.front import Boundary, Outputs, Recipe, Store, Viewer
from ..core.number import LIMITS
from ..runtime.merging import schemas
from ..runtime.objects.purity import untraceable
from ..runtime.trace import Trace
from . import dispatch, inputs, members, memory, modes, node, overloads, prelude
from . import outputs as results
from .box import TorchBox
from .state import NAME, Tensors
from .trials import Call


class TorchFront(Tensors, name=NAME):
    """A real tensor cannot hold a variable, so a box stands in for each, as for NumPy's arrays."""

    types = (TorchBox,)
    converted_modules = (prelude.__name__,)
    reruns_on_error = True
    modes = ((modes.chosen, "torch.set_grad_enabled"),)

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._watched: list[int] | None = None  # See `call_out`.

    def run(self, op: Any, *args: Any) -> Any:
        return dispatch.run(Call(op, args, {}))

    def note(self, operation: Operation) -> None:
        """Our ops raise `ValueError` where PyTorch's raise `RuntimeError`. A call that starts again needs no help."""
        if not self.is_emitting or not (self.trace.handlers or self.trace.has_observable_effects):
            return
        if operation.op is ops.check:
            if operation.attributes["error"] == "ValueError" and operation.attributes["message"] not in LIMITS:
                operation.attributes = operation.attributes | {"error": "RuntimeError"}
        elif operation.checked and not operation.op.calls_python and not operation.blocks:
            checks = checks_for(operation).ops
            if any(each.op is ops.check_index for each in checks):
                return
            self.is_emitting = False
            for each in checks:
                if each.op is not ops.check:
                    self.trace.append(each)
                elif each.attributes["error"] == "ValueError":
                    apply(ops.check, *each.inputs, **each.attributes | {"error": "RuntimeError"})
            self.is_emitting = True

    def let_go(self) -> None:
        for box in self.outside:
            box._real = None
        self.outside.clear()

    def place(self) -> Place | None:
        places.default()  # Until that is known, every call asks where each of its operands is.
        is_alone = not any(front.is_used and front is not self for front in self.trace.fronts.values())
        return memory.place_of(self.device) if is_alone or self.device != memory.CPU else None

    def boundary(self) -> Boundary:
        return node.Boundary(self.device, tape_of(self.trace).is_used)

    def watch(self, value: Any, expression: str, path: str, is_replaceable: bool) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        if not inputs.is_plain(value):
            self.trace.guards.require(f"not {self.trace.guards.constant(inputs.is_plain)}({expression})")
            return NotImplemented
        box = inputs.watch(value, expression, path)
        return box if is_replaceable else value

    def is_replaced(self, value: object) -> bool:
        return inputs.is_plain(value)

    def adopt(self, value: object) -> Any:
        if not inputs.is_plain(value):
            return value
        self.trace.guards.pin(value)
        return self.trace.guards.stand_ins[id(value)]

    def overload(self, callee: object) -> Callable[..., Any] | None:
        found = overloads.overload_of(callee)
        self.calls_library |= found is not None and not hasattr(callee, "__objclass__")
        return found

    def get_attribute(self, owner: TorchBox, name: str) -> Any:
        return members.attribute(owner, name)

    def set_attribute(self, box: TorchBox, name: str, value: object) -> bool:
        members.set_attribute(box, name, value)
        return True

    def promoted(self, operands: Sequence[Any], numbers: Sequence[DType]) -> DType | None:
        dtype: DType = operands[0].dtype
        are_alike = all(isinstance(each, TorchBox) and each.dtype == dtype for each in operands)
        return dtype if are_alike and all(schemas.holds(dtype, number) for number in numbers) else None

    def copy(self, box: TorchBox) -> Any:
        raise untraceable("Copying a tensor with `copy`", "Use `clone()`, or `detach().clone()`.")

    def call_out(self) -> Callable[[Sequence[Any]], Callable[[], None]]:
        if self._watched is None:
            self._watched = []
        return inputs.watching(self._watched)

    def before_write(self, box: TorchBox, old: Value) -> None:
        """A tensor that is written to under `no_grad` keeps its place in the graph."""
        versions = tape_of(self.trace).versions
        if grad_enabled.get() and not box._is_leaf():
            versions.start_anew(box)
        elif old.requires_grad and (not self.trace.is_conditional or box._is_leaf()):
            versions.note_write(box, self.trace.as_var(old))

    def recipe(self, box: TorchBox, outputs: Outputs) -> Recipe:
        return results.recipe(outputs, box)

    def viewer(self, box: TorchBox) -> Viewer:
        return results.Viewer()

    def write_back(self, box: TorchBox, outputs: Outputs) -> tuple[Recipe, Store]:
        return inputs.write_back(box, outputs)

    def conclude(self, written: Sequence[TorchBox], outputs: Outputs) -> None:
        inputs.guard_writes(written)
        results.refuse_lost_leaves(outputs)
        if not (tape := tape_of(self.trace)).is_used:
            tape.check_gradients(outputs)
        if self._watched is not None:
            self._watched[:] = map(self.trace.expose, self.outside)
