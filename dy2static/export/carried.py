"""What one call of a model leaves for the next: turning the trace's writes into updates of its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dy2static.ir import ops, types
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.program import Var

from ..core.box import Box
from ..core.eager.values import EagerValue
from ..core.number import Number, number_dtype, number_value
from ..core.speculation import Retrace
from ..jit.modules import is_module, named_modules
from ..ndarray.box import NDArray
from ..nn.layer import Layer
from ..runtime.capture.tracing import FunctionTrace
from ..runtime.control import effects
from ..runtime.control.writes import is_unchanged
from ..runtime.evaluation import usable
from ..runtime.merging import widening
from ..runtime.objects.aliases import Staleness
from ..runtime.objects.journal import Attribute, Contents, Elements, Entry, Location, Transaction, Variable, plain_copy
from ..runtime.objects.kinds import same_constant
from ..runtime.objects.policy import History, Policy
from ..runtime.objects.values import MISSING
from ..tensor.box import Tensor
from ..tensor.front import TensorFront
from .examples import Examples


class Carried(NamedTuple):
    param: Var
    value: Var
    in_place: bool


class Rebinding(NamedTuple):
    location: Location
    old: Box
    new: Box


@dataclass
class SharedState:
    """What the traces of a layer's two modes must agree on, so that each sees what the other leaves behind."""

    numbers: set[str] = field(default_factory=set)  # The paths of the outside numbers that change.
    sizes: dict[int, tuple[int, ...]] = field(default_factory=dict)  # By a tensor's identity, with -1 for what changes.
    paths: dict[int, tuple[object, str]] = field(default_factory=dict)  # State is named after these.


class _ExportedTensors(TensorFront):
    def _with_flag_set(self, box: Tensor, stop: bool, data: Value) -> Value:
        """There is no guard to set it, so the program must."""
        return data if stop else ops.watch(data)


class StateTrace(FunctionTrace, effects.DetachedTrace):
    """Notes how the function reads and writes each outside location, which decides whether that can be state."""

    def __init__(
        self, policy: Policy, history: History, examples: Examples, standalone: bool, shared: SharedState
    ) -> None:
        super().__init__(policy, history, [_ExportedTensors])
        self.guards.shapes = shared.sizes | self.guards.shapes
        self.examples, self.standalone, self.shared = examples, standalone, shared
        layers = named_modules(examples.owner) if examples.owner is not None else ()
        self.layer_names = {id(layer): name for name, layer in layers}
        self.new_buffers: dict[Tensor, str] = {}
        self.read_locations: set[Location] = set()  # Those whose value from before the call was looked at.
        self.read_back: set[Location] = set()  # Those that were overwritten, and then used.
        self.untracked: set[Location] = set()  # Those whose old value is neither read nor part of the model's state.
        self.aliased: set[Location] = set()  # Those that come to share their tensor.
        self.rebound: list[Rebinding] = []
        self.written_at: dict[Location, Span | None] = {}
        self._overwritten: set[Location] = set()  # On every path.
        self._is_writing = False

    def observe(self, location: Location, shallow: bool = False) -> None:
        super().observe(location, shallow)
        if self._is_writing or location not in self.guarded:
            return
        if location not in self._overwritten:
            self.read_locations.add(location)
        elif not shallow:
            self.read_back.add(location)

    def touch(self, location: Location) -> None:
        """What an outside location held is always an input, so that the write can be an update of it."""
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
        """The guard's path to what an outside location holds."""
        if isinstance(location, Entry):
            return str(location.key)
        path = self.guards.pin(location.owner).path
        return path if isinstance(location, Contents) else f"{path}.{location.key}"

    def attribute_names(self, among: Iterable[Location]) -> frozenset[str]:
        """The names of those locations that are attributes of a layer."""
        return frozenset(
            f"{self.layer_names.get(id(each.owner), type(each.owner).__name__)}.{each.key}".lstrip(".")
            for each in among
            if is_module(each.owner)
        )

    def new_buffer(self, name: str, value: Var) -> Var:
        """The parameter for an attribute that has no tensor until a call gives it `value`. It starts as zeros."""
        sizes = tuple(size if isinstance(size, int) else -1 for size in value.shape)
        tensor = Tensor._of(EagerValue(np.zeros([max(size, 0) for size in sizes], value.dtype)))
        self.new_buffers[tensor], self.guards.shapes[id(tensor)] = name, sizes
        return self.param_of(tensor)

    def param_of(self, tensor: Box | np.ndarray) -> Var:
        if isinstance(box := self.guards.stand_ins.get(id(tensor), tensor), NDArray):
            return box._value  # type: ignore[return-value]
        slot = self.guards.pin(tensor)
        return self.root.params[self.guards.inputs.index(f"{slot.name}_")]


def carried_values(trace: StateTrace, transaction: Transaction) -> list[Carried]:
    """Each write to an outside object is either kept, or refused."""
    found: dict[Var, Carried] = {}
    for target, gained in trace.appended.values():
        if gained:
            raise _lost(f"The list `{_path(trace, Contents(target))}` grows", trace.written_at.get(Contents(gained)))
    written = [(location, old) for location, old in transaction.before.items() if trace.is_outside(location.owner)]
    for location, old in written:
        if isinstance(location, Staleness):
            usable(location.owner)
        elif isinstance(location, Elements) and location.get() is not old:
            param = trace.param_of(location.owner)
            found[param] = Carried(param, trace.as_var(trace.read_box(location.owner)), True)
    for location, old in written:
        if isinstance(location, (Staleness, Elements)) or is_unchanged(trace, location, old):
            continue
        if not _is_temporary(trace, location):
            found.update({each.param: each for each in _assigned(trace, location, old)})
        elif not trace.standalone and location.key not in location.owner._derived:
            try:  # A loaded layer has attributes, so it keeps what it can.
                found.update({each.param: each for each in _assigned(trace, location, old)})
            except ConversionError:
                trace.untracked.add(location)
    _check_aliases(trace, transaction)
    return list(found.values())


def _check_aliases(trace: StateTrace, transaction: Transaction) -> None:
    """A model takes its tensors to be separate, and to be held in the same locations at every call."""
    written = {id(location.owner) for location in transaction.before if isinstance(location, Elements)}
    replaced = {id(each.old) for each in trace.rebound}
    for location, old, new in trace.rebound:
        storage = new._storage()
        sharers = [each.old for each in trace.rebound if each.new._storage() is storage]
        if trace.is_outside(storage) and id(storage) not in replaced and id(storage) not in trace.examples.open_sizes:
            sharers.append(storage)
        if len(sharers) > 1:
            trace.aliased.add(location)
        if len(sharers) > 1 and location in trace.read_locations and not written.isdisjoint(map(id, sharers)):
            raise ConversionError(
                f"{location.label} comes to share a tensor that is written in place, "
                "which an exported model cannot keep.",
                fix="Store a `clone()`.",
                at=trace.written_at.get(location),
            )
        # Another attribute keeps the old tensor, where the model has only the new one.
        for _, layer in named_modules(trace.examples.owner) if trace.examples.owner is not None else ():
            real = trace.guards.real.get(id(old), old)
            others = {Attribute(layer, name) for name, held in vars(layer).items() if held is real}
            trace.untracked |= others - transaction.before.keys()


def _is_temporary(trace: StateTrace, location: Location) -> bool:
    """Whether it is a layer's attribute, outside its `state_dict`, that each call sets and then uses."""
    is_scratch = location in trace.read_back and location not in trace.read_locations
    return is_scratch and isinstance(location.owner, Layer) and not location.owner._persistable.get(location.key)


def _assigned(trace: StateTrace, location: Location, old: Any) -> Iterator[Carried]:
    new, at = widening.for_export(usable(location.get())), trace.written_at.get(location)
    if same_constant(old, new):
        return
    if argument := trace.examples.containers.get(id(trace.guards.real.get(id(location.owner), location.owner))):
        raise ConversionError(
            f"The {type(location.owner).__name__} `{argument}` is an argument, and an exported model cannot change it.",
            why="The model is given the tensors in its arguments, not the objects that hold them.",
            fix="Return the new value, or write into the tensor with `[...] =`.",
            at=at,
        )
    if isinstance(location, Contents) or location in trace.read_locations:
        yield from _rebound(trace, location, trace.path_of(location), old, new)
    elif (layer_name := trace.layer_names.get(id(location.owner))) is None:  # No caller could look at it.
        raise _lost(f"`{_path(trace, location)}` is assigned to", at)
    elif not _is_placeholder(location, old, new):
        yield from _rebound(trace, location, trace.path_of(location), old, new)
    elif (dtype := number_dtype(new)) is not None or type(new) is Tensor:
        value = trace.as_var(new._read() if dtype is None else number_value(new, dtype))
        trace.untracked.add(location)
        yield Carried(trace.new_buffer(f"{layer_name}.{location.key}".lstrip("."), value), value, False)
    else:
        path = _path(trace, location)
        raise _lost(f"`{path}` is set to something that is not a tensor or a number on every path", at)


def _is_placeholder(location: Location, old: Any, new: Any) -> bool:
    """Whether what the attribute held, such as `None` or `0`, is of another kind than what the call stores there."""
    if type(old) is Tensor and type(new) is Tensor:
        return not location.owner._persistable.get(location.key) and (old.dtype, old.ndim) != (new.dtype, new.ndim)
    if number_dtype(old) is not None:
        return type(old) is bool or not _is_same_kind_of_number(old, new)
    return old is None or old is MISSING


def _is_same_kind_of_number(old: Any, new: Any) -> bool:
    return (dtype := number_dtype(new)) is not None and dtype == number_dtype(old)


def _path(trace: StateTrace, location: Location) -> str:
    """As the user would write it, without the steps by which the guard reaches a closure or a method's object."""
    if isinstance(location, Variable):
        return str(location.key)
    path = trace.path_of(location)
    if trace.examples.owner is None:
        path = re.sub(r"^.*\.\d+\.(?=\w)", "", path)
    return re.sub(r"^function(\.__self__)?(?=\.)", "self", path)


def _lost(write: str, at: Span | None) -> ConversionError:
    return ConversionError(
        f"{write}, which an exported model cannot keep.",
        why="It runs without your Python objects, and keeps only tensors and numbers.",
        fix="Return the value instead, or put the line behind a Python flag that is off while you export.",
        at=at,
    )


def _rebound(trace: StateTrace, location: Location, path: str, old: Any, new: Any) -> Iterator[Carried]:
    history, new = trace.history, widening.for_export(usable(new))
    if same_constant(old, new):
        return
    if isinstance(old, Box) and isinstance(new, Box) and _holders(trace, old) == 1:
        param, value = trace.param_of(old), trace.as_var(new._read())
        if types.compatible(param.type, value.type, lambda _a, _b: True):
            if not types.covers(param.type, value.type):
                pairs = zip(param.shape, value.shape, strict=True)
                trace.shared.sizes[id(trace.guards.real.get(id(old), old))] = tuple(
                    a if isinstance(a, int) and a == b else -1 for a, b in pairs
                )
                raise Retrace
            trace.rebound.append(Rebinding(location, old, new))
            yield Carried(param, value, False)
            return
    elif isinstance(old, Number) and _is_same_kind_of_number(old, new):
        yield Carried(trace.as_var(old.value), trace.as_var(number_value(new, old.value.dtype)), False)
        return
    elif type(old) in (int, float) and path not in history.varying_numbers:
        history.varying_numbers.add(path)
        raise Retrace
    elif type(old) is type(new) and isinstance(old, (tuple, list, dict)) and _keys(old) == _keys(new):
        for key in _keys(old):
            yield from _rebound(trace, location, f"{path}[{key!r}]", old[key], new[key])
        return
    change = f"is {'read and then ' * (location in trace.read_locations)}replaced by another kind of value"
    if isinstance(location, Contents):
        change = f"from outside, `{_path(trace, location)}`, gains or loses an item, or gets one of another kind"
    raise ConversionError(
        f"{location.label} {change}, which an exported model cannot keep.",
        why="From one call to the next, it keeps only tensors of one dtype and rank, and numbers of one type.",
        fix="Make it a tensor from the start, held in one place; or pass it in, and return the new value.",
        at=trace.written_at.get(location),
    )


def _keys(container: Any) -> list[Any]:
    return list(container if isinstance(container, dict) else range(len(container)))


def _holders(trace: StateTrace, tensor: Box) -> int:
    """How many of the locations that the trace read held this tensor. Only one of them would see a new one."""
    before = trace.journal.transactions[0].before
    held = [before[location] if location in before else location.get() for location in trace.guarded]
    for slot in trace.guards.slots.values():
        is_read = id(slot.value) not in trace.guards.unopened and slot.path != "globals"
        is_read &= id(slot.value) not in trace.guards.stand_ins  # Its stand-in has a slot too.
        if is_read and isinstance(slot.value, (tuple, list, dict)):
            contents = before.get(Contents(slot.value)) or plain_copy(slot.value)
            held += contents.values() if isinstance(contents, dict) else contents
    return sum(each is tensor for each in held)
