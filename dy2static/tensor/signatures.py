"""The other ways in which Paddle lets a function be called: aliases for keywords, `out=`, and under `auto_cast`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from dy2static.ir.errors import user_error
from dy2static.ir.introspection import signature_of

from ..core.box import class_of
from ..core.number import Number
from ..core.precision import precision
from .box import Tensor
from .casting import Caster, is_cast
from .writing import replace

F = TypeVar("F", bound=Callable[..., Any])
Positional = tuple[Any, ...]
Keywords = dict[str, Any]
Call = tuple[Positional, Keywords]
Respell = Callable[[Positional, Keywords], Call]

_USUAL_ALIASES = {"input": "x", "other": "y", "dim": "axis"}


def named(function: F, name: str, doc: str | None) -> F:
    """Errors are headed by the name of the public function on the stack."""
    function.__name__ = function.__qualname__ = name
    function.__code__, function.__doc__ = function.__code__.replace(co_name=name, co_qualname=name), doc
    return function


def standing_for(wrapper: Any, function: Callable[..., Any], **keywords: Any) -> Any:
    """Make `wrapper` look like `function` with more keyword-only parameters, which have these defaults."""
    signature = signature_of(function)
    more = [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=value) for key, value in keywords.items()]
    functools.update_wrapper(wrapper, function)
    wrapper.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *more])
    return named(wrapper, function.__name__, function.__doc__)


def resolved(kwargs: Keywords, aliases: dict[str, str]) -> Keywords:
    for alias, name in aliases.items():
        if alias in kwargs:
            if name in kwargs:
                raise user_error(TypeError, f"`{alias}` is another name for `{name}`; give only one of them")
            kwargs[name] = kwargs.pop(alias)
    return kwargs


def _stored(result: Any, out: Any) -> Any:
    if not isinstance(result, tuple):
        return replace(out, result)
    if not isinstance(out, (list, tuple)) or len(out) != len(result):
        raise user_error(TypeError, f"`out` must be a tuple of {len(result)} tensors")
    return getattr(result, "_make", tuple)(map(replace, out, result))


def flexible(out: bool = False, respell: Respell | None = None, **own_aliases: str) -> Callable[[F], F]:
    """Accept the usual aliases, these `alias="parameter"` ones, and perhaps `out=`.

    `respell(args, kwargs)` turns another form of the call into the declared one.
    """

    def decorate(function: F) -> F:
        parameters = signature_of(function).parameters
        aliases = {a: name for a, name in _USUAL_ALIASES.items() if name in parameters and a not in parameters}
        aliases |= own_aliases
        caster = Caster(function, function.__name__) if is_cast(function) else None

        def call(*args: Any, **kwargs: Any) -> Any:
            if respell is not None:
                args, kwargs = respell(args, kwargs)
            mode = precision.get()
            if not kwargs and mode is None:
                return function(*args)
            target = kwargs.pop("out", None) if out else None
            if mode is None or caster is None:
                result = function(*args, **resolved(kwargs, aliases))
            else:
                result = caster.call(mode, args, resolved(kwargs, aliases), may_cast=target is None)
            return result if target is None else _stored(result, target)

        wrapper: F = standing_for(call, function, **({"out": None} if out else {}))
        vars(wrapper)["_caster"] = caster
        return wrapper

    return decorate


def castable(name: str | None = None) -> Callable[[F], F]:
    """Have `auto_cast` cast a function's operands, as `flexible` does. `name` is for the lists, if not its own."""

    def decorate(function: F) -> F:
        caster = Caster(function, name or function.__name__)

        def call(*args: Any, **kwargs: Any) -> Any:
            if (mode := precision.get()) is None:
                return function(*args, **kwargs)
            return caster.call(mode, args, kwargs)

        wrapper: F = standing_for(call, function)
        vars(wrapper)["_caster"] = caster
        return wrapper

    return decorate


def make_castable(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Apply `castable` to the public functions that need it, both in `namespace` and where they are defined."""
    for name in names:
        function = namespace[name]
        if inspect.isfunction(function) and is_cast(function) and "_caster" not in vars(function):
            namespace[name] = vars(sys.modules[function.__module__])[name] = castable()(function)


def is_integer(x: Any) -> bool:
    """Whether it is a Python or NumPy integer, traced or not."""
    return issubclass(class_of(x), (int, np.integer, Number))


def separate_sizes(start: int) -> Respell:
    """A `respell` under which the list at position `start` may be given as separate arguments."""

    def respell(args: Positional, kwargs: Keywords) -> Call:
        stop = start
        while stop < len(args) and (is_integer(args[stop]) or isinstance(args[stop], Tensor)):
            stop += 1
        return (*args[:start], list(args[start:stop]), *args[stop:]) if stop > start + 1 else args, kwargs

    return respell


def axis_before_index(args: Positional, kwargs: Keywords) -> Call:
    """A `respell` from `f(x, axis, index, ...)` to `f(x, index, axis, ...)`."""
    if len(args) < 2 or not is_integer(args[1]):
        return args, kwargs
    x, axis, *rest = args
    return ((x, rest[0], axis, *rest[1:]), kwargs) if rest else ((x,), {**kwargs, "axis": axis})
