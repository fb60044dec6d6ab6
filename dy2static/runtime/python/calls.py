"""Calls. Python callees are converted; others run only if they are known to be pure."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import operator
import sys
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from dy2static import transformers
from dy2static.ir.errors import is_library_module
from dy2static.ir.introspection import signature_of

from ...core.number import Number
from ...core.stand_ins import Opaque
from ..control import branches
from ..evaluation import new, usable
from ..merging import widening
from ..objects.callees import is_converted_module, is_left_alone, is_native, is_static_function
from ..objects.journal import CONTAINERS, Attribute, class_member
from ..objects.kinds import is_python_class
from ..objects.purity import untraceable
from ..objects.values import Choice, Row, SharedContainer, is_traced
from ..trace import current
from . import accesses, native_calls, opaque_objects, optional_keys, sequence_methods, shared_containers, untransformed
from .host_ops import host_op
from .native_calls import call_library
from .overloads.lookup import overload_of

_GENERATED = "__create_fn__.<locals>."  # How the methods that `dataclasses` writes are named.
_COMPARISONS = ("__eq__", "__lt__", "__le__", "__gt__", "__ge__")

# By identity: code objects compare equal without regard to their file.
_conversions: dict[int, transformers.Converted | None] = {}


def conversion_of(function: FunctionType) -> transformers.Converted | None:
    code: CodeType = function.__code__
    if id(code) not in _conversions:
        _conversions[id(code)] = transformers.convert(function)
        weakref.finalize(code, _conversions.pop, id(code), None)
    return _conversions[id(code)]


def special_method(value: object, name: str) -> Callable[..., Any] | None:
    kind = type(value)
    if isinstance(value, SharedContainer):
        return shared_containers.special_method_of(value, name)
    if isinstance(value, Row):
        return sequence_methods.method_of_row(value, name)
    if (method := optional_keys.method_of(value, name)) is not None:
        return method
    if (method := opaque_objects.special_method_of(value, name)) is not None:
        return method
    if not is_python_class(kind) or isinstance(value, (Number, Opaque, enum.Enum, type)):
        return None
    member = class_member(kind, name)
    if is_static_function(member) or (isinstance(member, FunctionType) and not is_native(member)):
        current().member(kind.__mro__, name)
        return functools.partial(call(member), value)
    if getattr(member, "__objclass__", None) is dict and member.__name__ != name:  # `__getattr__ = dict.get`
        return functools.partial(call(member), value)
    return None


def call(callee: Any) -> Callable[..., Any]:
    (trace := current()).spend()
    if isinstance(usable(callee), Choice):
        return lambda *args, **kwargs: branches.decide(lambda chosen: call(chosen)(*args, **kwargs), callee)
    if (special := host_op(callee) or overload_of(callee)) is not None:
        return special
    if isinstance(callee, MethodType):
        return functools.partial(call(callee.__func__), callee.__self__)
    if isinstance(callee, FunctionType):
        return converted_function(callee)
    if is_static_function(callee):
        if trace.is_outside(callee):
            trace.observe(Attribute(callee, "_function"))
        return functools.partial(callee._inline)  # It becomes part of this program.
    if isinstance(callee, functools.partial):
        return functools.partial(call(callee.func), *callee.args, **callee.keywords)
    if isinstance(callee, type) and _is_made_in_python(callee):
        return functools.partial(_instantiate, callee)
    if (method := special_method(callee, "__call__")) is not None:
        return method
    if is_library_module(type(callee).__module__) or is_library_module(getattr(callee, "__module__", None)):
        return functools.partial(call_library, callee)
    return functools.partial(native_calls.call_native, callee) if callable(callee) else callee


def converted_function(function: FunctionType) -> Callable[..., Any]:
    if transformers.is_converted(function.__code__):
        is_generator = function.__code__.co_flags & inspect.CO_GENERATOR
        return functools.partial(_start_generator, function) if is_generator else function
    if _is_dataclass_initializer(function):
        return functools.partial(_initialize_dataclass, function)
    if function.__code__.co_qualname.startswith(_GENERATED) and function.__name__ in _COMPARISONS:
        return functools.partial(_compare_dataclasses, function)
    if is_native(function):
        return functools.partial(call_library, function)
    if not is_library_module(function.__module__):
        current().guards.pin(function)
    converted = None if is_left_alone(function) else conversion_of(function)
    if converted is None:
        return functools.partial(_run_untransformed, function)
    return call(converted.bind(function, sys.modules["dy2static.runtime"]))


def _run_untransformed(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """It cannot branch, so a number whose kind varies is decided for it."""
    if any(widening.is_number(each) for each in (*args, *kwargs.values())):
        return call_library(functools.partial(untransformed.run, function), *args, **kwargs)
    return untransformed.run(function, *args, **kwargs)


def _start_generator(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    generator = new(function(*args, **kwargs))
    current().generators.append(generator)
    return generator


def _is_made_in_python(kind: Any) -> bool:
    library_value = is_library_module(kind.__module__) and not is_converted_module(kind.__module__)
    if not is_python_class(kind) or library_value or class_member(type(kind), "__call__") is not vars(type)["__call__"]:
        return False
    if isinstance(kind.__new__, FunctionType):
        return not (issubclass(kind, tuple) and kind.__new__.__code__.co_filename == "<string>")
    if issubclass(kind, BaseException):
        return isinstance(kind.__init__, FunctionType)
    return kind.__new__.__self__ in (object, SimpleNamespace, int, float, str, frozenset, *CONTAINERS)


def _instantiate(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(class_member(kind, "__del__"), FunctionType):
        raise untraceable(f"Making a `{kind.__name__}`, which has a `__del__`,", "Make it outside, and pass it in.")
    if isinstance(kind.__new__, FunctionType):
        made = call(kind.__new__)(kind, *args, **kwargs)
    else:
        made = kind.__new__(kind, *(args if issubclass(kind, (BaseException, int, float, str, frozenset)) else ()))
    if not current().is_outside(made):
        current().journal.note_birth(made)
    initializer = current().member(kind.__mro__, "__init__")
    if isinstance(made, kind) and not (initializer is object.__init__ and kind.__new__ is not object.__new__):
        (special_method(made, "__init__") or call(initializer.__get__(made)))(*args, **kwargs)
    return made


def _is_dataclass_initializer(function: FunctionType) -> bool:
    return function.__code__.co_qualname == f"{_GENERATED}__init__"


def _compare_dataclasses(method: FunctionType, left: Any, right: Any) -> Any:
    """It has no source either. It compares the tuples of the fields that it names."""
    if type(left) is not type(right):
        return _run_untransformed(method, left, right)
    names = [each.name for each in dataclasses.fields(left) if each.name in method.__code__.co_names]
    sides = [tuple(accesses.get_attribute(side, name) for name in names) for side in (left, right)]
    return (
        call(getattr(operator, method.__name__))(*sides)
        if is_traced(sides)
        else _run_untransformed(method, left, right)
    )


def _initialize_dataclass(initializer: FunctionType, made: Any, /, *args: Any, **kwargs: Any) -> None:
    """It has no source, so it fills a stand-in; the stores and `__post_init__` are then done through the runtime."""
    kind, post_init = type(made), list[Any]()
    stand_in = type("StandIn", (), {"__post_init__": lambda self, *values: post_init.append(values)})()
    given = signature_of(initializer).bind(made, *args, **kwargs).arguments
    factories = {
        each.name: each for each in dataclasses.fields(kind) if each.default_factory is not dataclasses.MISSING
    }
    parameters = initializer.__code__.co_varnames
    products = {
        name: call(each.default_factory)()
        for name, each in factories.items()
        if name in parameters and name not in given
    }
    initializer(stand_in, *args, **kwargs, **products)
    store = accesses.plain_set_attribute if kind.__dataclass_params__.frozen else accesses.set_attribute
    for name, value in vars(stand_in).items():
        store(made, name, new(value) if name in factories and name not in parameters else value)
    for values in post_init:
        call(accesses.get_attribute(made, "__post_init__"))(*values)
