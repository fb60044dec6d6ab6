"""Copying objects during a trace: for the `copy` module, and to print them later as they are now."""

from __future__ import annotations

import collections
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...core.box import Box
from ...core.number import Number
from ..control import lists
from ..evaluation import new, special_method, usable
from ..merging import schemas
from ..objects.journal import CONTAINERS, Attribute, Contents, class_member, plain_copy
from ..objects.kinds import attribute_names, is_constant, is_python_class
from ..objects.purity import untraceable
from ..objects.values import MISSING, Choice, Deferred
from ..trace import current

_ATOMS = (Number, Deferred, type, FunctionType, BuiltinFunctionType, ModuleType)
_BASES = (object, SimpleNamespace, tuple, collections.OrderedDict, collections.defaultdict, *CONTAINERS)
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


def _base(value: Any) -> Any:
    return next(each for each in type(value).__mro__ if not is_python_class(each))


def _defines(value: Any, *names: str) -> bool:
    return any(isinstance(class_member(type(value), name), FunctionType) for name in names)


def _rebuilt(value: Any, part: Callable[[Any], Any]) -> Any:
    """An object like `value`, with `part` of each item and attribute."""
    trace, base = current(), _base(value)
    trace.inspect(usable(value))
    made = new(tuple.__new__(type(value), map(part, value)) if base is tuple else base.__new__(type(value)))
    if base is collections.deque:
        base.__init__(made, (), value.maxlen)
    if isinstance(value, dict):
        Contents(made).set({part(key): part(item) for key, item in plain_copy(value).items()})
    elif isinstance(value, CONTAINERS):
        Contents(made).set(list(map(part, plain_copy(value))))
    if trace.is_outside(value) and hasattr(value, "__dict__"):
        trace.guard_attribute_names(value)
    for name in attribute_names(value):
        trace.observe(location := Attribute(value, name))
        if location.get() is not MISSING:
            Attribute(made, name).set(part(location.get()))
    return made


def _copied(value: Any, part: Callable[[Any], Any]) -> Any:
    if isinstance(value, Box):
        return current().fronts[value._front].copy(value)
    if is_constant(value) or isinstance(value, _ATOMS):
        return value
    if isinstance(value, np.ndarray):
        return new(value.copy())
    if (
        _base(value) not in _BASES
        or isinstance(value, Choice)
        or (_base(value) is object and _defines(value, *_PICKLING))
    ):
        raise untraceable(f"Copying a {type(value).__name__}")
    return _rebuilt(value, part)


def shallow(value: Any) -> Any:
    method = special_method(value, "__copy__")
    return _copied(value, lambda part: part) if method is None else method()


def deep(value: Any) -> Any:
    memo: dict[int, Any] = {}

    def part(each: Any) -> Any:
        if memo.get(id(each)) is MISSING or _defines(each, "__deepcopy__") or lists.has_segment(each):
            raise untraceable(f"Copying a {type(each).__name__}")
        if id(each) not in memo:
            memo[id(each)] = MISSING
            memo[id(each)] = _copied(each, part)
        return memo[id(each)]

    return part(value)


def as_shown(value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """What prints as `value` does now, whatever is written to it later."""
    if isinstance(value, Box):
        return value._frozen()
    if is_constant(value) or isinstance(value, (*_ATOMS, Choice, schemas.Segment)) or id(value) in enclosing:
        return value
    base = _base(value)
    if base not in _BASES or (base is object and not _defines(value, "__repr__", "__str__", "__format__")):
        return value
    return _rebuilt(value, lambda part: as_shown(part, (*enclosing, id(value))))
