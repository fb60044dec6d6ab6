"""Calls. Python callees are converted; others run only if they are known to be pure."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError, is_library_module
from dy2static.ir.introspection import signature_of

from .. import transformers
from ..tensor.box import Tensor
from ..tensor.number import Number
from ..tensor.size import SEQUENCES
from . import accesses, branches, native_calls, numpy_prelude, patterns, protection, untransformed, widening
from . import prelude as prelude_module
from .journal import CONTAINERS, class_member
from .kinds import is_python_class
from .layouts import Run, Union
from .trace import current
from .values import SIGNALS, Choice, Deferred, Opaque

# Our own code is called as it is, except for these, which hold state that has to be guarded.
_CONVERTED_MODULES = (
    "dy2static.nn.layer", "dy2static.nn.containers", "dy2static.nn.clip", "dy2static.nn.parameter",
    "dy2static.nn.initializer", "dy2static.nn.utils", "dy2static.utils.structures",
    "dy2static.optimizer.algorithms", "dy2static.optimizer.lr", "dy2static.optimizer.optimizer",
    "dy2static.regularizer", "dy2static.distributed.data_parallel",
    "dy2static.io.datasets", "dy2static.io.loader", "dy2static.io.samplers",
    prelude_module.__name__, patterns.__name__, numpy_prelude.__name__,
)  # fmt: skip

_TEXT_METHODS = ("format", "join", "strip", "lstrip", "rstrip", "upper", "lower", "ljust", "rjust", "center", "replace")

# By identity: code objects compare equal without regard to their file.
_conversions: dict[int, transformers.Converted | None] = {}
ignored_modules: set[str] = set()


def conversion_of(function: FunctionType) -> transformers.Converted | None:
    code: CodeType = function.__code__
    if id(code) not in _conversions:
        _conversions[id(code)] = transformers.convert(function)
        weakref.finalize(code, _conversions.pop, id(code), None)
    return _conversions[id(code)]


def is_converted_module(name: str) -> bool:
    return name.startswith(_CONVERTED_MODULES)


def is_native(function: FunctionType) -> bool:
    home = function.__globals__.get("__name__", "")
    return is_library_module(home) and is_library_module(function.__module__) and not is_converted_module(home)


def is_static_function(value: Any) -> bool:
    return hasattr(type(value), "dygraph_function")


def is_left_alone(function: FunctionType) -> bool:
    """Whether the user has asked that it not be converted."""
    home = f"{function.__globals__.get('__name__')}."
    return "_not_to_static" in function.__dict__ or any(home.startswith(f"{name}.") for name in ignored_modules)


def untraceable(
    what: str, fix: str = "Move it out of the converted function, or wrap it in ds.jit.host_call."
) -> ConversionError:
    return ConversionError(
        f"{what} cannot be traced.",
        why="It would happen once, while tracing, rather than on every call.",
        fix=fix,
    )


def require_private(value: Any) -> None:
    """Changing an object that the journal cannot restore is safe only if no other path or call can see it."""
    base = value.base if isinstance(value, np.ndarray) and value.base is not None else value
    if not current().journal.is_new(base):
        raise untraceable(
            f"Changing this {type(value).__name__} in place", "Build a new one, or use a tensor or a list."
        )


def noting_birth(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call code that the runtime cannot see into. A result that nothing else refers to must be new."""
    result, unshared = function(*args, **kwargs), list[Any]()
    if not isinstance(result, (Tensor, Number, int, float, str)) and sys.getrefcount(result) <= sys.getrefcount(
        unshared
    ):
        current().journal.note_birth(result)
    return result


def prelude(name: str) -> Callable[..., Any]:
    return call(getattr(prelude_module, name))


def user_method(value: Any, name: str) -> Callable[..., Any] | None:
    """The special method of `value`, converted, if it is written in Python that we convert."""
    kind = type(value)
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
    """What to call in place of `callee`."""
    trace = current()
    if isinstance(branches.usable(callee), Choice):
        return lambda *args, **kwargs: branches.decide(lambda chosen: call(chosen)(*args, **kwargs), callee)
    if (special := native_calls.overload_of(callee)) is not None:
        return special
    if isinstance(callee, MethodType):
        return functools.partial(call(callee.__func__), callee.__self__)
    if isinstance(callee, FunctionType):
        if transformers.is_converted(callee.__code__):
            return (
                functools.partial(_start_generator, callee)
                if callee.__code__.co_flags & inspect.CO_GENERATOR
                else callee
            )
        if _is_dataclass_initializer(callee):
            return functools.partial(_initialize_dataclass, callee)
        if is_native(callee):
            return functools.partial(call_library, callee)
        if not is_library_module(callee.__module__):
            trace.guards.pin(callee)
        converted = None if is_left_alone(callee) else conversion_of(callee)
        if converted is None:
            return functools.partial(_run_untransformed, callee)
        return call(converted.bind(callee, sys.modules[__package__]))
    if is_static_function(callee):
        return call(trace.unwrap(callee))
    if isinstance(callee, functools.partial):
        return functools.partial(call(callee.func), *callee.args, **callee.keywords)
    if isinstance(callee, type) and _is_made_in_python(callee):
        return functools.partial(_instantiate, callee)
    if (method := user_method(callee, "__call__")) is not None:
        return method
    if is_library_module(type(callee).__module__) or is_library_module(getattr(callee, "__module__", None)):
        return functools.partial(call_library, callee)
    return functools.partial(native_calls.call_native, callee) if callable(callee) else callee


def _run_untransformed(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """It cannot branch, so a number whose kind varies is decided for it."""
    if any(widening.is_number(each) for each in (*args, *kwargs.values())):
        return call_library(functools.partial(untransformed.run, function), *args, **kwargs)
    return untransformed.run(function, *args, **kwargs)


def _start_generator(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    generator = accesses.new(function(*args, **kwargs))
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
    if isinstance(kind.__new__, FunctionType):
        made = call(kind.__new__)(kind, *args, **kwargs)
    else:
        made = kind.__new__(kind, *(args if issubclass(kind, (BaseException, int, float, str, frozenset)) else ()))
    if not current().is_outside(made):
        current().journal.note_birth(made)
    initializer = current().member(kind.__mro__, "__init__")
    if isinstance(made, kind) and not (initializer is object.__init__ and kind.__new__ is not object.__new__):
        (user_method(made, "__init__") or call(initializer.__get__(made)))(*args, **kwargs)
    return made


def _is_dataclass_initializer(function: FunctionType) -> bool:
    return function.__code__.co_qualname == "__create_fn__.<locals>.__init__"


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
        store(made, name, accesses.new(value) if name in factories and name not in parameters else value)
    for values in post_init:
        call(accesses.get_attribute(made, "__post_init__"))(*values)


def call_library(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    for argument in args:
        if user_method(argument, "__getitem__") or user_method(argument, "__array__"):
            untransformed.expose(argument)
    if not kwargs:
        return with_choices_decided(function, *args)
    count = len(args)
    return with_choices_decided(
        lambda *values: function(*values[:count], **dict(zip(kwargs, values[count:], strict=True))),
        *args,
        *kwargs.values(),
    )


def with_choices_decided(function: Callable[..., Any], *args: Any) -> Any:
    """Call our own code, which knows nothing of `Choice`s, in its arguments or their lists, tuples and slices."""
    for position, argument in enumerate(args):
        if _is_mixed_vector(argument):
            before, after = args[:position], args[position + 1 :]
            return prelude("with_common_type")(
                argument, lambda items, a=before, b=after: with_choices_decided(function, *a, items, *b)
            )
    choice = next(_choices_in(args, 3), None)
    if choice is None:
        return noting_birth(function, *args)
    return branches.decide(lambda chosen: with_choices_decided(function, *_replaced(args, choice, chosen, 3)), choice)


def _is_mixed_vector(value: Any) -> bool:
    """Such as the argument of `np.array([a, b, c])`. A branch for each item would double the trace each time."""
    if type(value) not in SEQUENCES:
        return False
    runs = [each for each in value if isinstance(each, Run)]
    is_mixed = sum(isinstance(each, Choice) for each in value) > 2 or any(
        isinstance(each.element, Union) for each in runs
    )
    return is_mixed and all(map(widening.is_int_or_float, value))


def _parts(value: Any, depth: int) -> Sequence[Any]:
    if type(value) is slice:
        return value.start, value.stop, value.step
    return branches.usable(value) if depth and type(value) in SEQUENCES else ()


def _choices_in(value: Any, depth: int) -> Iterator[Choice]:
    for part in _parts(value, depth):
        yield from [part] if isinstance(part, Choice) else _choices_in(part, depth - 1)


def _replaced(value: Any, choice: Choice, chosen: Any, depth: int) -> Any:
    if not any(each is choice for each in _choices_in(value, depth)):
        return chosen if value is choice else value
    parts = [_replaced(part, choice, chosen, depth - 1) for part in _parts(value, depth)]
    return slice(*parts) if type(value) is slice else type(value)(parts)


def deferred_method(method: Callable[..., Any], owner: Deferred, *args: Any) -> Any:
    if method.__name__ not in _TEXT_METHODS:
        raise owner.refusal()
    return Deferred(method, [owner, *args])


class context:
    """A context manager whose `__enter__` and `__exit__` are converted."""

    def __init__(self, manager: Any) -> None:
        if not hasattr(type(branches.usable(manager)), "__enter__"):
            raise (
                manager.refusal()
                if isinstance(manager, Opaque)
                else TypeError(f"'{type(manager).__name__}' object does not support the context manager protocol")
            )
        self.manager = manager
        self.region: protection.protected | None = None

    def __enter__(self) -> Any:
        entered = call(accesses.get_attribute(self.manager, "__enter__"))()
        if not is_library_module(type(self.manager).__module__):
            current().handles_errors, self.region = True, protection.by_manager(self.manager)
        return entered

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        if self.region:
            self.region.__exit__()
        if isinstance(error, SIGNALS) and not is_library_module(type(self.manager).__module__):
            return False
        suppresses = call(accesses.get_attribute(self.manager, "__exit__"))(kind, error, traceback)
        if self.region and suppresses is not None and suppresses is not False:
            self.region.caught = protection.anything
        return branches.decided(suppresses)
