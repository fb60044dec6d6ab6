"""Calling what is not written in Python: as it is, if it is ours or is known to be pure."""

from __future__ import annotations

import collections
import functools
import inspect
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from types import GeneratorType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from ...core.number import Number, unknown_value_error
from ...core.speculation import UnknownNumber
from ...core.stand_ins import Opaque
from ...core.structures import flattened
from ..control import branches, iteration, lists, rows, safepoints
from ..control.choices import with_choices_decided
from ..control.unpacking import collect
from ..evaluation import call, noting_birth, prelude, require_private, special_method, usable
from ..objects.journal import CONTAINERS, Contents
from ..objects.opacity import hidden_base
from ..objects.purity import (
    CONTAINER_READERS,
    NUMPY_MUTATORS,
    description,
    is_numeric,
    is_pure,
    owner_of,
    untraceable,
)
from ..objects.values import Choice, has_optional_keys, is_traced
from ..trace import current
from . import accesses, folding, opaque_objects, operators, optional_keys, sequence_methods, untransformed

# These only store their arguments, so any value may pass.
_HOLDING_METHODS = {"append", "appendleft", "insert", "__setitem__", "setdefault", "get", "pop", "add", "copy", "clear"}
_HOLDING_CLASSES = (tuple, BaseException, functools.partial, SimpleNamespace, slice, MethodType)
_WRITING_METHODS = re.compile(r"__((set|del)item|i(add|sub|mul|matmul|truediv|floordiv|mod|pow|and|or|xor))__")
ACCESSORS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)


def call_native(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner, name = owner_of(callee), getattr(callee, "__name__", "")
    if isinstance(callee, type(object.__setattr__)) or name in ("__setattr__", "__delattr__", "__getattribute__"):
        target = args if owner is None else (owner, *args)
        if name in ("__setattr__", "__delattr__"):
            return accesses.plain_set_attribute(*target)
        if name == "__getattribute__":
            return accesses.plain_attribute(*target)
    if getattr(callee, "__objclass__", None) in (*CONTAINERS, collections.OrderedDict) and owner is None:
        return call_native(callee.__get__(args[0]), *args[1:], **kwargs)
    if isinstance(owner, CONTAINERS):
        return _call_container_method(callee, owner, name, args, kwargs)
    if isinstance(owner, BaseException) and name == "add_note":
        notes = call(getattr)(owner, "__notes__", [])
        return accesses.store_attribute(owner, "__notes__", operators.binary(notes, "+", [*args]))
    if isinstance(owner, tuple) and name in ("index", "count") and is_traced([owner, args]):
        return prelude(f"{name}_")(owner, *args)
    if isinstance(owner, GeneratorType):
        return iteration.resume(owner, callee, *args)
    if opaque_objects.is_hidden(owner) and hasattr(type(owner), name):
        return opaque_objects.call_method(getattr(type(owner), name), owner, *args, **kwargs)
    if is_numeric(callee) and not name.startswith("__") and opaque_objects.holds_array_like([*args, *kwargs.values()]):
        return opaque_objects.call_numpy(callee, args, kwargs)
    if isinstance(owner, str) and name in ("format", "join"):
        parts = [collect("list", args[0])] if name == "join" else args
        return operators.as_text(lambda given, named: callee(*given, **named), tuple(parts), kwargs)
    if (
        name == "__init__"
        or (is_numeric(callee) and _WRITING_METHODS.fullmatch(name))
        or (isinstance(owner, np.ndarray) and name in NUMPY_MUTATORS)
    ):
        require_private(owner if owner is not None else args[0])
    elif not is_pure(callee):
        raise untraceable(description(callee))
    if "out" in kwargs:
        require_private(kwargs["out"])
    if isinstance(owner, BaseException) or (isinstance(callee, type) and issubclass(callee, _HOLDING_CLASSES)):
        return noting_birth(callee, *args, **kwargs)
    if args and opaque_objects.is_hidden(args[0]) and (callee in (bytes, bytearray, memoryview) or owner is int):
        return opaque_objects.read(callee, *args, **kwargs)
    return _call_prepared(callee, args, kwargs)


def _call_prepared(callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(isinstance(argument, Choice) for argument in args):
        return branches.decide(lambda *chosen: _call_prepared(callee, chosen, kwargs), *args)
    is_numpy = is_numeric(callee)
    prepare = _prepared_for_numpy if is_numpy else _prepared
    prepared, named = list(map(prepare, args)), {key: prepare(value) for key, value in kwargs.items()}
    stand_ins = any(isinstance(argument, (Number, Opaque)) for argument in (*args, *kwargs.values()))
    cause = None
    if not (stand_ins and is_numpy):  # NumPy might ask what kind of object it has been given.
        try:
            with untransformed.keeping_arrays([*args, *kwargs.values()]):
                return folding.fold(callee, prepared, named) if is_numpy else noting_birth(callee, *prepared, **named)
        except (UnknownNumber, TypeError) as error:
            if not (isinstance(error, UnknownNumber) or stand_ins or (is_numpy and is_traced(args))):
                raise
            cause = error
    raise unknown_value_error(f"{description(callee)} needs the value of its argument") from cause


def _prepared_for_numpy(argument: Any) -> Any:
    """To NumPy a generator is one object, so none takes the place of an iterable."""
    if not callable(argument) or isinstance(argument, ACCESSORS):
        argument = _prepared(argument, only_iterates=False)
    return folding.prepared(argument)


def _prepared(argument: Any, only_iterates: bool = True) -> Any:
    """Native code must not reach the user's code, or an iterator, except through the runtime."""
    if lists.has_segment(usable(argument)):
        raise lists.as_segment(argument).refusal()
    if isinstance(argument, Mapping):
        argument = accesses.mapping(argument)
    may_drain = only_iterates and not isinstance(argument, CONTAINERS) and hidden_base(argument) is None
    if isinstance(argument, Iterator) or (may_drain and special_method(argument, "__iter__")):
        return iteration.drain(argument)
    if inspect.isroutine(argument) or isinstance(argument, (functools.partial, *ACCESSORS)):
        return call(argument)
    if isinstance(argument, CONTAINERS):
        current().inspect(argument)
    untransformed.expose_operands(argument)
    return argument


def _call_container_method(method: Any, owner: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if isinstance(owner, (dict, set)) and args and isinstance(args[0], Choice):
        if name == "setdefault" and type(owner) is dict:
            return optional_keys.inserting(functools.partial(call_native, method), owner, *args)
        return branches.decide(lambda key: call_native(method, key, *args[1:], **kwargs), args[0])
    trace = current()
    trace.aliases.check(owner)
    if name == "extend" and args and isinstance(args[0], Iterator):  # What comes before an error is kept.
        return prelude("extend_with")(functools.partial(call_native, owner.append), *args)
    if id(owner) in trace.guards.unopened and name in ("append", "extend") and type(owner) is list:
        if any(owner is each[0] for each in trace.stored_items):
            trace.inspect(owner)
        owner = trace.appended.setdefault(id(owner), (owner, []))[1]
        method = getattr(owner, name)
    trace.inspect(owner)
    if (special := optional_keys.method_of(owner, name)) is not None:
        return special(*args, **kwargs)
    if name == "update" and isinstance(owner, dict) and any(map(has_optional_keys, args)):
        return prelude("update_entries")(owner, *args, **kwargs)
    if name == "get" and args and type(owner) is dict:
        safepoints.note_item(owner, args[0])
    if isinstance(owner, (list, collections.deque)):
        if (special := sequence_methods.method_of(owner, name, args)) is not None:
            return special(*args, **kwargs)
        if name == "extend":
            args = [collect("list", *args)]
            name = "append"  # It too only stores what it is given.
        elif name in ("sort", "reverse") and isinstance(owner, list):
            ordered = call(sorted)(owner, **kwargs) if name == "sort" else lists.getitem(owner, slice(None, None, -1))
            method, name, args, kwargs = owner.__setitem__, "__setitem__", (slice(None), ordered), {}
        elif lists.has_segment(owner) and name not in ("append", "copy", "clear"):
            raise lists.as_segment(owner).refusal()
    if any(owner is gained for _, gained in trace.appended.values()):
        trace.appended_items += args
    if name not in CONTAINER_READERS:
        trace.mutate(Contents(owner))
    if isinstance(owner, (dict, set)):
        untransformed.expose_operands(args[:1])
    elif name in ("index", "count", "remove"):
        untransformed.expose_operands(owner)
    if name in _HOLDING_METHODS:
        return noting_birth(method, *args, **kwargs)
    return _call_prepared(method, args, kwargs)


def call_library(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    args = tuple(map(rows.loaded, args))
    if not (args and callable(args[0])):  # Or else the other arguments are only passed on to that one.
        for argument in flattened([*args, *kwargs.values()]):
            if opaque_objects.holds_array_like(argument):
                raise opaque_objects.refusal(argument)
    for argument in args:
        if not opaque_objects.is_hidden(argument) and special_method(argument, "__getitem__"):
            untransformed.expose(argument)
    if not kwargs:
        return with_choices_decided(function, *args)
    count = len(args)
    return with_choices_decided(
        lambda *values: function(*values[:count], **dict(zip(kwargs, values[count:], strict=True))),
        *args,
        *kwargs.values(),
    )
