"""Running eagerly a function that could not be converted, while still compiling what it calls."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

from dy2static.ir.errors import ConversionError, is_library_module, user_location

from .. import transformers
from ..nn.layer import Layer
from ..runtime import calls
from ..runtime.values import is_traced
from . import static_function
from .program_cache import MOST_PROGRAMS, ProgramCache

_warned: set[Any] = set()
_callees: dict[tuple[CodeType, type | None, str | None], ProgramCache] = {}


def warn_once(error: ConversionError) -> None:
    at = error.at
    if (key := (at, error.problem)) not in _warned:
        _warned.add(key)
        message = f"A function runs eagerly, because it cannot be converted: {error}"
        warnings.warn_explicit(message, UserWarning, at.file if at else "<unknown>", at.line if at else 0)


def warn_of_retracing(function: Any) -> None:
    at = user_location()
    message = (
        f"`{getattr(function, '__name__', 'A function')}` has been compiled more than {MOST_PROGRAMS} times. "
        "Something that it reads keeps changing, such as a string, a NumPy value or the length of a list."
    )
    warnings.warn_explicit(message, UserWarning, at.file if at else "<unknown>", at.line if at else 0)


@functools.lru_cache(maxsize=256)
def _with_calls_wrapped(function: FunctionType, code: CodeType) -> transformers.Converted | None:
    sees_its_variables = not {"locals", "vars", "dir"}.isdisjoint(code.co_names)  # It would find ours among them.
    return None if sees_its_variables else transformers.convert_calls_only(function)


class _CompilingCalls:
    """What the function sees as `_d2s`."""

    def __init__(self, backend: str | None) -> None:
        self.backend = backend

    def call(self, callee: Any) -> Callable[..., Any]:
        target = MethodType(type(callee).__call__, callee) if isinstance(callee, Layer) else callee
        function = target.__func__ if isinstance(target, MethodType) else target
        if not isinstance(function, FunctionType) or calls.is_left_alone(function) or not _is_model_code(function):
            return callee  # type: ignore[no-any-return]
        static = static_function.StaticFunction(target, None, self.backend, full_graph=False)
        owner = type(target.__self__) if isinstance(target, MethodType) else None
        static._cache = _callees.setdefault((function.__code__, owner, self.backend), static._cache)
        return lambda *args, **kwargs: (static if is_traced([args, kwargs]) else callee)(*args, **kwargs)


def _is_model_code(function: FunctionType) -> bool:
    home = function.__globals__.get("__name__", "")
    if is_library_module(home):
        return calls.is_converted_module(home) and function.__name__ in ("__call__", "forward")
    is_plain = (
        not function.__code__.co_flags & inspect.CO_GENERATOR
        and transformers.RUNTIME not in function.__code__.co_freevars
    )
    return is_plain and home.partition(".")[0] not in (*sys.stdlib_module_names, "numpy", "scipy")


def run_eagerly(target: Any, backend: str | None, args: Any, kwargs: Any) -> Any:
    function: Any = target.__func__ if isinstance(target, MethodType) else target
    converted = _with_calls_wrapped(function, function.__code__) if isinstance(function, FunctionType) else None
    if converted is None:
        return target(*args, **kwargs)
    receiver = [target.__self__] if isinstance(target, MethodType) else []
    return converted.bind(function, _CompilingCalls(backend))(*receiver, *args, **kwargs)
