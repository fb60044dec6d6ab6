"""Tensors, as a front of the tracer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from dy2static.executor.places import Place
from dy2static.ir import dims, ops
from dy2static.ir.dispatch import grad_enabled, setting
from dy2static.ir.program import Var
from dy2static.ir.types import DType, TensorType

from ..autograd.traced import hooks
from ..autograd.traced.tape import TracedTape
from ..core.box import eager_value, overwritten
from ..core.eager.cuts import off_tape
from ..core.eager.placement import program_place
from ..core.eager.sharing import Borrowed
from ..core.eager.values import EagerValue
from ..core.front import Outputs, Recipe, Store, Viewer
from ..core.number import Number
from ..core.precision import precision
from ..core.structures import SEQUENCES
from ..core.views import Step
from ..runtime.control import branches
from ..runtime.evaluation import call, noting_birth, prelude
from ..runtime.guards import Slot
from ..runtime.merging import schemas
from ..runtime.objects.callees import is_native
from ..runtime.objects.purity import untraceable
from ..runtime.objects.values import Choice
from ..runtime.python import accesses, opaque_objects
from ..runtime.python.overloads.table import overload
from ..runtime.trace import Trace, current
from . import dtypes, shared_writes
from .box import Tensor
from .creation import dtype_for, to_tensor, tolist
from .manipulation import as_joinable, concat, stack
from .stand_ins import taking_stand_ins
from .typing import DTypeLike

_STATEFUL = """nn.layer nn.containers nn.clip nn.parameter nn.initializer nn.utils utils.structures regularizer
    optimizer.algorithms optimizer.lr optimizer.optimizer distributed.data_parallel io.datasets io.loader io.samplers
    metric amp.grad_scaler tensor.arrays vision"""
_FUNCTIONS = ("dy2static.tensor", "dy2static.nn")


class TensorFront(TracedTape, name=Tensor._front):
    """A tensor is its own box. One from outside is left alone, and the trace keeps its value on the side."""

    types = (Tensor,)
    converted_modules = tuple(f"dy2static.{name}" for name in _STATEFUL.split())

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.parameters: dict[int, Tensor] = {}  # By their positions among the inputs.
        guards = trace.guards
        guards.require(f"{guards.constant(dtypes.defaults)}.dtype is {guards.constant(dtypes.defaults.dtype)}")
        guards.require(f"{guards.constant(precision.get)}() is {guards.constant(precision.get())}")

    def watch(self, value: object, expression: str, path: str, is_replaceable: bool) -> Any:
        if not isinstance(value, Tensor) or isinstance(value._value, Var) or id(value) in current().guards.slots:
            return NotImplemented
        self.use()
        guards, held = current().guards, eager_value(value)
        name = (slot := guards.slot_for(value, expression, path)).name
        value._born = -1  # A module that the trace imports makes tensors that are younger, and still outside.
        guards.require(f"type({name}) is {guards.constant(type(value))}")
        guards.lines.append(
            f"{name}_ = {name}._value if {name}._root is None else {guards.constant(eager_value)}({name})"
        )
        guards.lines.append(f"x = {name}_.elements")
        shape = tuple(guards.dimensions(slot, held.shape, f"{name}_.elements"))
        if dims.is_static(shape):
            guards.require(f"x.shape == {shape}")
        tracked = "is not" if held.requires_grad else "is"
        guards.require(f"x.dtype == {guards.constant(held.dtype)} and {name}_.origin {tracked} None")
        if value._is_parameter:
            self.parameters[len(guards.root.params)] = value
        type_ = TensorType(shape, held.dtype)
        guards.box_values[id(value)] = guards.add_input(f"{name}_", type_, held.requires_grad, slot.path)
        return value

    def fixed_place(self) -> Place:
        """The device that the program runs on, which from here on is guarded."""
        guards = current().guards
        place = program_place([eager_value(each.value) for each in _outside_tensors()])
        guards.require(f"{guards.constant(program_place)}([{', '.join(guards.inputs)}]) == {guards.constant(place)}")
        return place

    def overload(self, callee: object) -> Callable[..., Any] | None:
        if isinstance(callee, FunctionType) and is_native(callee) and str(callee.__module__).startswith(_FUNCTIONS):
            return taking_stand_ins(callee)
        return None

    def get_attribute(self, owner: Tensor, name: str) -> Any:
        if not hasattr(Tensor, name):
            return NotImplemented
        current().member(type(owner).__mro__, name)
        return noting_birth(getattr, owner, name)

    def set_attribute(self, box: Tensor, name: str, value: object) -> bool:
        if is_own := hasattr(Tensor, name):
            assign = functools.partial(setattr, box, name)
            assign(value) if name == "grad" else branches.on_each_path(assign, value)
        return is_own

    def promoted(self, operands: Sequence[Any], numbers: Sequence[DType]) -> DType | None:
        dtype: DType = operands[0].dtype
        are_alike = all(isinstance(each, Tensor) and each.dtype == dtype for each in operands)
        return dtype if are_alike and all(schemas.holds(dtype, number) for number in numbers) else None

    def copy(self, box: Tensor) -> Any:
        twin = type(box)._of(off_tape(box._read()))
        if isinstance(stop := box.stop_gradient, Number):
            return prelude("with_stop_gradient")(twin, stop)
        twin.stop_gradient = stop
        return twin

    def recipe(self, box: Tensor, outputs: Outputs) -> Recipe:
        """A view stays a view if the caller may also reach what it is a view of."""
        root, kind = box._storage(), type(box)
        is_reached = current().policy.sequel is not None or current().is_outside(root) or outputs.has_made(root)
        if root is not box and not outputs.snapshot and (is_reached or outputs.finds_by_lineage):
            base, views = outputs.chain_of_views(box)
            steps = [outputs.step(view._step) for view in views]
            return lambda *given: functools.reduce(_view, (step(*given) for step in steps), base(*given))
        value = box._read()
        if id(box) in self.leaves and not outputs.snapshot:
            position, stop = outputs.output(ops.detach(value)), not value.requires_grad
            return lambda found, *_: _leaf(kind._of(found[position]), stop)
        position, stop = outputs.output(value), not (outputs.snapshot and value.requires_grad)
        return lambda found, *_: kind._of(found[position]) if stop else _leaf(kind._of(found[position]), False)

    def viewer(self, box: Tensor) -> Viewer:
        return _Viewer(box._value.dtype)

    def write_back(self, box: Tensor, outputs: Outputs) -> tuple[Recipe, Store]:
        value, is_leaf = box._read(), self.is_tracked_leaf(box)
        position = outputs.output(ops.detach(value) if is_leaf else value)
        store = _store_data if is_leaf else _store_value
        if type(eager_value(box)) is Borrowed:
            return shared_writes.write_back(box, position, store)
        return lambda found, *_: found[position], store

    def conclude(self, written: Sequence[Tensor], outputs: Outputs) -> None:
        if written:
            shared_writes.guard(written, _outside_tensors())
        hooks.install(current(), outputs.outputs)
        self.check_gradients(outputs)


def _outside_tensors() -> list[Slot]:
    return [slot for slot in current().guards.slots.values() if isinstance(slot.value, Tensor)]


def _view(parent: Tensor, step: Step) -> Tensor:
    with setting(grad_enabled, True):
        return parent._view(step)


class _Viewer(NamedTuple):
    dtype: DType

    def view(self, root: Tensor, steps: Sequence[Step]) -> Tensor:
        return functools.reduce(_view, steps, root)

    def blank(self, shape: Sequence[int], beside: Tensor) -> Tensor:
        return Tensor._of(EagerValue(np.zeros_like(eager_value(beside).array, self.dtype, "C", shape=tuple(shape))))

    def fill(self, view: Tensor, elements: Tensor) -> None:
        with setting(grad_enabled, True):
            view._write(elements._read())


def _leaf(tensor: Tensor, stop_gradient: bool) -> Tensor:
    tensor.stop_gradient = stop_gradient
    return tensor


def _store_data(tensor: Tensor, value: EagerValue) -> None:
    # What `_write` comes to, for each parameter of each step.
    if tensor._root is None and type(old := eager_value(tensor)) is not Borrowed and overwritten.get() is None:
        tensor._value = EagerValue(value.array, old.origin)
        return
    with setting(grad_enabled, False):
        tensor._write(value)


def _store_value(tensor: Tensor, value: EagerValue) -> None:
    if value.origin is None and eager_value(tensor).origin is None:
        return _store_data(tensor, value)
    with setting(
        grad_enabled, value.requires_grad or (grad_enabled.get() and not tensor._storage()._is_tracked_leaf())
    ):
        tensor._write(value)


@overload(to_tensor)
def _to_tensor(*args: Any, **kwargs: Any) -> Any:
    """`value_and_grad` follows the data, unless the call itself says to stop the gradient."""
    if args and opaque_objects.holds_array_like(data := args[0]):
        array = call(np.array)(data)
        dtype = dtype_for(data, array.dtype, args[1] if len(args) > 1 else kwargs.pop("dtype", None))
        args = (array, dtype, *args[2:])
    tensor = taking_stand_ins(to_tensor)(*args, **kwargs)
    if args[3] if len(args) > 3 else kwargs.get("stop_gradient"):
        accesses.set_attribute(tensor, "stop_gradient", True)
    return tensor


@overload(Tensor.register_hook)
def _register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> hooks.Handle:
    return hooks.register(current(), self, hook)


@overload(Tensor.tolist)
def _tolist(self: Tensor) -> Any:
    """A length that only the program knows needs a loop of the program."""
    return self.tolist() if dims.is_static(self._read().shape) else prelude("map_to_list")(Tensor.tolist, self)


@overload(tolist)
def _tolist_of(x: Tensor) -> Any:
    return _tolist(x)


@overload(dtypes.set_default_dtype)
def _set_default_dtype(d: DTypeLike) -> None:
    raise untraceable("The call to `set_default_dtype`", "Call it outside the converted function.")


@overload(stack, concat)
def _joining(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    """One item at a time: branching on all of them at once would double the trace for each."""
    if args and type(args[0]) in SEQUENCES and any(isinstance(each, Choice) for each in args[0]):
        args = (list(map(as_joinable, args[0])), *args[1:])
    return taking_stand_ins(original)(*args, **kwargs)
