"""Calling what is not written in Python: through an overload, or as it is if it is known to be pure."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from types import (
    BuiltinFunctionType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ..tensor.number import Number, unknown_value_error
from . import accesses, branches, calls, effects, iteration, lists, operators, overloads
from .guards import is_constant
from .journal import CONTAINERS, Contents
from .trace import current
from .values import Choice, Opaque, is_traced

_PURE_MODULES = (
    "math",
    "cmath",
    "_operator",
    "operator",
    "itertools",
    "_functools",
    "functools",
    "collections",
    "_abc",
    "fractions",
    "decimal",
    "typing",
    "types",
    "unicodedata",
)
_IMPURE_BUILTINS = {
    "open",
    "input",
    "eval",
    "exec",
    "compile",
    "globals",
    "locals",
    "breakpoint",
    "__import__",
    "print",
    "setattr",
    "delattr",
    "exit",
    "quit",
    "help",
}
_IMPURE_NUMPY = re.compile(r"save|load|from(file|regex)|genfromtxt|memmap|set|copyto|put|place|fill_diagonal")
_NUMPY_MUTATORS = {"fill", "sort", "put", "resize", "partition", "itemset", "setfield", "__setitem__"}
_READERS = {
    "get",
    "keys",
    "values",
    "items",
    "copy",
    "index",
    "count",
    "union",
    "intersection",
    "difference",
    "issubset",
    "issuperset",
    "isdisjoint",
    "symmetric_difference",
    "fromkeys",
    "__getitem__",
    "__len__",
    "__contains__",
    "__iter__",
}
_VALUES: tuple[type, ...] = (
    tuple,
    slice,
    re.Pattern,
    re.Match,
    BaseException,
    type,
    MappingProxyType,
    type({}.keys()),
    type({}.items()),
)
_HOLDERS = {
    "append",
    "appendleft",
    "insert",
    "__setitem__",
    "setdefault",
    "get",
    "pop",
    "add",
    "copy",
    "clear",
    "__init__",
}
_ROUTINES = (FunctionType, MethodType, BuiltinFunctionType)
_LOGGING = ("debug", "info", "warning", "error", "critical", "log")


def overload_of(callee: Any) -> Callable[..., Any] | None:
    """What runs in place of a function that needs to know about the trace."""
    owner, name = (
        getattr(callee, part, None) if isinstance(callee, _ROUTINES) else None for part in ("__self__", "__name__")
    )
    is_logger = isinstance(owner, (logging.Logger, logging.LoggerAdapter)) or (name and _package(callee) == "logging")
    is_stream = name in ("write", "flush") and (owner is sys.stdout or owner is sys.stderr)
    if (is_logger and name in _LOGGING) or is_stream or callee is warnings.warn or callee is print:
        return functools.partial(effects.when_reached, callee)
    if callee is logging.getLogger:
        return callee
    if (overload := overloads.TABLE.get(id(callee))) is not None:
        return functools.partial(_decided, overload)
    if name is not None and _package(callee) in ("numpy", "re", "scipy"):
        return functools.partial(call_native, callee)
    return None


def _decided(overload: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(branches.usable(argument), Choice) for argument in args):
        return branches.decide(lambda *chosen: _decided(overload, *chosen, **kwargs), *args)
    return overload(*args, **kwargs)


def _package(callee: Any) -> str:
    return str(getattr(callee, "__module__", None) or type(callee).__module__).partition(".")[0]


def is_pure(callee: Any) -> bool:
    """Whether calling it changes nothing, and gives a result that depends only on its arguments."""
    owner, name = getattr(callee, "__self__", None), getattr(callee, "__name__", "")
    if isinstance(owner, np.ndarray):
        return name not in (*_NUMPY_MUTATORS, "tofile", "dump")
    if isinstance(owner, CONTAINERS):
        return name in _READERS
    if owner is not None and not isinstance(owner, ModuleType):
        return is_constant(owner) or isinstance(owner, _VALUES) or (isinstance(owner, np.ufunc) and name != "at")
    if isinstance(callee, type) and issubclass(callee, (tuple, BaseException, enum.Enum)):
        return True
    if hasattr(callee, "__objclass__"):  # An unbound method.
        return callee.__objclass__ in (str, int, float, bytes, tuple, object)
    module, package = str(getattr(callee, "__module__", "")), _package(callee)
    if package in ("numpy", "scipy"):
        return not re.search(
            "random|stats|io", module.partition(".")[2].replace("function", "")
        ) and not _IMPURE_NUMPY.match(name)
    if isinstance(callee, functools._lru_cache_wrapper):
        return False
    return name not in _IMPURE_BUILTINS if package == "builtins" else package in (*_PURE_MODULES, "re")


def _description(callee: Any) -> str:
    owner, name = getattr(callee, "__self__", None), getattr(callee, "__name__", type(callee).__name__)
    prefix = getattr(owner, "__name__", type(owner).__name__) if owner is not None else _package(callee)
    return f"The call to `{prefix}.{name}`"


def call_native(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner, name = getattr(callee, "__self__", None), getattr(callee, "__name__", "")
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
    if isinstance(callee, functools._lru_cache_wrapper):
        return calls.call(callee.__wrapped__)(*args, **kwargs)
    if isinstance(owner, str) and name in ("format", "join"):
        parts = [iteration.collect("list", args[0])] if name == "join" else args
        return operators.as_text(lambda given, named: callee(*given, **named), tuple(parts), kwargs)
    if name == "__init__" or (isinstance(owner, np.ndarray) and name in _NUMPY_MUTATORS):
        calls.require_private(owner if owner is not None else args[0])
    elif not is_pure(callee):
        raise calls.untraceable(_description(callee))
    if "out" in kwargs:
        calls.require_private(kwargs["out"])
    if isinstance(callee, type) and issubclass(
        callee, (tuple, BaseException, functools.partial, SimpleNamespace, slice)
    ):
        return calls.noting_birth(callee, *args, **kwargs)  # These only hold their arguments.
    return _call_prepared(callee, args, kwargs)


def _call_prepared(callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(isinstance(argument, Choice) for argument in args):
        return branches.decide(lambda *chosen: _call_prepared(callee, chosen, kwargs), *args)
    prepared, named = (
        [_prepared(argument) for argument in args],
        {key: _prepared(value) for key, value in kwargs.items()},
    )
    try:
        return calls.noting_birth(callee, *prepared, **named)
    except TypeError as error:
        if any(isinstance(argument, (Number, Opaque)) for argument in args) or (
            _package(callee) in ("numpy", "scipy") and is_traced(args)
        ):
            raise unknown_value_error(f"{_description(callee)} needs the value of its argument") from error
        raise


def _prepared(argument: Any) -> Any:
    """Native code must not reach the user's code, or an iterator, except through the runtime."""
    if lists.has_run(branches.usable(argument)):
        raise lists.as_run(argument).refusal()
    if isinstance(argument, Iterator) or (
        calls.user_method(argument, "__iter__") and not isinstance(argument, CONTAINERS)
    ):
        return iteration.drain(argument)
    if inspect.isfunction(argument) or inspect.ismethod(argument) or isinstance(argument, functools.partial):
        return calls.call(argument)
    if inspect.isbuiltin(argument) and not is_pure(argument):
        raise calls.untraceable(_description(argument))
    if isinstance(argument, CONTAINERS):
        current().inspect(argument)
    return argument


def _call_container_method(method: Any, owner: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    trace = current()
    trace.aliases.check(owner)
    if id(owner) in trace.guards.unopened and name in ("append", "extend"):
        owner = trace.appended.setdefault(id(owner), (owner, []))[1]
        method = getattr(owner, name)
    trace.inspect(owner)
    if isinstance(owner, list):
        if name == "pop":
            return lists.pop(owner, *args)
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
    if name not in _READERS:
        trace.mutate(Contents(owner))
    return calls.noting_birth(method, *args, **kwargs) if name in _HOLDERS else _call_prepared(method, args, kwargs)
