"""Tracing a layer or a function, for an `input_spec`, into a `Model`."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dy2static.executor import places
from dy2static.ir import ops, passes, prim
from dy2static.ir.dispatch import Value, default_handler, grad_enabled, handler, setting
from dy2static.ir.errors import ConversionError, Span, user_error, user_location
from dy2static.ir.introspection import signature_of
from dy2static.ir.program import Block, Operation, Program, Var

from ..autograd.traced.tape import STATIC_FLAGS
from ..core.box import Box
from ..core.eager.values import EagerValue
from ..core.speculation import PROMOTE_NUMBERS, PROMOTE_SIZES, ROLL_EARLY, ROLL_LOOPS, Retrace
from ..jit import specs
from ..jit.tracebacks import without_our_frames
from ..ndarray.box import NDArray
from ..ndarray.front import NumPyFront
from ..ndarray.state import TRACE_ARRAYS
from ..nn.layer import Layer
from ..nn.parameter import Parameter, settings_of
from ..runtime.capture.driver import capture, tracing_lock
from ..runtime.capture.tracing import FunctionTrace
from ..runtime.capture.writes import result_and_writes
from ..runtime.control import effects, provenance
from ..runtime.control.recipes import RecipeBuilder
from ..runtime.objects.journal import Contents, Elements, Entry, Location, Transaction
from ..runtime.objects.policy import History, Policy
from ..static import InputSpec
from ..tensor import devices, random
from ..tensor.box import Tensor
from ..tensor.front import TensorFront
from . import messages, nesting
from .carried import Rebinding, carried_values
from .handlers import refuse_lost_handlers
from .model import Argument, Model, State, StateKind, Update
from .nesting import Collector, Nesting
from .overflow import always_overflows


@dataclass
class SharedState:
    """What the traces of a layer's two modes must agree on, so that each sees what the other leaves behind."""

    numbers: set[str] = field(default_factory=set)  # The paths of the outside numbers that change.
    sizes: dict[int, tuple[int, ...]] = field(default_factory=dict)  # By a tensor's identity, with -1 for what changes.
    paths: dict[int, tuple[object, str]] = field(default_factory=dict)  # State is named after these.


def trace_model(
    target: Any, input_spec: Sequence[Any] | None = None, *, standalone: bool = True, shared: SharedState | None = None
) -> Model:
    """Describe a `Layer`, in the mode that it is in, or a function. It may have been through `to_static`.

    `input_spec` has an entry per argument: an `InputSpec`, an example tensor, a constant, or a container
    of these. Without it, the one given to `to_static` is used, or else the arguments of the latest trace.

    A `standalone` model will run without Python and without gradients. Every `raise` is then a `check`,
    and no op is left that only steers gradients. `messages.print_op` may remain, for the caller to drop
    or to refuse. What cannot be described raises `ConversionError`, with the user's line.

    What the trace finds out about the model's state is added to `shared`.
    """
    if not callable(target) or isinstance(target, type):
        raise user_error(TypeError, f"expected a Layer object or a function to export, but got {target!r}")
    if handler.get() is not default_handler:
        raise ConversionError("A model cannot be exported while a program is being built.")
    function = target.forward if isinstance(target, Layer) else target
    entries, shared = _input_spec(function, input_spec), shared or SharedState()
    with tracing_lock, setting(grad_enabled, True):
        attempts: list[tuple[bool, Exception, bool]] = []
        for as_arrays in (True, False) if _is_on_arrays(function, input_spec) else (False, True):
            examples = _Examples(function, entries, not standalone, as_arrays)
            trace, error = _traced(target, examples, standalone, shared)
            if attempts and not _overrules(trace, *attempts[0][1:]):
                break
            if error is None:
                return _assemble(trace, target, examples)
            attempts.append((as_arrays, error, trace.has_returned))
    # Whichever attempt took the function for what it is has the error that matters.
    refusals = [each for each in attempts if isinstance(each[1], ConversionError)]
    errors = [error for _, error, has_returned in refusals if has_returned]
    errors += [error for as_arrays, error, _ in refusals if as_arrays]
    error = errors[0] if errors else next(error for as_arrays, error, _ in attempts if not as_arrays)
    raise _refusal(error, function).with_traceback(without_our_frames(error.__traceback__))


def _overrules(second: ExportTrace, first_error: Exception, has_returned: bool) -> bool:
    """Whether the first attempt failed by taking tensors for arrays, or the reverse.

    Code that suits both means something else to each, as `x += 1` does, so switching is no way round a refusal.
    """
    if not isinstance(first_error, ConversionError):
        return True
    if not second.examples.as_arrays:
        return not has_returned
    outside = [box for key, box in second.guards.stand_ins.items() if key not in second.examples.open_sizes]
    numpy = second.fronts[NumPyFront.name]
    assert isinstance(numpy, NumPyFront)
    return numpy.calls_library or any(isinstance(box, NDArray) for box in outside)


def _is_on_arrays(function: Any, input_spec: Sequence[Any] | None) -> bool:
    """Whether its examples, or else its latest call, suggest NumPy code."""
    if input_spec is None:
        latest = getattr(getattr(function, "_cache", None), "latest", None)
        return latest is not None and NumPyFront.name in latest.fronts
    leaves: list[Any] = []
    specs.map_leaves(list(input_spec), leaves.append)
    return any(isinstance(leaf, np.ndarray) for leaf in leaves)


def _traced(
    target: Any, examples: _Examples, standalone: bool, shared: SharedState
) -> tuple[ExportTrace, Exception | None]:
    # A model has no guards, so each size is as declared, and a number that changes has to be part of its state.
    ruled_out = frozenset([PROMOTE_SIZES] if examples.as_arrays else [PROMOTE_SIZES, TRACE_ARRAYS])
    policy = Policy(
        ruled_out, frozenset([PROMOTE_NUMBERS, TRACE_ARRAYS]), examples.open_sizes, tracks_inputs=not standalone
    )
    history = History(varying_numbers=shared.numbers, paths=shared.paths)
    found = capture(
        target, examples.args, {}, policy, lambda each: ExportTrace(each, history, examples, standalone, shared)
    )
    is_mistaken = examples.as_arrays and found.trace.fronts[TensorFront.name].is_used
    return found.trace, TypeError("this is a function on tensors") if is_mistaken else found.error


def _refusal(error: Exception, function: Any) -> Exception:
    """One that comes after the function has returned points at the function, not at the call that exports it."""
    if isinstance(error, ConversionError) and error.at == user_location():
        return error._restated(error.origin or _definition(function))
    return error


def _definition(function: Any) -> Span | None:
    code = None if _loaded(function) else getattr(inspect.unwrap(function), "__code__", None)
    return code and Span(code.co_filename, code.co_firstlineno, code.co_name)


def _input_spec(function: Any, given: Sequence[Any] | None) -> Sequence[Any]:
    specs.check(given)
    known = given if given is not None else getattr(_loaded(function) or function, "input_spec", None)
    if known is None:
        try:
            _signature(function).bind()
        except TypeError:
            reason = "input_spec is needed: a list with an InputSpec, or an example tensor, for each argument"
            raise user_error(ValueError, reason) from None
    return known or []


def _signature(function: Any) -> inspect.Signature:
    return signature_of(getattr(function, "dygraph_function", function))


def _defaults(function: Any, given: int) -> Iterator[Argument]:
    """The arguments after the first `given`, so that a caller may still spell out a default such as `mask=None`."""
    if (loaded := _loaded(function)) is not None:
        yield from loaded._saved.archive.arguments[given:]
        return
    for parameter in list(_signature(function).parameters.values())[given:]:
        if type(parameter.default) not in nesting.CONSTANTS:
            return
        yield Argument(parameter.name, ("constant", parameter.default))


def distinct(name: str, taken: Iterable[str]) -> str:
    names, unique, count = set(taken), name, 1
    while unique in names:
        unique = f"{name}_{(count := count + 1)}"
    return unique


class _Examples:
    """Arguments to trace with. Their elements are never read, so they take no memory."""

    def __init__(self, function: Any, input_spec: Sequence[Any], tracked: bool, as_arrays: bool) -> None:
        self.tracked, self.as_arrays, self.owner = tracked, as_arrays, owner_of(function)
        self.place = next((tensor.place for tensor in named_tensors(self.owner)), None)
        self.specs: list[InputSpec] = []
        self.arguments = [
            Argument(name, nesting.describe(entry, self._leaf))
            for name, entry in zip(self._names(function, input_spec), input_spec, strict=True)
        ]
        named = {argument.name for argument in self.arguments}
        self.arguments += [each for each in _defaults(function, len(input_spec)) if each.name not in named]
        self.tensors = [self._tensor(spec) for spec in self.specs]
        self.open_sizes = {id(tensor): spec.shape for tensor, spec in zip(self.tensors, self.specs, strict=True)}
        remaining = iter(self.tensors)
        self.args = tuple(specs.map_leaves(entry, lambda _: next(remaining)) for entry in input_spec)
        self.containers = {  # The name of each, by its identity.
            id(container): label
            for (name, tree), value in zip(self.arguments, self.args, strict=False)
            for label, container in _containers(tree, value, name)
        }
        given = [spec.name for spec in self.specs if spec.name]
        if len(set(given)) < len(given):
            raise user_error(ValueError, f"the names in input_spec must differ, but they are {given}")
        paths = {
            node[1]: ".".join(map(str, path))
            for name, tree in self.arguments
            for path, node in nesting.leaves(tree, (name,))
            if node[0] == "tensor"
        }
        self.names: list[str] = []
        for position, spec in enumerate(self.specs):
            self.names.append(spec.name or distinct(paths[position], [*given, *self.names]))

    @staticmethod
    def _names(function: Any, input_spec: Sequence[Any]) -> list[str]:
        if (loaded := _loaded(function)) is not None:
            return [argument.name for argument in loaded._saved.archive.arguments][: len(input_spec)]
        signature, names = _signature(function), list[str]()
        try:
            bound = signature.bind(*input_spec)
        except TypeError as error:
            raise user_error(ValueError, f"input_spec does not fit the function's arguments: {error}") from None
        for name, value in bound.arguments.items():
            is_variadic = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            for each in [f"{name}_{i}" for i in range(len(value))] if is_variadic else [name]:
                names.append(distinct(each, names))
        return names

    def _leaf(self, entry: Any, depth: int) -> Nesting:
        if not isinstance(entry, specs.LEAVES):
            kinds = "InputSpecs, tensors, arrays, numbers, strings and None, in tuples, lists and dicts"
            raise user_error(TypeError, f"input_spec may hold {kinds}, but not a {type(entry).__name__}")
        self.specs.append(entry if isinstance(entry, InputSpec) else InputSpec(entry.shape, entry.dtype))
        return ("tensor", len(self.specs) - 1)

    def _tensor(self, spec: InputSpec) -> Any:
        if self.as_arrays:
            return np.zeros([abs(size) for size in spec.shape], spec.dtype)
        array = np.broadcast_to(np.zeros((), spec.dtype), [abs(size) for size in spec.shape])
        tensor = Tensor._of(devices.placed(EagerValue(array), self.place))
        tensor.stop_gradient = not self.tracked
        return Tensor._of(ops.identity(tensor._read()))  # Not a leaf, so the function may write to it.


def _containers(tree: Nesting, value: Any, label: str) -> Iterator[tuple[str, Any]]:
    if tree[0] in nesting.CONTAINERS:
        yield label, value
        for key, child in nesting.keyed(tree):
            item = getattr(value, key) if tree[0] in ("record", "object") else value[key]
            yield from _containers(child, item, f"{label}.{key}")


class _ExportedTensors(TensorFront):
    def _with_flag_set(self, box: Tensor, stop: bool, data: Value) -> Value:
        """There is no guard to set it, so the program must."""
        return data if stop else ops.watch(data)


class ExportTrace(FunctionTrace, effects.DetachedTrace):
    def __init__(
        self, policy: Policy, history: History, examples: _Examples, standalone: bool, shared: SharedState
    ) -> None:
        super().__init__(policy, history, [_ExportedTensors])
        self.guards.shapes = shared.sizes | self.guards.shapes
        self.examples, self.standalone, self.shared = examples, standalone, shared
        layers = examples.owner.named_sublayers("", True) if examples.owner is not None else ()
        self.layer_names = {id(layer): name for name, layer in layers}
        self.new_buffers: dict[Tensor, str] = {}
        self.read_locations: set[Location] = set()  # Those whose value from before the call was looked at.
        self.read_back: set[Location] = set()  # Those that were overwritten, and then used.
        self.untracked: set[Location] = (
            set()
        )  # Those whose old value, not looked at here, is none of the model's state.
        self.aliased: set[Location] = set()  # Those that come to share their tensor.
        self.rebound: list[Rebinding] = []
        self.written_at: dict[Location, Span | None] = {}
        self.result: Nesting = ("constant", None)
        self.updated: list[tuple[Var, bool]] = []
        self._overwritten: set[Location] = set()  # On every path.
        self._is_writing = self.has_returned = False

    def record_output(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        messages.record_output(function, args, kwargs)

    def record_error(self, error: BaseException, at: Span | None) -> None:
        messages.record_error(error, at)

    def observe(self, location: Location, shallow: bool = False) -> None:
        super().observe(location, shallow)
        if self._is_writing or location not in self.guarded:
            return
        if location not in self._overwritten:
            self.read_locations.add(location)
        elif not shallow:
            self.read_back.add(location)

    def touch(self, location: Location) -> None:
        """What an outside place held is always an input, so that the write can be an update of it."""
        self._is_writing = True
        try:
            if not isinstance(location, Elements):
                self.observe(location)
            super().touch(location)
        finally:
            self._is_writing = False
        if location not in self.written_at and (self.is_outside(location.owner) or isinstance(location, Contents)):
            self.written_at[location] = self.here()
        if not self.is_conditional:
            self._overwritten.add(location)

    def path_of(self, location: Location) -> str:
        """The one by which the guard knows what an outside place holds."""
        if isinstance(location, Entry):
            return str(location.key)
        path = self.guards.pin(location.owner).path
        return path if isinstance(location, Contents) else f"{path}.{location.key}"

    def attribute_names(self, among: Iterable[Location]) -> frozenset[str]:
        """Of those places that are attributes of a layer."""
        return frozenset(
            f"{self.layer_names.get(id(each.owner), type(each.owner).__name__)}.{each.key}".lstrip(".")
            for each in among
            if isinstance(each.owner, Layer)
        )

    def new_buffer(self, name: str, value: Var) -> Var:
        """The parameter for an attribute that has no tensor until a call gives it `value`. It starts as zeros."""
        sizes = tuple(size if isinstance(size, int) else -1 for size in value.shape)
        tensor = Tensor._of(EagerValue(np.zeros([max(size, 0) for size in sizes], value.dtype)))
        self.new_buffers[tensor], self.guards.shapes[id(tensor)] = name, sizes
        return self.param_of(tensor)

    def param_of(self, tensor: Any) -> Var:
        if isinstance(box := self.guards.stand_ins.get(id(tensor), tensor), NDArray):
            return box._value  # type: ignore[return-value]
        slot = self.guards.pin(tensor)
        return self.root.params[self.guards.inputs.index(f"{slot.name}_")]

    def conclude(self, returned: Any, transaction: Transaction) -> None:
        self.has_returned, collector = True, Collector("The result")
        self.result = collector.describe(returned)
        carried = carried_values(self, transaction)
        self.updated = [(each.param, each.in_place) for each in carried]
        self.finish([*collector.values, *(each.value for each in carried)])
        with self.inside(self.new_block()):  # For its refusals; its ops are not needed.
            result_and_writes(RecipeBuilder(self), returned, transaction)
        generator = [self.guards.box_values.get(id(each)) for each in (random._key, random._counter)]
        changes = any(each.value not in generator for each in carried)
        prints = any(operation.op is messages.print_op for operation in self.root.walk_executed())
        refuse_lost_handlers(self.protected, changes or prints)
        # Python's integers have no limit, so a loop in which ours are sure to overflow is unrolled.
        rolled = [each for each in (ROLL_EARLY, ROLL_LOOPS) if each in self.guards.relied_on]
        if rolled and always_overflows(self.root):
            raise Retrace(rolled[0])


def owner_of(target: Any) -> Layer | None:
    """The layer itself, or the one that a method belongs to."""
    owner = getattr(getattr(target, "dygraph_function", target), "__self__", target)
    return owner if isinstance(owner, Layer) else None


@contextlib.contextmanager
def in_mode(target: Any, training: bool) -> Iterator[None]:
    """Put its layer, if it has one, in a mode for a while. One that is in it already keeps its sublayers' modes."""
    layer = owner_of(target)
    if layer is None or layer.training == training:
        yield
        return
    before = {each: each.training for each in layer.sublayers(include_self=True)}
    try:
        layer.train() if training else layer.eval()
        yield
    finally:
        layer.train() if before[layer] else layer.eval()  # An override of these may do more than set the flags.
        for each, flag in before.items():
            each.training = flag


def _loaded(function: Any) -> Any:
    """The `TranslatedLayer` whose `forward` this is, if any. It knows its arguments better than its signature does."""
    owner = owner_of(function)
    return owner if hasattr(owner, "_saved") and hasattr(type(owner), "input_spec") else None


def named_tensors(target: Any) -> dict[Tensor, str]:
    """The parameters and buffers of its layer, each under its first name."""
    owner = owner_of(target)
    pairs = [] if owner is None else [*owner.named_parameters(), *owner.named_buffers()]
    names: dict[Tensor, str] = {}
    for name, tensor in pairs:
        names.setdefault(tensor, name)
    return names


def host_array(value: Any) -> np.ndarray[Any, Any]:
    return np.asarray(places.to_host(value.array))


def state_of(name: str, kind: StateKind, value: Any, tensor: Any) -> State:
    return State(name, kind, host_array(value), settings_of(tensor) if isinstance(tensor, Parameter) else None)


def _assemble(trace: ExportTrace, target: Any, examples: _Examples) -> Model:
    body, guards = trace.root, trace.guards
    inputs = [trace.param_of(tensor) for tensor in examples.tensors]
    found = guards.compile([])(target, examples.args, {})
    if found is None:
        raise ConversionError("Something that this function reads is different each time that it is read.")
    values = dict(zip(body.params, found[0], strict=True))
    by_expression = {f"{slot.name}_": slot.value for slot in guards.slots.values()}
    tensors = {param: by_expression.get(each) for param, each in zip(body.params, guards.inputs, strict=True)}
    if not trace.policy.allows(STATIC_FLAGS):
        provenance.compute_flags(body)
    if trace.standalone:
        messages.raise_by_checks(body)
        body.ops = prim.lower(body.ops, lambda operation: operation.op.keeps_vjp)
    elif examples.as_arrays:  # Once loaded, it is to have the gradients that `value_and_grad` gives.
        body.ops.append(Operation(prim.track_discards, [], []))
    passes.remove_dead_code(body)
    used = {*Block((), body.ops, body.yields).free_vars(), *(param for param, _ in trace.updated)}
    body.params = [*inputs, *(param for param in body.params if param in used and param not in inputs)]

    names, state = named_tensors(target) | trace.new_buffers, list[State]()
    taken = {*examples.names, *names.values()}
    for param in body.params[len(inputs) :]:
        name, kind = _identify(tensors[param], param, names)
        taken.add(name := name if tensors[param] in names else distinct(name, taken))
        state.append(state_of(name, kind, values[param], tensors[param]))
    for param, name in zip(body.params, [*examples.names, *(each.name for each in state)], strict=True):
        param.name = name
    function = target.forward if isinstance(target, Layer) else target
    return Model(
        loaded._saved.archive.name
        if (loaded := _loaded(function))
        else getattr(target, "__name__", type(target).__name__),
        Program(body),
        examples.arguments,
        examples.names,
        state,
        trace.result,
        [Update(body.params.index(param), in_place) for param, in_place in trace.updated],
        _definition(function),
        trace.attribute_names(trace.read_locations),
        trace.attribute_names(trace.untracked),
        trace.attribute_names(trace.aliased),
    )


def is_shared(tensor: Tensor, tensors: Iterable[Any]) -> bool:
    """Whether a write to this one of `tensors` would show in another. A program takes them to be separate."""
    return sum(isinstance(each, Box) and each._storage() is tensor._storage() for each in tensors) > 1


def _identify(tensor: Any, param: Var, names: dict[Tensor, str]) -> tuple[str, StateKind]:
    if tensor is random._key:
        return "random_key", "random_key"
    if tensor is random._counter:
        return "random_counter", "random_counter"
    # The path by which the trace reached it, less the steps that name no attribute.
    steps = re.findall(r"\w+", re.sub(r"^function(\.\d+)?|<\d+>|__\w+__", "", param.name))
    name = names.get(tensor) or "_".join(step for step in steps if step != "None") or "value"
    if isinstance(tensor, Parameter):
        return name, "parameter"
    if not isinstance(tensor, Tensor) and not param.shape and param.name:
        return name, "number"
    return name, "buffer" if tensor in names else "constant"
