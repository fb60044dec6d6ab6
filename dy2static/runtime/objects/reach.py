"""What a function that is not traced may change, as far as its source shows."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dy2static import transformers
from dy2static.ir.errors import is_library_module
from dy2static.transformers.mutations import changes_argument, is_mutating, mutations
from dy2static.transformers.source import find_tree

from ...core.box import Box
from ...core.stand_ins import StandIn
from .callees import is_standard
from .journal import CONTAINERS, Attribute, Entry, Location, Variable, class_member
from .kinds import is_constant, is_python_class
from .purity import owner_of
from .values import MISSING

_MOST_OBJECTS = 2000


def names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


class Reach:
    """A walk from a function and its arguments, through the names in the user's code. It may miss a change."""

    def __init__(self, function: Any, arguments: Sequence[Any]) -> None:
        self._names, self._assigned, self._mutated = set[str](), set[str](), set[str]()
        self._locations: dict[Location, None] = {}
        self._objects: dict[int, Any] = {}
        self._changed: list[Any] = []
        self._arguments, self._is_first = arguments, True
        pending = [*arguments, function]
        while pending:
            while pending and len(self._objects) < _MOST_OBJECTS:
                if id(value := pending.pop()) not in self._objects and not is_constant(value):
                    self._objects[id(value)] = value
                    pending += self._parts(value)
            found = [
                each for x in self._objects.values() for each in self._attributes(x) if each not in self._locations
            ]
            self._locations |= dict.fromkeys(found)
            pending = [part for each in found for part in (each.get(), class_member(type(each.owner), each.key))]
        self.assigned = [each for each in self._locations if each.key in self._assigned]
        self._changed += [each.visible() for each in self._locations if each.key in self._mutated]
        self.mutated = list({id(each): each for each in _with_items(self._changed)}.values())  # Containers and boxes.
        self.written = [each for each in self._changed if isinstance(each, np.ndarray)]  # Real arrays.

    def objects(self) -> list[Any]:
        """All that it may read."""
        return list(self._objects.values())

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, MethodType):
            self._objects[id(value.__func__)] = value.__func__
            return [value.__self__, *self._in_function(value.__func__, [value.__self__])]
        if isinstance(value, functools.partial):
            self._is_first = False
            self._arguments = [*self._arguments, *value.args, *value.keywords.values()]
            return [*value.args, *value.keywords.values(), value.func]
        if isinstance(value, (tuple, *CONTAINERS)):
            return _items(value)
        if isinstance(value, (Box, StandIn, type, ModuleType)) or not callable(value):
            return []
        if is_python_class(type(value)):
            return self._in_function(class_member(type(value), "__call__"), [value])
        owner = owner_of(value)
        return [owner, *self._in_function(value, [owner] if isinstance(owner, (Box, *CONTAINERS)) else [])]

    def _in_function(self, function: Any, bound: Sequence[Any]) -> list[Any]:
        """Only the first function's arguments are known. Any other may be given any of those."""
        given, is_first, self._is_first = [*bound, *self._arguments], self._is_first, False
        if not isinstance(function, FunctionType) or _is_installed(function):
            if changes_argument(name := getattr(function, "__name__", "")):
                self._changed += self._arguments[:1] if is_first else []
            elif (is_first or bound) and is_mutating(name):
                self._changed += given[:1]
            return []
        code, names = transformers.as_written(function) or function.__code__, function.__globals__
        self._names |= names_in(code)
        if (tree := find_tree(code, names)) is not None:
            assigned, mutated = mutations(tree)
            self._assigned |= assigned
            self._mutated |= mutated
            parameters = code.co_varnames[: code.co_argcount]
            if is_first:
                self._changed += [value for name, value in zip(parameters, given, strict=False) if name in mutated]
            elif not mutated.isdisjoint(parameters):
                self._changed += given
        cells = zip(function.__closure__ or (), function.__code__.co_freevars, strict=True)
        found: list[Location] = [Variable(cell, name) for cell, name in cells if name in code.co_freevars]
        found += [Entry(names, name) for name in names_in(code)]
        self._locations |= dict.fromkeys(found)
        return [each.get() for each in found]

    def _attributes(self, value: Any) -> list[Location]:
        if isinstance(value, ModuleType):
            return [Entry(vars(value), name) for name in self._assigned]
        if isinstance(value, (Box, StandIn, FunctionType, MethodType)):
            return []
        every = [Attribute(value, name) for name in self._names]
        is_plain = hasattr(value, "__dict__") or is_python_class(type(value))
        return [each for each in every if is_plain and (each.key in self._assigned or _exists(each))]


def _exists(location: Location) -> bool:
    return location.get() is not MISSING or class_member(type(location.owner), location.key) is not MISSING


def _is_installed(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    return is_library_module(function.__globals__.get("__name__")) or is_standard(file) or "-packages" in file


def _items(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _with_items(values: Iterable[Any], depth: int = 3) -> Iterable[Any]:
    for value in values:
        if isinstance(value, (Box, *CONTAINERS)):
            yield value
        if depth and isinstance(value, (tuple, *CONTAINERS)):
            yield from _with_items(_items(value), depth - 1)
