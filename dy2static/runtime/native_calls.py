"""Calling what is not written in Python: through an overload, or as it is if it is known to be pure."""

from __future__ import annotations

import collections
import functools
import inspect
import logging
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError

from ..tensor.number import Number, unknown_value_error
from . import (
    accesses,
    branches,
    calls,
    effects,
    iteration,
    lists,
    numpy_calls,
    operators,
    overloads,
    queries,
    untransformed,
    widening,
)
from .journal import CONTAINERS, Contents
from .purity import CONTAINER_READERS, NUMPY_MUTATORS, description, is_pure, owner_of, package_of
from .trace import current
from .values import Choice, Opaque, is_traced

# These only store their arguments, so any value may pass.
_HOLDING_METHODS = {"append", "appendleft", "insert", "__setitem__", "setdefault", "get", "pop", "add", "copy", "clear"}
_HOLDING_CLASSES = (tuple, BaseException, functools.partial, SimpleNamespace, slice, MethodType)
_ROUTINES = (FunctionType, MethodType, BuiltinFunctionType)
_ACCESSORS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_LOGGING = ("debug", "info", "warning", "error", "critical", "log")
_DISPATCHER = getattr(functools.singledispatch(len), "__code__", None)


def overload_of(callee: Any) -> Callable[..., Any] | None:
    """What runs in place of a function that needs to know about the trace."""
    owner, name = (
        getattr(callee, part, None) if isinstance(callee, _ROUTINES) else None for part in ("__self__", "__name__")
    )
    is_logger = isinstance(owner, (logging.Logger, logging.LoggerAdapter)) or (name and package_of(callee) == "logging")
    is_stream = name in ("write", "flush") and (owner is sys.stdout or owner is sys.stderr)
    if (is_logger and name in _LOGGING) or is_stream or callee is warnings.warn or callee is print:
        return functools.partial(effects.when_reached, callee)
    if is_logger and name in ("getLogger", "isEnabledFor", "getEffectiveLevel"):
        return functools.partial(queries.ask, callee)
    if isinstance(callee, functools._lru_cache_wrapper):
        return functools.partial(queries.call_cached, callee)
    if isinstance(callee, FunctionType) and callee.__code__ is _DISPATCHER:
        return functools.partial(_decided, functools.partial(overloads.dispatch, callee))
    if isinstance(callee, _ACCESSORS):
        return overloads.accessor(callee)
    if (overload := overloads.TABLE.get(id(callee))) is not None:
        makes_cursor = any(callee is each for each in (iter, zip, enumerate, reversed))
        decided = functools.partial(_over_sequences if makes_cursor else _decided, overload)
        if (coercion := overloads.COERCIONS.get(id(callee))) is None:
            return decided
        return lambda *args, **kwargs: decided(*map(coercion, args), **{key: coercion(kwargs[key]) for key in kwargs})
    is_method = isinstance(callee, FunctionType) and callee.__qualname__.count(".") == 1
    if is_method and package_of(callee) == "numpy" and current().arrays.is_traced:
        return None  # Of an object such as a `poly1d`, whose state is guarded if its code is converted.
    if (overload := numpy_calls.overload_of(callee)) is not None:
        return overload
    if name is not None and package_of(callee) in ("numpy", "re", "scipy"):
        return functools.partial(call_native, callee)
    return None


def _over_sequences(overload: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Two cursors do not merge, so one cursor chooses between the sequences at each step."""
    choices = [argument for argument in args if isinstance(branches.usable(argument), Choice)]
    return overload(*args, **kwargs) if all(map(iteration.indexable, choices)) else _decided(overload, *args, **kwargs)


def _decided(overload: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(branches.usable(argument), Choice) for argument in args):
        return branches.decide(lambda *chosen: _decided(overload, *chosen, **kwargs), *args)
    for name, argument in kwargs.items():
        if widening.is_number(argument):
            return branches.decide(
                lambda chosen, name=name: _decided(overload, *args, **kwargs | {name: chosen}), argument
            )
    return overload(*args, **kwargs)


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
    if isinstance(owner, GeneratorType):
        return iteration.resume(owner, callee, *args)
    if isinstance(owner, str) and name in ("format", "join"):
        parts = [iteration.collect("list", args[0])] if name == "join" else args
        return operators.as_text(lambda given, named: callee(*given, **named), tuple(parts), kwargs)
    if name == "__init__" or (isinstance(owner, np.ndarray) and name in NUMPY_MUTATORS):
        calls.require_private(owner if owner is not None else args[0])
    elif not is_pure(callee):
        raise calls.untraceable(description(callee))
    if "out" in kwargs:
        calls.require_private(kwargs["out"])
    if isinstance(owner, BaseException) or (isinstance(callee, type) and issubclass(callee, _HOLDING_CLASSES)):
        return calls.noting_birth(callee, *args, **kwargs)
    return _call_prepared(callee, args, kwargs)


def _call_prepared(callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(isinstance(argument, Choice) for argument in args):
        return branches.decide(lambda *chosen: _call_prepared(callee, chosen, kwargs), *args)
    prepared, named = (
        [_prepared(argument) for argument in args],
        {key: _prepared(value) for key, value in kwargs.items()},
    )
    stand_ins = any(isinstance(argument, (Number, Opaque)) for argument in (*args, *kwargs.values()))
    is_numpy = package_of(callee) in ("numpy", "scipy")
    if stand_ins and is_numpy:  # It might ask what kind of object it has been given.
        raise unknown_value_error(f"{description(callee)} needs the value of its argument")
    try:
        with untransformed.keeping_arrays([*args, *kwargs.values()]):
            return calls.noting_birth(callee, *prepared, **named)
    except ConversionError as error:
        if current().arrays.is_used and error.problem.startswith("Python needs the value"):
            raise unknown_value_error(f"{description(callee)} needs the value of its argument") from error
        raise
    except TypeError as error:
        if stand_ins or (is_numpy and is_traced(args)):
            raise unknown_value_error(f"{description(callee)} needs the value of its argument") from error
        raise


def _prepared(argument: Any) -> Any:
    """Native code must not reach the user's code, or an iterator, except through the runtime."""
    if lists.has_run(branches.usable(argument)):
        raise lists.as_run(argument).refusal()
    if isinstance(argument, Mapping):
        argument = accesses.mapping(argument)
    if isinstance(argument, Iterator) or (
        calls.user_method(argument, "__iter__") and not isinstance(argument, (*CONTAINERS, np.ndarray))
    ):
        return iteration.drain(argument)
    if inspect.isroutine(argument) or isinstance(argument, (functools.partial, *_ACCESSORS)):
        return calls.call(argument)
    if isinstance(argument, CONTAINERS):
        current().inspect(argument)
    untransformed.expose_operands(argument)
    return argument


def _call_container_method(method: Any, owner: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if isinstance(owner, (dict, set)) and args and widening.is_number(args[0]):
        return branches.decide(lambda key: call_native(method, key, *args[1:], **kwargs), args[0])
    trace = current()
    trace.aliases.check(owner)
    if id(owner) in trace.guards.unopened and name in ("append", "extend"):
        owner = trace.appended.setdefault(id(owner), (owner, []))[1]
        method = getattr(owner, name)
    trace.inspect(owner)
    if isinstance(owner, list):
        if name == "pop":
            return lists.pop(owner, *map(widening.for_index, args))
        if name == "extend":
            args = [iteration.collect("list", *args)]
            name = "append"  # It too only stores what it is given.
        elif name in ("sort", "reverse"):
            ordered = (
                calls.call(sorted)(owner, **kwargs) if name == "sort" else lists.getitem(owner, slice(None, None, -1))
            )
            method, name, args, kwargs = owner.__setitem__, "__setitem__", (slice(None), ordered), {}
        elif (
            lists.has_run(owner) and name not in ("append", "copy", "clear") and not (name == "insert" and args[0] == 0)
        ):
            raise lists.as_run(owner).refusal()
    if name not in CONTAINER_READERS:
        trace.mutate(Contents(owner))
    if isinstance(owner, (dict, set)):
        untransformed.expose_operands(args[:1])
    elif name in ("index", "count", "remove"):
        untransformed.expose_operands(owner)
    if name in _HOLDING_METHODS:
        return calls.noting_birth(method, *args, **kwargs)
    return _call_prepared(method, args, kwargs)
