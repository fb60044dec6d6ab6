"""Everything that a call can reach, by name, so that its effects can be compared and then undone.

This follows references and the names in code. It asks nothing of the tracer, which is what it checks.
"""

from __future__ import annotations

import argparse
import array
import collections
import functools
import heapq
import inspect
import itertools
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from dy2static.ir.errors import is_library_module

from ..jit.static_function import StaticFunction
from ..runtime.guards import is_constant, is_python_class
from ..runtime.journal import CONTAINERS, Attribute, Contents, Entry, Place, Variable
from ..runtime.values import MISSING
from ..tensor.box import Tensor

_FOREIGN = {*sys.stdlib_module_names, "numpy", "scipy"} - {"__main__"}
_FOREIGN_RECORDS = (SimpleNamespace, argparse.Namespace, collections.UserDict, collections.UserList)
_MACHINERY = tuple(f"dy2static.{name}" for name in ("ir.", "executor.", "runtime.", "export.", "jit.program_cache"))
_TENSOR_SLOTS = ("_value", "_grad", "_root", "_root_value", "_parent", "_step")
# The objects that only stand for others, and where they keep them.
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
    detail: Any = None


class State:
    """`values` has a constant, an `EagerValue`, a copy of an array or an `Outline` for each name."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.values: dict[str, Any] = {}
        self.tensors: dict[str, Tensor] = {}
        self.aliases: set[str] = set()  # The names of objects that have an earlier one.
        self._undo: list[Callable[[], Any]] = []
        self._seen: dict[int, tuple[str, Any]] = {}
        self._places: set[Place] = set()
        self._words: set[str] = set()  # Those in the code met so far. Only they lead into a module or a class.
        self._namespaces: list[tuple[str, Any]] = []
        self._queue: list[tuple[int, int, str, Any]] = []
        self._order = itertools.count()
        for name, value in roots.items():
            self._reach(name, value)
        while self._queue:
            while self._queue:
                self._visit(*heapq.heappop(self._queue)[2:])
            for name, namespace in self._namespaces:
                self._follow_words(name, namespace)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _reach(self, name: str, value: Any) -> None:
        """An object's parts are named after its most public name, and of those the nearest."""
        heapq.heappush(self._queue, (name.count("._"), next(self._order), name, value))

    def _hold(self, name: str | None, place: Place) -> None:
        if place not in self._places:
            self._places.add(place)
            value = place.get()
            self._undo.append(lambda: None if place.get() is value else place.set(value))
            if name is not None:
                self._reach(name, value)

    def _visit(self, name: str, value: Any) -> None:
        if wrapper := next((kind for kind in _WRAPPERS if issubclass(type(value), kind)), None):
            for part in _WRAPPERS[wrapper]:
                self._visit(name, getattr(value, part))
            return
        known = self._seen.get(id(value))
        if not issubclass(type(value), (FunctionType, ModuleType, type)):
            while name in self.values:  # Two modules or closures may use one name.
                name += "'"
        self.values.setdefault(name, self.values[known[0]] if known else self._recorded(value))
        if isinstance(value, Tensor):
            self.tensors[name] = value
        if known:
            self.aliases.add(name)
        elif not is_constant(value):
            self._seen[id(value)] = name, value
            self._open(name, value)

    def _recorded(self, value: Any) -> Any:
        if is_constant(value):
            return value
        if isinstance(value, Tensor):
            return value._read()
        if isinstance(value, np.ndarray):
            kept = np.array(value)
            self._undo.append(lambda: _restore_elements(value, kept))
            return kept
        if (access := _state_access(value)) is not None:
            state = access[0]()
            self._undo.append(lambda: access[1](state))
            return Outline(f"a {type(value).__name__}", pickle.dumps(state))
        return _outline(value)

    def _open(self, name: str, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._open_function(name, value)
        elif isinstance(value, (ModuleType, type)):
            for each in value.__mro__ if isinstance(value, type) else [value]:
                if _is_users(each.__module__ if isinstance(each, type) else vars(each).get("__name__")):
                    self._namespaces.append((each.__name__, each))
        elif isinstance(value, Tensor):
            for slot in _TENSOR_SLOTS:
                self._hold(f"{name}.grad" if slot == "_grad" else None, Attribute(value, slot))
            if value._root is not None:  # That is where a write to it goes.
                self._hold(None, Attribute(value._root, "_value"))
        else:
            if isinstance(value, (tuple, *CONTAINERS)):
                self._open_container(name, value)
            if _has_open_attributes(value):
                self._open_object(name, value)

    def _open_function(self, name: str, function: FunctionType) -> None:
        code = function.__code__
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if _is_users(function.__globals__.get("__name__")):
                self._hold(variable, Variable(cell, variable))
            elif callable(held := Variable(cell, variable).get()):  # A decorator's.
                self._reach(name, held)
        if _is_users(function.__globals__.get("__name__")):
            words = list(_words(code))
            self._words.update(words)
            for word in words:
                self._hold(word, Entry(function.__globals__, word))
                if word in sys.modules and word not in function.__globals__:  # It may be imported inside.
                    self._reach(word, sys.modules[word])
            self._reach(f"{name}.__defaults__", (function.__defaults__, function.__kwdefaults__))
            self._open_object(name, function)

    def _follow_words(self, name: str, namespace: Any) -> None:
        if isinstance(namespace, ModuleType):
            for word in sorted(self._words.intersection(vars(namespace))):
                self._hold(f"{name}.{word}", Entry(vars(namespace), word))
            return
        ours = [base for base in namespace.__mro__ if is_library_module(base.__module__)]
        for word, member in list(vars(namespace).items()):
            is_called_for_it = word.startswith("__") or any(word in vars(base) for base in ours)
            if word in self._words or (is_called_for_it and type(member) in (FunctionType, *_WRAPPERS)):
                self._hold(f"{name}.{word}", Attribute(namespace, word))

    def _open_container(self, name: str, container: Any) -> None:
        contents = container if isinstance(container, tuple) else self._keep_contents(container)
        for position, key in enumerate(contents):
            if isinstance(contents, dict):
                label = repr(key) if is_constant(key) else self._seen.get(id(key), [f"#{position}"])[0]
                self._reach(f"{name}[{label}]", contents[key])
            elif fields := getattr(type(container), "_fields", None):
                self._reach(f"{name}.{fields[position]}", key)
            elif not isinstance(contents, set):
                self._reach(f"{name}[{position}]", key)

    def _keep_contents(self, container: Any) -> Any:
        place = Contents(container)
        contents = place.get()
        self._undo.append(lambda: None if _identities(place.get()) == _identities(contents) else place.set(contents))
        return contents

    def _open_object(self, name: str, value: Any) -> None:
        if (own := _own_attributes(value)) is not None and own is not value:
            for key, attribute in self._keep_contents(own).items():
                self._reach(f"{name}.{key}", attribute)
        for base in filter(is_python_class, type(value).__mro__):
            for key, member in vars(base).items():
                if isinstance(member, MemberDescriptorType):
                    self._hold(f"{name}.{key}", Attribute(value, key))
        self._reach(type(value).__name__, type(value))


def _is_users(module: Any) -> bool:
    return not is_library_module(module) and str(module).partition(".")[0] not in _FOREIGN


def _has_open_attributes(value: Any) -> bool:
    home = type(value).__module__
    if is_library_module(home):
        return not home.startswith(_MACHINERY)
    return _is_users(home) or isinstance(value, _FOREIGN_RECORDS)


def _own_attributes(value: Any) -> dict[str, Any] | None:
    own = inspect.getattr_static(value, "__dict__", None) and object.__getattribute__(value, "__dict__")
    return own if isinstance(own, dict) else None


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # As for `getattr`.
            yield constant


def _identities(contents: Any) -> list[int]:
    return list(map(id, [*contents, *contents.values()] if isinstance(contents, dict) else contents))


def _restore_elements(target: np.ndarray[Any, Any], kept: np.ndarray[Any, Any]) -> None:
    if target.flags.writeable and target.shape == kept.shape and np.asarray(target).tobytes() != kept.tobytes():
        np.copyto(target, kept)


def _state_access(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """How to get and set the state of an object that keeps it out of sight."""
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.get_state, legacy=False), value.set_state
    if isinstance(value, np.random.BitGenerator):
        return lambda: value.state, functools.partial(setattr, value, "state")
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate, value.setstate
    if isinstance(value, (bytearray, array.array)):
        return lambda: value[:], functools.partial(value.__setitem__, slice(None))
    return None


def _outline(value: Any) -> Outline:
    kind = f"a {type(value).__name__}"
    if isinstance(value, (dict, set)):
        keys = [repr(key) if is_constant(key) else "..." for key in value]
        listed = ", ".join(sorted(keys) if isinstance(value, set) else keys)
        return Outline(f"{kind} of {{{listed if len(listed) < 80 else f'{len(keys)} keys'}}}", listed)
    if isinstance(value, (tuple, *CONTAINERS)):
        return Outline(f"{kind} of length {len(value)}")
    own = _own_attributes(value) if _has_open_attributes(value) else None
    return Outline(kind, None if own is None else sorted(map(str, own)))


def shown(value: Any) -> str:
    """One of `State.values`."""
    if isinstance(value, Outline):
        return value.text
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        return f"{'an array' if isinstance(value, np.ndarray) else 'a tensor'}, {value.dtype}{list(value.shape)}"
    return "not set" if value is MISSING else repr(value)
