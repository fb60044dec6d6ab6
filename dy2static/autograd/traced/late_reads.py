"""What a backward that the user wrote reads besides its arguments.

Eager mode reads that when backward runs, but a program is built from what was there at forward time. So the two are
compared. If they differ, a `PyLayer` has its backward called in Python instead, and anything else is an error.
"""

from __future__ import annotations

import dis
import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field, replace
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from dy2static import transformers
from dy2static.backward.data_flow import DataFlow
from dy2static.executor.places import to_host
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError, Span, is_library_module
from dy2static.ir.prim.custom import custom_gradient
from dy2static.ir.program import Block, Var
from dy2static.ir.types import Array

from ...core.box import Box, eager_value
from ...core.eager.sharing import Borrowed
from ...core.front import Outputs
from ...core.structures import members
from ...runtime.objects.journal import (
    CONTAINERS,
    Attribute,
    Contents,
    Entry,
    Location,
    Transaction,
    Variable,
    plain_copy,
)
from ...runtime.objects.kinds import is_constant, is_python_class, same_constant
from ...runtime.objects.opacity import hidden_base
from ...runtime.objects.purity import is_pure
from ...runtime.objects.reach import names_in
from ...runtime.trace import Trace
from ...tensor.box import Tensor
from ..custom_rules import CustomRules

_LIBRARIES = ("dy2static", "numpy", "scipy", "math", "builtins")
_METHODS = (FunctionType, staticmethod, classmethod, property)
_AT_BACKWARD = "Eager mode would use the new value, but the compiled backward has the old one."


def _parts(value: Any) -> list[Any]:
    """The value, and all that it holds whose reads the trace does not log as locations."""
    found, seen = [value], set()
    for part in found:
        if not is_constant(part) and id(part) not in seen:
            seen.add(id(part))
            found += _inside(part)
    return found


def _inside(value: Any) -> list[Any]:
    if isinstance(value, (tuple, *CONTAINERS)):
        contents = plain_copy(value)
        return [len(contents), *members(contents)]
    if isinstance(value, FunctionType):
        cells = value.__closure__ if transformers.is_converted(value.__code__) else None
        return [value.__defaults__, value.__kwdefaults__, *(Variable(cell).get() for cell in cells or ())]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, (staticmethod, classmethod, MethodType)):
        return [value.__func__, getattr(value, "__self__", None)]
    return [value.__self__] if isinstance(value, BuiltinFunctionType) else []


class _Snapshot:
    """A record of a value that no later write changes."""

    def __init__(self, value: Any, trace: Trace | None = None) -> None:
        self.parts = _parts(value)
        for part in list(self.parts):
            if isinstance(part, np.ndarray):
                self.parts.append(part.tobytes())
            elif isinstance(part, Box) and trace is None:
                self.parts.append(held := eager_value(part))
                self.parts += [to_host(held.elements).tobytes()] if type(held) is Borrowed else []
            elif isinstance(part, Box) and trace is not None:
                root = part._storage()
                self.parts += [trace.guards.box_values.get(id(root), root._value), id(root) in trace.aliases.stale]

    def matches(self, earlier: _Snapshot) -> bool:
        return len(self.parts) == len(earlier.parts) and all(map(same_constant, self.parts, earlier.parts))

    def mutable(self) -> list[Box | Array | Sized]:
        """The objects in it that can be written in place."""
        found = (part for part in self.parts if isinstance(part, (Box, np.ndarray, *CONTAINERS)))
        return [part._storage() if isinstance(part, Box) else part for part in found]


def _is_code(location: Location) -> bool:
    """Every backward reads libraries and methods, which are assumed not to change between forward and backward."""
    value = location.get()
    if isinstance(location, Entry) and _is_library(location.owner.get("__name__")):
        return callable(value) or isinstance(value, ModuleType)
    if isinstance(location.owner, type) and _is_library(location.owner.__module__):
        return True
    if isinstance(value, (ModuleType, type)):
        return _is_library(value.__module__ if isinstance(value, type) else value.__name__)
    is_method = isinstance(location.owner, type) and isinstance(value, _METHODS)
    return is_method and all(is_constant(part) or callable(part) for part in _parts(value)[1:])


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


@dataclass
class TracedBackward:
    """A PyLayer's backward, a VJP or a hook. `in_python` is a block that can replace it, and calls the real method."""

    name: str
    at: Span | None
    states: dict[Location, _Snapshot]
    in_python: Block | None = None

    @classmethod
    def of(cls, trace: Trace, name: str, locations: Iterable[Location]) -> TracedBackward:
        return cls(name, trace.here(), {each: _Snapshot(each.get(), trace) for each in locations if not _is_code(each)})

    def outside(self, trace: Trace) -> Iterator[tuple[Any, Location | None]]:
        """What the caller can change: a location in an outside object, or the contents of one."""
        for location, state in self.states.items():
            if trace.is_outside(location.owner):
                yield location.owner, location
            else:
                yield from ((part, None) for part in state.mutable() if trace.is_outside(part))

    def change(self, trace: Trace) -> ConversionError | None:
        """The refusal, if the function itself has since changed what this read."""
        for location, state in self.states.items():
            if not _Snapshot(location.get(), trace).matches(state):
                return ConversionError(
                    f"`{self.name}` reads {location.label}, which the converted function changes before backward.",
                    _AT_BACKWARD,
                    "Give it a copy that nothing changes, such as an operand or what `save_for_backward` keeps.",
                    self.at,
                )
        return None


@dataclass
class ReadLog:
    """The backwards that the user wrote, which one trace has met."""

    backwards: dict[Block, TracedBackward] = field(default_factory=dict)  # By the region of a `custom_gradient`.
    custom_ops: dict[CustomRules, Span | None] = field(default_factory=dict)
    takes_gradients: bool = False
    hooks: set[Block] = field(default_factory=set)  # The backwards that are hooks, and have yet to be installed.
    hooked: dict[Var, Var] = field(default_factory=dict)  # For a tensor with hooks, where its gradient ends up.
    foreign: list[Callable[..., Any]] = field(default_factory=list)  # The functions that those call in Python.
    open_vjps: list[CustomRules] = field(default_factory=list)  # Those being traced, each inside the one before.

    def note_custom_op(self, op: CustomRules, at: Span | None) -> None:
        if op not in self.custom_ops:
            _reachable_locations(op, at)  # Which may refuse it, before its rule has run.
            self.custom_ops[op] = at


def _applied(trace: Trace, log: ReadLog) -> Iterator[tuple[TracedBackward, list[Var]]]:
    """The backwards in the program, with their ops' results. The log also has some from discarded passes of loops."""
    for block in trace.open_blocks() if log.backwards else ():
        for operation in block.walk_executed():
            if operation.op.deferred:
                for each in Block((), [operation]).walk():
                    if each.op is custom_gradient and each.blocks[0] in log.backwards:
                        yield log.backwards[each.blocks[0]], operation.results


def change_before(trace: Trace, log: ReadLog, targets: Iterable[Var]) -> ConversionError | None:
    """The refusal, if a gradient of `targets` that is taken now would use a backward that is out of date."""
    changed = [(error, results) for backward, results in _applied(trace, log) if (error := backward.change(trace))]
    if not changed:
        return None
    flow, wanted = DataFlow(trace.open_blocks(), lambda var: var.requires_grad), set(targets)
    return next((error for error, results in changed if not wanted.isdisjoint(flow.derived_from(results))), None)


def _reachable_locations(op: CustomRules, at: Span | None) -> list[Location]:
    """All that its functions, which are not converted, can read by the names in their code."""
    names: set[str] = set()
    while True:
        count, locations = len(names), dict[Location, None]()
        pending, seen = [op], {}
        while pending:
            if not is_constant(value := pending.pop()) and id(value) not in seen:
                seen[id(value)] = value
                found = _locations_in(value, names)
                locations.update(dict.fromkeys(found))
                pending += [*_held_by(value), *(part for location in found for part in _parts(_held_in(location)))]
        if len(names) == count:
            if (name := next(filter(None, (_unguardable(each, names) for each in seen.values())), None)) is not None:
                problem = f"The custom op `{op.op.name}` uses `{name}`, which may give something else each time."
                raise ConversionError(problem, fix="Read it outside the op, and pass it in as a tensor.", at=at)
            return [location for location in locations if not _is_code(location)]


def _unguardable(value: Any, names: set[str]) -> str | None:
    """The name of what has state that no location shows, as a C object, a clock or a random generator has."""
    if value is np or value is np.random:
        return "numpy.random" if value is np.random or "random" in names else None
    if isinstance(value, BuiltinFunctionType):
        return None if is_pure(value) else value.__name__
    return type(value).__name__ if hidden_base(value) is not None and not (callable(value) and is_pure(value)) else None


def _locations_in(value: Any, names: set[str]) -> list[Location]:
    if isinstance(value, FunctionType):
        if _is_library(value.__globals__.get("__name__")):
            return []
        names.update(names_in(value.__code__))
        own = _globals_in(value.__code__)
        cells = map(Variable, value.__closure__ or (), value.__code__.co_freevars)
        return [*cells, *(Entry(value.__globals__, name) for name in own if name in value.__globals__)]
    if isinstance(value, ModuleType):
        return [] if _is_library(value.__name__) else [Entry(vars(value), name) for name in names & vars(value).keys()]
    if isinstance(value, CONTAINERS):
        return [Contents(value)]
    if isinstance(value, (Box, CustomRules)) or not (hasattr(value, "__dict__") or is_python_class(type(value))):
        return []
    attributes = getattr(value, "__dict__", ())
    return [Attribute(value, name) for name in names if hasattr(type(value), name) or name in attributes]


def _globals_in(code: CodeType) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return own.union(*(_globals_in(each) for each in code.co_consts if isinstance(each, CodeType)))


def _held_by(value: Any) -> Sequence[Any]:
    if isinstance(value, CustomRules):
        return _parts(value.functions)[1:]
    if isinstance(value, property):
        return [value.fget]
    classes = value.__mro__[1:] if isinstance(value, type) else type(value).__mro__
    return [each for each in classes if is_python_class(each) and not is_library_module(each.__module__)]


class _Constants(NamedTuple):
    """What a custom op has read from outside. Its program holds those values as constants."""

    name: str
    at: Span | None
    states: dict[Location, _Snapshot]

    def changed(self) -> Location | None:
        return next((each for each, state in self.states.items() if not _Snapshot(_held_in(each)).matches(state)), None)


def _held_in(location: Location) -> Any:
    return location.owner if isinstance(location, Contents) else location.get()


class _Watched(NamedTuple):
    backward: TracedBackward
    owner: int  # The index of the outside object, among those that the guard finds.
    location: type[Location] | None
    key: Hashable

    def state(self, objects: Sequence[Any]) -> _Snapshot:
        owner = objects[self.owner]
        return _Snapshot(owner if self.location is None else self.location(owner, self.key).get())


class Record(NamedTuple):
    """What the backwards would have read at the end of one call."""

    reads: LateReads
    objects: Sequence[Any]  # Those that the call's guard found.
    states: list[_Snapshot]
    # The call's own results, with their values. These refer to its node, so a strong reference would make a cycle.
    results: list[tuple[TracedBackward, weakref.ref[Tensor], weakref.ref[Value]]]

    def without_python(self) -> Record:
        """For a program that has been made from this one's gradient, and so holds the traced backwards."""
        return self._replace(reads=replace(self.reads, in_python={}))

    def needs_python(self, create_graph: bool) -> bool:
        """For the start of the call's backward: whether a PyLayer would now read something else."""
        reads = self.reads
        if (error := reads.refusal) is not None:
            raise error._restated(error.at)
        for op in reads.constants:
            if (location := op.changed()) is not None:
                problem = f"The custom op `{op.name}` reads {location.label}, which has changed since forward."
                raise ConversionError(problem, _AT_BACKWARD, "Pass it to the op, or use a PyLayer.", op.at)
        pairs = zip(reads.watched, self.states, strict=True)
        changed = [each.backward for each, state in pairs if not each.state(self.objects).matches(state)]
        refused = [each for each in changed if create_graph or not (each.in_python and reads.in_python)]
        for backward, tensor, value in self.results:
            if (now := tensor()) is not None and now._read() is not value():
                refused.append(backward)
        for backward in refused:
            problem = f"`{backward.name}` reads something that has changed since forward."
            raise ConversionError(problem, _AT_BACKWARD, "Change it after backward.", backward.at)
        return bool(changed)


@dataclass
class LateReads:
    """What the backwards of one program read."""

    watched: list[_Watched] = field(default_factory=list)
    in_python: dict[Block, Block] = field(default_factory=dict)  # For each traced backward that has one.
    returned: dict[int, TracedBackward] = field(default_factory=dict)  # By the memo's keys for tensors that they read.
    constants: list[_Constants] = field(default_factory=list)
    refusal: ConversionError | None = None  # For any backward.
    hooked: set[Var] = field(default_factory=set)  # The tensors that have hooks inside the program.

    def __bool__(self) -> bool:
        return bool(self.watched or self.returned or self.constants or self.refusal or self.hooked)

    def record(self, objects: Sequence[Any], memo: dict[int, Any]) -> Record:
        """For the end of a call."""
        made = [(backward, memo[key]) for key, backward in self.returned.items() if key in memo]
        results = [(backward, weakref.ref(tensor), weakref.ref(tensor._read())) for backward, tensor in made]
        return Record(self, objects, [each.state(objects) for each in self.watched], results)


def conclude(trace: Trace, log: ReadLog, writes: Transaction, builder: Outputs) -> LateReads:
    """For the end of a trace, while its writes are in force."""
    reads = LateReads(refusal=change_before(trace, log, builder.outputs), hooked=set(log.hooked))
    if reads.refusal and not log.takes_gradients:  # If it does, eager mode has most likely released the graph.
        raise reads.refusal
    for op, at in log.custom_ops.items():
        for location in _reachable_locations(op, at):
            if location in writes.before:
                problem = f"The custom op `{op.op.name}` reads {location.label}, which the converted function writes."
                raise ConversionError(problem, fix="Pass it to the op.", at=at)
    seen = set()
    for backward, _ in _applied(trace, log):
        for location in backward.states:
            if not trace.is_outside(location.owner) and builder.has_made(location.owner):
                problem = f"`{backward.name}` reads {location.label}, whose owner is made inside and returned."
                raise ConversionError(problem, fix="Make that object before the call.", at=backward.at)
        tensors = (part for state in backward.states.values() for part in state.mutable() if isinstance(part, Box))
        reads.returned |= {id(each): backward for each in tensors if builder.has_made(each)}
        for owner, watched in backward.outside(trace):
            kind, key = (None, None) if watched is None else (type(watched), watched.key)
            if (unique := (id(owner), kind, key, backward.in_python is None)) not in seen:
                seen.add(unique)
                reads.watched.append(_Watched(backward, trace.expose(owner), kind, key))
    reads.in_python = {block: each.in_python for block, each in log.backwards.items() if each.in_python}
    return reads


def guard_custom_ops(trace: Trace, log: ReadLog, reads: LateReads) -> None:
    """For when the trace has been undone, and the user's own numbers are restored."""
    for op, at in log.custom_ops.items():
        if states := {location: _Snapshot(_held_in(location)) for location in _reachable_locations(op, at)}:
            reads.constants.append(constants := _Constants(op.op.name, at, states))
            with trace.guards.failing_because(f"uses the custom op `{op.op.name}`, which reads something that changed"):
                trace.guards.require(f"{trace.guards.constant(constants.changed)}() is None")
