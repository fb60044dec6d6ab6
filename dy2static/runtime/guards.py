"""Everything that a trace reads from outside, as one flat function that checks it is still so.

Each outside object has a *slot*: a variable of that function, reached from the arguments or from a
constant by the same reads that the trace made. The fronts' values, and numbers that keep
changing, become inputs of the program.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import io
import itertools
import keyword
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, cast

import numpy as np

from dy2static.ir import dims
from dy2static.ir.errors import is_library_module
from dy2static.ir.program import Block, Var
from dy2static.ir.types import TensorType, dtype_kind

from ..core.box import Box
from ..core.eager.values import EagerValue
from ..core.front import Front
from ..core.number import DTYPE_OF, Number
from ..core.speculation import PROMOTE_NUMBERS, PROMOTE_SIZES, Retrace, Speculation
from ..core.stand_ins import Opaque
from ..core.structures import is_plain_tuple, new_tuple
from .objects.journal import CONTAINERS, Contents, Location, plain_copy
from .objects.kinds import DICT_VIEWS, FROZEN_DICTS, SINGLETONS, is_constant, is_python_class, same_constant
from .objects.opacity import is_array_like, is_opaque, is_shared
from .objects.overlay import Overlay, is_alone, seen_by_threads
from .objects.policy import History, Policy
from .objects.reads import Reads, Subject
from .objects.values import MISSING, SharedContainer

_FAIL = "return failed and failed()"  # See reads.py.
_COPIED = (list, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict, collections.Counter)
# What a trace may find out about a container or a location, for the next to know.
KEPT_REAL, SHARED_WITH_HOST, READ_AGAIN = "no stand-in fits", "a host call changes it", "it may change meanwhile"
_FEW = 6  # Objects that are quicker to compare in pairs than to put in a set.
_LONG = 16  # A container of more constants than this is compared whole.


class Slot(NamedTuple):
    name: str
    path: str
    value: Any


class Guards:
    def __init__(self, root: Block, policy: Policy, history: History, fronts: Mapping[str, Front[Any]]) -> None:
        self.root, self.policy, self.history, self.fronts = root, policy, history, fronts
        self.shapes = dict(policy.shapes)
        self.relied_on: set[Speculation] = set()
        self.lines: list[str] = []
        self.constants: dict[str, object] = {"MISSING": MISSING, "same": same_constant}
        self.slots: dict[int, Slot] = {}
        self.inputs: list[str] = []  # An expression for each parameter of the program.
        self.operands: dict[int, tuple[str, type]] = {}  # The variable and class of those that a direct call can take.
        self.written_operands: set[str] = set()
        self.direct_lines: set[int] = set()  # The checks that such a call makes itself.
        self.box_values: dict[int, Var] = {}
        self.unopened: set[int] = set()  # Lists that so far have only been appended to.
        self.overlay: Overlay | None = None  # Unless the user's code runs as it is, building a program by hand.
        self.stand_ins: dict[int, Any] = {}  # By the identity of the real array, container or tuple.
        self.real: dict[int, Any] = {}  # The reverse.
        self.views: dict[str, Any] = {}  # What the trace uses for an expression that shows an opaque object's memory.
        self.take_list: Callable[[Slot], bool] = lambda slot: False  # Makes a list an input, if it should be one.
        self._constant_names: dict[int, str] = {}
        self._reads = Reads()
        self._subject: Subject | None = None  # What was last watched, pinned or opened: the next check is about that.
        self._mutable: list[str] = []
        self._symbols: dict[tuple[int, ...], tuple[dims.Symbol, str]] = {}

    def let_go(self) -> None:
        """Of the call's objects. A trace is one large cycle, which may not be collected for a long time."""
        for holder in (self.slots, self.stand_ins, self.real, self.views):
            holder.clear()
        for front in self.fronts.values():
            front.let_go()
        self._subject = None

    def speculates(self, speculation: Speculation) -> bool:
        """Whether the policy allows it. If so, the trace relies on it from here on."""
        if is_allowed := self.policy.allows(speculation):
            self.relied_on.add(speculation)
        return is_allowed

    def constant(self, value: Any) -> str:
        name = self._constant_names.setdefault(id(value), f"c{len(self.constants)}")
        self.constants[name] = value
        return name

    def require(self, condition: str) -> None:
        self._reads.note(len(self.lines), self._subject, self._subject and self.slots.get(id(self._subject[2])))
        self.lines.append(f"if not ({condition}): {_FAIL}")

    @contextlib.contextmanager
    def failing_because(self, reason: str) -> Iterator[None]:
        """For checks that are about no one value. The reason follows the function's name."""
        first = len(self.lines)
        try:
            yield
        finally:
            self._reads.reasons.update(dict.fromkeys(range(first, len(self.lines)), reason))

    @contextlib.contextmanager
    def checked_directly(self, is_possible: bool = True) -> Iterator[None]:
        """For checks of no more than a direct call makes of its operands: see executor/cpu/direct.py."""
        first = len(self.lines)
        yield
        self.direct_lines.update(range(first, len(self.lines)) if is_possible else ())

    def number_input(self, number: object, expression: str, make: str, type_: TensorType, path: str = "") -> Var:
        """A parameter for a number. `make` is an expression for its `EagerValue`, with `{}` for the number."""
        name, kind = f"n{len(self.inputs)}", type(number)
        self.lines.append(f"{name} = {expression}")
        with self.checked_directly(is_direct := getattr(number, "dtype", type_.dtype) == type_.dtype):
            self.require(f"type({name}) is {self.constant(kind)}" + f" and abs({name}) < 2**62" * (kind is int))
        if is_direct:
            self.operands[len(self.inputs)] = name, kind
        return self.add_input(make.format(name), type_, self.wants_gradient(name, number), path)

    def wants_gradient(self, name: str, value: Any) -> bool:
        """Whether the next input does. It is for this number or array, which the guard's variable `name` holds."""
        return self.policy.tracks_inputs and id(value) in self.shapes and dtype_kind(value.dtype) in "fc"

    def take_as_constant(self, name: str, value: object) -> None:
        """The program will hold its elements."""

    def is_fixed(self, value: object) -> bool:
        return is_constant(value)

    def attribute(self, slot: Slot, name: str) -> str:
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return f"{slot.name}.{name}"
        return f"getattr({slot.name}, {self.constant(name)})"

    def pin(self, value: Any, path: str = "") -> Slot:
        """A slot for an object that the trace reached by no read that it saw."""
        if id(value) not in self.slots:
            self.watch(value, self.constant(value), path or f"<{id(value)}>")
        slot = self._subject = self.slots.get(id(value)) or self._new_slot(value, self.constant(value), path)
        return slot

    def pin_namespace(self, names: dict[str, Any]) -> None:
        """A module's globals are guarded name by name, as they are read."""
        if id(names) not in self.slots:
            self._new_slot(names, self.constant(names), "globals")

    def _new_slot(self, value: Any, expression: str, path: str) -> Slot:
        if (known := self.history.paths) is not None:
            path = known.setdefault(id(value), (value, path))[1]
        slot = self.slots[id(value)] = Slot(f"v{len(self.slots)}", path, value)
        self.lines.append(f"{slot.name} = {expression}")
        return slot

    def watch(self, value: Any, expression: str, path: str, *, promotable: bool = False, shallow: bool = False) -> Any:
        """Guard that `expression` gives something like `value`. Returns what the trace should use for it."""
        self._subject = expression, path, value
        if isinstance(value, SINGLETONS):
            self.require(f"{expression} is {self.constant(value)}")
            return value
        for front in self.fronts.values():
            if (used := front.watch(value, expression, path, promotable)) is not NotImplemented:
                return used
        if promotable and type(value) in (int, float, complex) and self.promotes(value, path):
            return self._promote(value, expression, path)
        if is_constant(value):
            self._watch_constant(value, expression)
        elif type(value) in _COPIED and (id(value) in self.stand_ins or (promotable and self._is_copied(value))):
            return self._watch_container(value, expression, path, promotable, shallow)
        elif id(value) in self.stand_ins or (promotable and self._needs_stand_in(value)):
            return self._watch_tuple(value, expression, path, promotable)
        elif id(value) in self.slots:
            self.require(f"{expression} is {self.slots[id(value)].name}")
            if not shallow:
                self.open(value)
        elif not isinstance(value, (Number, Opaque)) and not (isinstance(value, Box) and type(value._value) is Var):
            self._watch_object(self._new_slot(value, expression, path), shallow)
        return value

    def slot_for(self, value: Any, expression: str, path: str) -> Slot:
        if id(value) in self.slots:
            self.require(f"{expression} is {self.slots[id(value)].name}")
        elif self._new_slot(value, expression, path) and not isinstance(value, tuple):
            self._mutable.append(self.slots[id(value)].name)
        return self.slots[id(value)]

    def replace(self, slot: Slot, stand_in: Any) -> Any:
        """Have the trace use `stand_in` for the slot's object. It has the same slot."""
        self.stand_ins[id(slot.value)], self.slots[id(stand_in)] = stand_in, slot._replace(value=stand_in)
        self.real[id(stand_in)] = slot.value
        return stand_in

    def add_input(self, expression: str, type_: TensorType, requires_grad: bool = False, name: str = "") -> Var:
        """A parameter of the program. `expression` gives its `EagerValue`."""
        self.inputs.append(expression)
        return self.root.add_param(type_, requires_grad, name)

    def _needs_stand_in(self, value: Any) -> bool:
        """Nothing can be put in a tuple, so one with inputs in it is replaced whole."""
        if not is_plain_tuple(type(value)) or id(value) in self.slots:
            return False
        fronts = self.fronts.values()
        return any(
            self._needs_stand_in(item) or self._is_copied(item) or any(each.is_replaced(item) for each in fronts)
            for item in value
        )

    def _is_copied(self, value: Any) -> bool:
        is_new = id(value) in self.stand_ins or id(value) not in self.slots
        return type(value) in _COPIED and self.overlay is not None and is_new and not self.is_noted(KEPT_REAL, value)

    def is_noted(self, fact: str, subject: object) -> bool:
        return (fact, subject if isinstance(subject, Location) else id(subject)) in self.history.answers

    def note(self, fact: str, subject: object) -> Retrace:
        """Something that the next trace of this capture must know from the start."""
        self.history.answers[fact, subject if isinstance(subject, Location) else id(subject)] = subject
        return Retrace()

    def _watch_container(self, real: Any, expression: str, path: str, is_replaceable: bool, shallow: bool) -> Any:
        """The trace works on a copy."""
        if not is_replaceable:
            raise self.note(KEPT_REAL, real)
        slot = self.slot_for(real, expression, path)
        if id(real) not in self.stand_ins:
            self.require(f"type({slot.name}) is {self.constant(type(real))}")
            is_shared = self.is_noted(SHARED_WITH_HOST, real)
            copy = self.replace(slot, SharedContainer(type(real)) if is_shared else real.copy())
            self.unopened.update([] if is_shared else [id(copy)])
            shallow &= type(real) in (list, dict) and path not in self.history.inspected_lists
        if not shallow:
            self.open(self.stand_ins[id(real)])
        return self.stand_ins[id(real)]

    def _watch_tuple(self, items: tuple[object, ...], expression: str, path: str, promotable: bool) -> Any:
        slot = self.slot_for(items, expression, path)
        if promotable and id(items) in self.stand_ins:
            return self.stand_ins[id(items)]
        self.require(f"type({slot.name}) is {self.constant(type(items))} and len({slot.name}) == {len(items)}")
        used = [
            self.watch(item, f"{slot.name}[{i}]", f"{path}[{i}]", promotable=promotable) for i, item in enumerate(items)
        ]
        return self.replace(slot, new_tuple(type(items), used)) if promotable else items

    def _watch_constant(self, value: Any, expression: str) -> None:
        name = self.constant(value)
        if type(value) in (int, str) or (type(value) is float and value and not math.isnan(value)):
            self.require(f"type(x := {expression}) is {type(value).__name__} and x == {name}")
        else:
            self.require(f"same({expression}, {name})")
        if isinstance(value, frozenset):
            self._pin_keys(value)

    def _pin_keys(self, keys: Iterable[Any]) -> None:
        """An object that is a key gets a slot, so that the guard knows whether another one is that key."""
        for key in keys:
            if isinstance(key, tuple):
                self._pin_keys(key)
            elif not is_constant(key):
                self.watch(key, self.constant(key), f"<{id(key)}>")

    def require_identity(self, value: Any) -> None:
        self.require(f"{self.pin(value).name} is {self.constant(self.real.get(id(value), value))}")

    def promotes(self, value: Any, path: str) -> bool:
        """Whether a number has changed often enough to become an input."""
        seen = self.history.numbers.setdefault(path, set())
        if len(seen) < 3:
            seen.add(value)
        varies = len(seen) >= self.history.patience or not self.history.varying_numbers.isdisjoint(
            (path, path.rpartition("[")[0])
        )
        return varies and (type(value) in (float, complex) or abs(value) < 2**62) and self.speculates(PROMOTE_NUMBERS)

    def _promote(self, value: float, expression: str, path: str) -> Number:
        dtype = DTYPE_OF[type(value)]
        entering = f"{self.constant(EagerValue)}({self.constant(dtype.type)}({{}}))"
        return Number(self.number_input(value, expression, entering, TensorType((), dtype), path))

    def lend(self, location: Location, what: str) -> None:
        """Let the real object hold what the trace has there, until the trace ends."""
        if self.overlay is None or location in self.overlay.lent or id(location.owner) in self.real:
            return
        if not is_alone():
            raise seen_by_threads(what)
        self.overlay.lent[location] = location.load()
        if location in self.overlay.values:
            location.store(self.overlay.values.pop(location))

    def _watch_object(self, slot: Slot, shallow: bool) -> None:
        name, path, value = slot
        kind = type(value)
        is_fixed = isinstance(value, (type, ModuleType, *FROZEN_DICTS)) or (
            kind is FunctionType and _is_library_function(value)
        )
        if is_fixed or not (
            is_python_class(kind)
            or isinstance(value, (*CONTAINERS, *_STRUCTURED))
            or is_array_like(value)
            or is_shared(value)
        ):
            self.require(f"{name} {'==' if kind is BuiltinFunctionType else 'is'} {self.constant(value)}")
            owner = value.__self__ if kind in (BuiltinFunctionType, MethodWrapperType) else None
            if isinstance(owner, (*CONTAINERS, np.ndarray)) or is_opaque(owner):
                self.watch(owner, f"{name}.__self__", f"{path}.__self__")
            elif isinstance(value, DICT_VIEWS):
                (viewed,) = gc.get_referents(value)  # A view has no attribute that leads to its dict.
                self.watch(viewed, self.constant(viewed), f"{path}.mapping")
            elif isinstance(value, FROZEN_DICTS):
                self._pin_keys(cast(Any, value).items())  # What it holds may still change.
            return
        self.require(f"type({name}) is {self.constant(kind)}")
        if kind is FunctionType:
            self.require(f"{name}.__code__ is {self.constant(value.__code__)}")
            self.require(f"{name}.__globals__ is {self.constant(value.__globals__)}")
            for i, cell in enumerate(value.__closure__ or ()):
                if id(cell) in self.slots:
                    self.require(f"{name}.__closure__[{i}] is {self.slots[id(cell)].name}")
                else:
                    self._mutable.append(self._new_slot(cell, f"{name}.__closure__[{i}]", f"{path}.{i}").name)
        for part in _PARTS.get(kind, ()):
            if kind is not FunctionType or getattr(value, part):
                self.watch(getattr(value, part), f"{name}.{part}", f"{path}.{part}")
        if isinstance(value, (tuple, *CONTAINERS)):
            self.unopened.add(id(value))
            if not (shallow and kind is list and path not in self.history.inspected_lists):
                self.open(value)
        if not isinstance(value, (tuple, slice, FunctionType, MethodType)):
            self._mutable.append(name)

    def open(self, container: Any) -> None:
        """Guard the contents of a container that has a slot."""
        if id(container) not in self.unopened:
            return
        self.unopened.remove(id(container))
        name, path, _ = self.slots[id(container)]
        contents = plain_copy(container)
        if isinstance(contents, (set, dict)):
            self._pin_keys(contents)
        for kind, setting in ((collections.deque, "maxlen"), (collections.defaultdict, "default_factory")):
            if isinstance(container, kind):
                self.watch(getattr(container, setting), f"{name}.{setting}", f"{path}.{setting}")
        self._subject = self.slots[id(container)]
        if isinstance(contents, set):
            self.require(f"{self.constant(_same_items)}(list({name}), {self.constant(list(container))})")
            return
        if type(container) is list and id(container) in self.real and self.take_list(self.slots[id(container)]):
            return
        is_dict = isinstance(contents, dict)
        values = list(contents.values() if is_dict else contents)
        if is_dict and contents:
            self.require(
                f"{self.constant(_same_items)}(list({name}), {self.constant(list(contents))})"
                if any(type(key) is not str for key in contents)
                else f"list({name}) == {self.constant(list(contents))}"
            )
        else:
            self.require(f"len({name}) == {len(values)}")
        is_ordered_dict = hasattr(type(container), "move_to_end")
        listed = name if not is_dict else f"{name}.values()" if is_ordered_dict else f"dict.values({name})"
        if len(values) > _LONG and all(map(self.is_fixed, values)):
            self.require(f"{self.constant(_same_items)}(list({listed}), {self.constant(values)})")
            return
        if values:
            self.lines.append(f"{''.join(f'{name}_{i}, ' for i in range(len(values)))}= {listed}")
        keys = list(contents) if is_dict else range(len(values))
        promotable = not isinstance(container, tuple) and (id(container) in self.real or is_alone())
        used = [
            self.watch(
                value, f"{name}_{i}", f"{path}[{key!r}]" if is_constant(key) else f"{path}[#{i}]", promotable=promotable
            )
            for i, (key, value) in enumerate(zip(keys, values, strict=True))
        ]
        if any(new is not old for new, old in zip(used, values, strict=True)):
            self.lend(Contents(container), f"This {type(container).__name__}")
            Contents(container).set(dict(zip(keys, used, strict=True)) if is_dict else used)

    def dimensions(self, slot: Slot, shape: tuple[int, ...], array: str) -> Iterator[dims.Dim]:
        """Sizes that have always changed together share a symbol, and the guard checks that they still do."""
        checks, declared = [f"x.ndim == {len(shape)}"], self.shapes.get(id(slot.value))
        for axis, size in enumerate(shape):
            seen = self.history.sizes.setdefault((slot.path, axis), [])
            if size not in seen and len(seen) < 4:
                seen.append(size)
            if declared is not None and declared[axis] < 0:
                yield dims.fresh()
            elif declared is None and len(seen) > 1 and self.speculates(PROMOTE_SIZES):
                symbol, first = self._symbols.setdefault((size, *seen), (dims.fresh(), f"{array}.shape[{axis}]"))
                checks.append(f"x.shape[{axis}] == {first}")
                yield symbol
            else:
                checks.append(f"x.shape[{axis}] == {size}")
                yield size
        if len(checks) <= len(shape) or any(check.count("shape") > 1 for check in checks):
            self.require(" and ".join(checks))

    def _distinctness(self) -> list[str]:
        """Objects that were different must not now be the same."""
        names = self._mutable
        if len(names) > _FEW:
            return [f"if len({{{', '.join(f'id({name})' for name in names)}}}) != {len(names)}: {_FAIL}"]
        pairs = [f"{a} is {b}" for a, b in itertools.combinations(names, 2)]
        return [f"if {' or '.join(pairs)}: {_FAIL}"] if pairs else []

    def lines_beside_direct_call(self, on_failure: str) -> list[str]:
        lines = (line for number, line in enumerate(self.lines) if number not in self.direct_lines)
        return [line.replace(_FAIL, on_failure) for line in (*lines, *self._distinctness())]

    def compile(self, exposed: list[str]) -> Callable[..., Any]:
        """`guard(function, args, kwargs)`: None, or the program's inputs and the objects of the `exposed` slots."""
        lines = [*self.lines, *self._distinctness(), f"return [{', '.join(self.inputs)}], [{', '.join(exposed)}]"]
        body = "\n".join(f"        {line}" for line in lines)
        handler = f"    except Exception:\n        {_FAIL}\n"
        source = f"def guard(function, args, kwargs, failed=None):\n    try:\n{body}\n{handler}"
        namespace: dict[str, Any] = dict(self.constants)
        exec(compile(source, "<dy2static guard>", "exec"), namespace)
        guard: Callable[..., Any] = namespace.pop("guard")
        paths = {slot.name: slot.path for slot in self.slots.values()}
        self._reads.distinct = {name: paths[name] for name in self._mutable}
        vars(guard)["reads"] = self._reads
        return guard


_PARTS: dict[type, tuple[str, ...]] = {
    FunctionType: ("__defaults__", "__kwdefaults__"),
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
    SimpleNamespace: (),
}
_STRUCTURED = (tuple, np.random.Generator, np.random.RandomState, io.TextIOWrapper, io.BufferedWriter, *_PARTS)


def _is_library_function(function: FunctionType) -> bool:
    """Such a function runs as it is, so nothing would guard its closure."""
    homes = str(function.__globals__.get("__name__")), str(function.__module__)
    return all(is_library_module(home) or home.partition(".")[0] in ("numpy", "scipy", "re") for home in homes)


def _same_items(now: Any, then: Any) -> bool:
    return len(now) == len(then) and (all(map(operator.is_, now, then)) or all(map(_same_item, now, then)))


def _same_item(now: Any, then: Any) -> bool:
    return _same_items(now, then) if type(now) is type(then) is tuple else same_constant(now, then)
