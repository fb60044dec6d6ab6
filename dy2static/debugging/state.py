"""Everything that a call can reach, by name, so that its effects can be compared and then undone.

This follows references and the names in code. It is independent of the tracer, which is what it checks.
"""

from __future__ import annotations

import argparse
import collections
import dis
import enum
import functools
import heapq
import inspect
import io
import itertools
import reprlib
import sys
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dy2static.ir.errors import is_library_module
from dy2static.ir.types import Array, DType

from ..core.eager.values import EagerValue
from ..jit.names import indexed
from ..jit.static_function import StaticFunction
from ..nn.layer import Layer
from ..runtime.objects.journal import CONTAINERS, Attribute, Entry, Location, Variable
from ..runtime.objects.kinds import is_constant, is_python_class
from ..runtime.objects.reads import kind_of
from ..runtime.objects.values import MISSING
from ..tensor.box import Tensor
from .snapshot import Snapshot, is_array

_FOREIGN = {*sys.stdlib_module_names, "numpy", "scipy", "cupy", "cupyx"} - {"__main__"}
_FOREIGN_RECORDS = (SimpleNamespace, argparse.Namespace, collections.UserDict, collections.UserList)
_MACHINERY = tuple(
    f"dy2static.{name}" for name in ("ir.", "executor.", "runtime.", "export.", "jit.program_cache", "jit.fallback")
)
_TENSOR_SLOTS = ("_value", "_grad", "_root", "_root_value", "_parent", "_step")
_MANY = 100  # Items. In a container of more, plain data is recorded whole, and not name by name.
_DEEPEST = 20  # Levels that count towards the order of names.
# Wrappers, and the attributes that hold what they wrap.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    StaticFunction: ("dygraph_function",),
    MethodType: ("__self__", "__func__"),
    BuiltinFunctionType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
    np.random.Generator: ("bit_generator",),
}


class Outline(NamedTuple):
    """What there is to compare of an object whose parts have names of their own."""

    text: str
    detail: list[str] | str | bytes | None = None  # Its attributes' names, its keys, or its hidden state.
    data: Any = None  # A deep copy, if its parts have no names after all.


Constant: TypeAlias = complex | str | bytes | range | frozenset[Hashable] | np.generic | DType | enum.Enum | None
Recorded: TypeAlias = Constant | EagerValue | Array | Outline  # An array is a copy.


class State:
    """A walk from `roots`, which gives a name to each value that it reaches."""

    def __init__(self, roots: Mapping[str, Any], earlier: State | None = None) -> None:
        self.values: dict[str, Any] = {}
        self.tensors: dict[str, Tensor] = {}
        self.aliases: set[str] = set()  # The names of objects that have an earlier one.
        self.streams: list[str] = []  # The names of iterators, files and caches, which cannot be put back.
        self.snapshot: Snapshot = Snapshot(earlier.snapshot if earlier else None)
        self._seen: dict[int, tuple[str, Any]] = {}
        self._identifiers: set[str] = set()  # Those in the code met so far. Only they lead into a module or a class.
        self._namespaces: list[tuple[str, ModuleType | type]] = []
        self._packages: set[str] = set()  # Installed ones that count as the user's: those of the roots and of layers.
        self._queue: list[tuple[int, int, tuple[int, ...], str, Any]] = []
        self._order = itertools.count()
        self._lineage: tuple[int, ...] = ()  # The order in which the value at hand was reached, and its owners.
        self._lineages: dict[str, tuple[int, ...]] = {}
        for name, value in roots.items():
            self._reach(name, value)
        while self._queue:
            while self._queue:
                _, _, self._lineage, name, value = heapq.heappop(self._queue)
                self._visit(name, value)
            self._lineage = (next(self._order),)
            for name, namespace in self._namespaces:
                self._follow_identifiers(name, namespace)
        # In the order in which they would be printed.
        self.values = {name: self.values[name] for name in sorted(self.values, key=self._lineages.__getitem__)}

    def _reach(self, name: str, value: Any) -> None:
        """An object's parts are named after its most public name, and of those the nearest."""
        order = next(self._order)
        heapq.heappush(self._queue, (name.count("._"), order, (*self._lineage[:_DEEPEST], order), name, value))

    def _hold(self, name: str | None, location: Location) -> None:
        if location not in self.snapshot.locations:
            value = self.snapshot.hold(location)
            if name is not None:
                self._reach(name, value)

    def _visit(self, name: str, value: Any) -> None:
        if wrapper := next((kind for kind in _WRAPPERS if issubclass(type(value), kind)), None):
            for part in _WRAPPERS[wrapper]:
                self._visit(name, getattr(value, part))
            return
        if type(value) is weakref.ref:
            return self._visit(name, value())
        known = self._seen.get(id(value))
        if not issubclass(type(value), (FunctionType, ModuleType, type)):
            while name in self.values:  # Two modules or closures may use one name.
                name += "'"
        recorded = self.values.setdefault(name, self.values[known[0]] if known else self._recorded(value))
        self._lineages.setdefault(name, self._lineage)
        if isinstance(value, Tensor):
            self.tensors[name] = value
        if known:
            self.aliases.add(name)
        elif not is_constant(value) or isinstance(value, enum.Enum):
            self._seen[id(value)] = name, value
            if not (isinstance(recorded, Outline) and recorded.data is not None):
                self._open(name, value)

    def _recorded(self, value: Any) -> Recorded:
        if is_constant(value):
            return value
        if isinstance(value, Tensor):
            return value._read()
        if is_array(value):
            return self.snapshot.elements(value)
        if (state := self.snapshot.hidden_state(value)) is not None:
            return Outline(kind_of(value), state)
        if type(value) in (list, tuple, dict) and len(value) > _MANY:
            return _outline(value)._replace(data=self.snapshot.data(value))
        return _outline(value)

    def _open(self, name: str, value: Any) -> None:
        if len(self._lineage) == 1 or isinstance(value, Layer):
            home = value.__module__ if isinstance(value, FunctionType) else type(value).__module__
            self._packages.add(str(home).partition(".")[0])
        if isinstance(value, FunctionType):
            self._open_function(name, value)
        elif isinstance(value, (ModuleType, type)):
            for each in value.__mro__ if isinstance(value, type) else [value]:
                if self._is_own_code(each.__module__ if isinstance(each, type) else vars(each).get("__name__", "")):
                    self._namespaces.append((each.__name__, each))
        elif isinstance(value, Tensor):
            for slot in _TENSOR_SLOTS:
                self._hold(f"{name}.grad" if slot == "_grad" else None, Attribute(value, slot))
            if value._root is not None:  # That is where a write to it goes.
                self._hold(None, Attribute(value._root, "_value"))
        elif isinstance(value, functools._lru_cache_wrapper):
            self._reach(name, value.__wrapped__)
            self.streams += [] if self.snapshot.keeps_empty(value) else [name]
        elif isinstance(value, np.ndarray):
            if value.dtype.kind == "O":
                self._open_container(f"{name}.flat", tuple(value.flat))
        else:
            if isinstance(value, (tuple, *CONTAINERS)):
                self._open_container(name, value)
            if _has_open_attributes(value):
                self._open_object(name, value)
            elif isinstance(value, Iterator) and not isinstance(value, (io.StringIO, io.BytesIO)):
                self.streams.append(name)

    def _is_own_code(self, module: str) -> bool:
        """The globals of an installed library are not followed, though its objects' attributes are."""
        file = str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__"))
        is_installed = "site-packages" in file or "dist-packages" in file
        return _is_users(module) and (not is_installed or module.partition(".")[0] in self._packages)

    def _open_function(self, name: str, function: FunctionType) -> None:
        code, is_own = function.__code__, self._is_own_code(function.__globals__.get("__name__", ""))
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if is_own:
                self._hold(variable, Variable(cell, variable))
            elif callable(held := Variable(cell, variable).get()):  # A decorator's.
                self._reach(name, held)
        if is_own:
            words, global_names, modules = _names_in(code)
            self._identifiers.update(words)
            for word in words if "globals" in words else global_names:
                self._hold(word, Entry(function.__globals__, word))
            for word in filter(sys.modules.__contains__, modules):
                self._reach(word, sys.modules[word])
            self._reach(f"{name}.__defaults__", (function.__defaults__, function.__kwdefaults__))
            self._open_object(name, function)

    def _follow_identifiers(self, name: str, namespace: ModuleType | type) -> None:
        if isinstance(namespace, ModuleType):
            for word in sorted(self._identifiers.intersection(vars(namespace))):
                self._hold(f"{name}.{word}", Entry(vars(namespace), word))
            return
        ours = [base for base in namespace.__mro__ if is_library_module(base.__module__)]
        for word, member in list(vars(namespace).items()):
            is_implicit = word.startswith("__") or any(word in vars(base) for base in ours)
            if word in self._identifiers or (is_implicit and type(member) in (FunctionType, *_WRAPPERS)):
                self._hold(f"{name}.{word}", Attribute(namespace, word))

    def _open_container(self, name: str, container: Iterable[Any]) -> None:
        contents = container if isinstance(container, tuple) else self.snapshot.contents(container)
        for position, key in enumerate(contents):
            if isinstance(contents, (dict, set)) and not is_constant(key) and id(key) not in self._seen:
                self._reach(f"{name}.<{type(key).__name__} at {id(key):#x}>", key)
            if isinstance(contents, dict):
                label = repr(key) if is_constant(key) else self._seen.get(id(key), [f"#{position}"])[0]
                self._reach(f"{name}[{label}]", contents[key])
            elif fields := getattr(type(container), "_fields", None):
                self._reach(f"{name}.{fields[position]}", key)
            elif not isinstance(contents, set):
                self._reach(f"{name}[{position}]", key)

    def _open_object(self, name: str, value: Any) -> None:
        if (own := _own_attributes(value)) is not None and own is not value:
            for key, attribute in self.snapshot.contents(own).items():
                if key != "_full_name":  # A layer's is numbered, and a trace uses up numbers too.
                    self._reach(name + indexed(f".{key}"), attribute)
        for base in filter(is_python_class, type(value).__mro__):
            for key, member in vars(base).items():
                if isinstance(member, MemberDescriptorType):
                    self._hold(f"{name}.{key}", Attribute(value, key))
        self._reach(type(value).__name__, type(value))


def _is_users(module: str) -> bool:
    return not is_library_module(module) and str(module).partition(".")[0] not in _FOREIGN


def _has_open_attributes(value: Any) -> bool:
    home = type(value).__module__
    if is_library_module(home):
        return not home.startswith(_MACHINERY)
    return _is_users(home) or isinstance(value, _FOREIGN_RECORDS)


def _own_attributes(value: Any) -> dict[str, Any] | None:
    own = inspect.getattr_static(value, "__dict__", None) and object.__getattribute__(value, "__dict__")
    return own if isinstance(own, dict) else None


def _names_in(code: CodeType) -> tuple[list[str], list[str], list[str]]:
    """Its identifiers, including strings for `getattr`; the globals that it uses; and the modules that it imports."""
    steps = list(dis.get_instructions(code))
    words = [*code.co_names, *(each for each in code.co_consts if isinstance(each, str) and each.isidentifier())]
    global_names = [step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))]
    imported = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    found = words, global_names, [*imported, *(name.partition(".")[0] for name in imported)]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for names, more in zip(found, _names_in(inner), strict=True):
                names += more
    return found


def _outline(value: Any) -> Outline:
    kind = kind_of(value)
    if isinstance(value, (dict, set)):
        keys = [repr(key) if is_constant(key) else "..." for key in value]
        listed = ", ".join(sorted(keys) if isinstance(value, set) else keys)
        return Outline(f"{kind} of {{{listed if len(listed) < 80 else f'{len(keys)} keys'}}}", listed)
    if isinstance(value, (tuple, *CONTAINERS)):
        return Outline(f"{kind} of length {len(value)}")
    own = _own_attributes(value) if _has_open_attributes(value) else None
    return Outline(kind, None if own is None else sorted(map(str, own)))


def shown(value: Any) -> str:
    if isinstance(value, Outline):
        return value.text
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        return f"{'an array' if is_array(value) else 'a tensor'}, {value.dtype}{list(value.shape)}"
    return "not set" if value is MISSING else reprlib.repr(value)
