"""The layer that `load` gives. Calling it builds the saved program into a trace, as if that were its source."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dy2static.ir import dims, ops, types
from dy2static.ir.dispatch import Value, grad_enabled, handler, setting
from dy2static.ir.errors import user_error
from dy2static.ir.program import Program, Var
from dy2static.ir.types import Array, ListType

from ..core.eager.values import EagerValue
from ..core.number import Number
from ..core.structures import Invocation
from ..core.tracer import is_building_by_hand, is_tracing
from ..jit.concrete_program import ProgramFailed
from ..jit.program_cache import ProgramCache
from ..jit.specs import Spec
from ..jit.tracebacks import without_our_frames
from ..nn import names
from ..nn.layer import Layer
from ..nn.parameter import Parameter, as_parameter
from ..runtime.control import failures
from ..runtime.evaluation import call, new, prelude
from ..runtime.objects.values import Choice, Deferred
from ..runtime.python import accesses
from ..runtime.trace import current
from ..static.input_spec import InputSpec
from ..tensor import devices, random
from ..tensor.box import Tensor, read
from . import archive, nesting
from .archive import Archive, Entry, Settings, Variant
from .arguments import bind, written_arrays
from .carried import StateTrace
from .checking import CheckingBuilder
from .nesting import Nesting
from .replay import Replay


class _Saved:
    """What never changes about a loaded model, and its compiled programs."""

    def __init__(self, contents: Archive) -> None:
        self.archive, self.cache = contents, ProgramCache(None)
        inputs = zip(contents.inputs, contents.variant(contents.training).program.body.params, strict=False)
        self.specs = [
            InputSpec([dim if isinstance(dim, int) else None for dim in var.shape], var.dtype, name)
            for name, var in inputs
        ]


class TranslatedLayer(Layer):
    """A loaded model. It is called, trained, converted and saved like the layer that it was saved from.

    Its parameters and buffers have their old names. It is made by `jit.load`, in eval mode.
    """

    def __init__(self, contents: Archive, arrays: Mapping[str, Array]) -> None:
        super().__init__()
        self._saved = _Saved(contents)
        tensors: dict[str, Tensor] = {}
        for name, entry in contents.state.items():
            if entry.is_random:
                continue
            *path, last = name.split(".")
            owner: Layer = self
            for step in path:
                owner = vars(owner)[step] if step in vars(owner) else owner.add_sublayer(step, Layer())
            tensor = tensors[entry.same_as] if entry.same_as else _new_tensor(entry, arrays[name], contents.settings)
            tensors[name] = tensor
            if isinstance(tensor, Parameter):
                owner.add_parameter(last, tensor)
            else:
                owner.register_buffer(last, tensor, entry.persistable)
        self.eval()

    @property
    def input_spec(self) -> list[Spec]:
        """An entry per argument, as `save` takes them."""
        saved = self._saved
        return [nesting.build(each.nesting, lambda node: saved.specs[node[1]]) for each in saved.archive.arguments]

    def _inputs(self) -> dict[str, InputSpec]:
        """Each tensor among the arguments, by its name."""
        return {str(spec.name): spec for spec in self._saved.specs}

    def _call_by_name(self, tensors: Mapping[str, Tensor]) -> Any:
        ordered = [tensors[name] for name in self._inputs()]
        arguments = [
            nesting.build(each.nesting, lambda node: ordered[node[1]]) for each in self._saved.archive.arguments
        ]
        return (call(self) if is_building_by_hand() else self)(*arguments)

    def program(self) -> Program:
        """The forward program for the mode that the layer is in."""
        return self._saved.archive.variant(self.training).program.clone()

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        saved = self._saved
        inputs = bind(saved.archive.arguments, saved.specs, args, kwargs)
        tensors, updates = [each.tensor for each in inputs], saved.archive.variant(self.training).updates
        arrays = written_arrays(inputs, saved.archive.inputs, {each.target for each in updates}) if updates else {}
        if is_tracing():
            return _call_in_trace(self, *tensors)
        try:
            result = self._run(tensors)
        except Exception as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        for position, array in arrays.items():
            array[...] = tensors[position].numpy()
        return result

    def _run(self, tensors: Sequence[Tensor]) -> Any:
        """There is no source to fall back on, so this always runs the program."""
        cache, arguments = self._saved.cache, (self, *tensors)
        match = cache.find(_call_in_trace, arguments, {})
        program, found = match or cache.compile(Invocation(_call_in_trace, arguments, {}), [None, *self._saved.specs])
        if isinstance(program, Exception):
            raise program
        try:
            return program(*found)
        except ProgramFailed as signal:
            failure = signal.__context__ or signal
        raise failure

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_saved": archive.encode(self._saved.archive)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        description, constants = state["_saved"]
        arrays = {name: tensor._array("") for name, tensor in self._tensors().items()}
        self._saved = _Saved(archive.decode(description, arrays | constants))

    def _tensors(self) -> dict[str, Tensor]:
        """Under each of their names."""
        return dict([*self.named_parameters(remove_duplicate=False), *self.named_buffers(remove_duplicate=False)])


def _new_tensor(entry: Entry, array: Array, settings: Mapping[str, Settings]) -> Tensor:
    tensor = Tensor._of(devices.placed(EagerValue(array), None))
    if entry.kind == "parameter":
        attr = settings.get(entry.name, Settings()).as_attr(entry.trainable)
        return as_parameter(tensor, attr, names.unique(entry.name))
    tensor.stop_gradient = not entry.trainable
    return tensor


def _call_in_trace(layer: TranslatedLayer, *tensors: Tensor) -> Any:
    trace = current()
    saved = accesses.get_attribute(layer, "_saved")
    trace.guards.require_identity(saved)
    variant = saved.archive.variant(training := accesses.get_attribute(layer, "training"))
    params = variant.program.body.params
    attributes = [_attribute_at(layer, name) for name in variant.state]
    if saved.archive.variants["train"] is not saved.archive.variants["eval"]:
        for name, (owner, _) in zip(variant.state, attributes, strict=True):
            if accesses.get_attribute(owner, "training") != training:
                part = name.rpartition(".")[0]
                raise user_error(RuntimeError, f"`{part}` cannot have a mode of its own in a loaded model")
    boxes = list(tensors)
    for name, attribute, param in zip(variant.state, attributes, params[len(tensors) :], strict=True):
        kind = saved.archive.state[name].kind
        box = {"random_key": random._key, "random_counter": random._counter}.get(kind)
        boxes.append(_checked_state(accesses.get_attribute(*attribute), name, param) if box is None else box)
    for target, in_place in variant.updates:
        # A program assumes that its inputs do not alias.
        if in_place and sum(box._storage() is boxes[target]._storage() for box in boxes) > 1:
            name = [*saved.archive.inputs, *variant.state][target]
            raise user_error(ValueError, f"the model writes to `{name}`, so no other tensor may share its elements")
    values = [trace.as_var(box._read()) for box in boxes]
    call = _Call(variant)
    with call.building():
        values = [call.builder.admit(value) for value in values]
        call.outputs = call.replay.run(variant.program, values)
        first = len(call.outputs) - len(variant.updates)
        updated = [
            call.builder.conform(var, values[target].shape) if in_place else var
            for (target, in_place), var in zip(variant.updates, call.outputs[first:], strict=True)
        ]
    for (target, in_place), value in zip(variant.updates, updated, strict=True):
        if in_place:
            with setting(grad_enabled, value.requires_grad and not boxes[target]._storage()._is_tracked_leaf()):
                boxes[target]._write(value)
        else:
            owner, name = attributes[target - len(tensors)]
            accesses.set_attribute(owner, name, Tensor._of(value))
    return call.value(variant.result)


def _attribute_at(layer: Layer, name: str) -> tuple[Layer, str]:
    *path, last = name.split(".")
    for step in path:
        layer = accesses.get_attribute(layer, step)
    return layer, last


def _checked_state(tensor: Tensor, name: str, param: Var) -> Tensor:
    value = read(tensor, name)
    if not types.compatible(param.type, value.type, lambda a, b: a == b or not dims.is_static([a, b])):
        raise user_error(ValueError, f"`{name}` is {value.type}, but the model was saved for {param.type}")
    if isinstance(tensor, Parameter) and value.requires_grad and not param.requires_grad and grad_enabled.get():
        raise user_error(ValueError, f"`{name}` was frozen when the model was saved, so it can have no gradient")
    return tensor


class _Call:
    """One call's ops, and the Python value that it returns."""

    def __init__(self, variant: Variant) -> None:
        self.trace, self.declared = current(), variant.program.body.yields
        will_be_saved = isinstance(self.trace, StateTrace) and not self.trace.standalone
        self.builder = CheckingBuilder(self.trace.block, checks=not will_be_saved)
        self.replay = Replay(self.builder, is_verified=True)
        self.outputs: Sequence[Var] = ()

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        trace = self.trace
        self.builder.block, count = trace.block, len(trace.block.ops)
        with setting(handler, self.builder):
            yield
        trace.op_count += len(trace.block.ops) - count
        failures.anticipate_all(trace, trace.block, count)

    def value(self, tree: Nesting, index: Number | int = 0) -> Any:
        def special(node: Nesting) -> Any:
            if node[0] == "call":
                parts = [self.value(child, index) for child in node[2]]
                kind = getattr(parts[0], "kind", str) if node[1] == "round" else str
                return Deferred(nesting.TEXT_FUNCTIONS[node[1]], parts, kind)
            found = self._output(node[1], index)
            if node[0] == "tensor":
                return Tensor._of(found)
            if node[0] == "number":
                return Number(found)
            if node[0] == "items":
                return prelude("tabulate")(lambda i: self.value(node[2][0], i), Number(found))
            ops.require((found >= 0) & (found < len(node[2])), ValueError, "the result has no form number {}", found)
            return Choice(found, [self.value(child, index) for child in node[2]], "The result of a loaded model")

        return nesting.build(tree, special, new)

    def _output(self, position: int, index: Number | int) -> Value:
        var, declared = self.outputs[position], self.declared[position].type
        if not isinstance(declared, ListType):
            return var
        with self.building(), setting(grad_enabled, True):
            item = ops.list_get(var, index.value if isinstance(index, Number) else ops.as_index(index))
            return self.replay.claimed(item, declared.element, var)
