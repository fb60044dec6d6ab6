"""Running eagerly a function that could not be converted, while still compiling what it calls."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

from dy2static.ir.errors import ConversionError, Span, is_library_module

from .. import transformers
from ..core.structures import Invocation
from ..nn.layer import Layer
from ..runtime.objects.callees import is_converted_module, is_left_alone
from ..runtime.objects.values import is_traced
from . import static_function
from .program_cache import ProgramCache
from .tracebacks import warn_at

_warned: set[tuple[Span | None, str]] = set()


def warn_once(at: Span | None, problem: str, heading: str, detail: ConversionError | str) -> None:
    if (at, problem) not in _warned:
        _warned.add((at, problem))
        warn_at(at, f"{heading} {detail}")


class EagerRunner:
    """Runs a function that was refused, as its `_d2s` runtime. Owns the programs of the functions that it calls."""

    def __init__(self, backend: str | None) -> None:
        self.backend = backend
        self._callees: dict[tuple[CodeType, type | None], ProgramCache] = {}
        self._wrapped: dict[tuple[CodeType, str], transformers.Converted | None] = {}

    def run(self, call: Invocation) -> Any:
        target, args, kwargs = call
        function = target.__func__ if isinstance(target, MethodType) else target
        if not isinstance(function, FunctionType) or (converted := self._with_calls_wrapped(function)) is None:
            return target(*args, **kwargs)
        receiver = [target.__self__] if isinstance(target, MethodType) else []
        return converted.bind(function, self)(*receiver, *args, **kwargs)

    def _with_calls_wrapped(self, function: FunctionType) -> transformers.Converted | None:
        code = function.__code__
        if (key := (code, code.co_filename)) not in self._wrapped:
            sees_its_variables = not {"locals", "vars", "dir"}.isdisjoint(code.co_names)  # It would find ours too.
            self._wrapped[key] = None if sees_its_variables else transformers.convert_calls_only(function)
        return self._wrapped[key]

    def call(self, callee: Callable[..., Any]) -> Callable[..., Any]:
        target = MethodType(type(callee).__call__, callee) if isinstance(callee, Layer) else callee
        function = target.__func__ if isinstance(target, MethodType) else target
        if not isinstance(function, FunctionType) or is_left_alone(function) or not _is_model_code(function):
            return callee
        return lambda *args, **kwargs: (self._converted(target) if is_traced([args, kwargs]) else callee)(
            *args, **kwargs
        )

    def _converted(self, target: Callable[..., Any]) -> static_function.StaticFunction:
        static = static_function.StaticFunction(target, None, self.backend, full_graph=False)
        owner = type(target.__self__) if isinstance(target, MethodType) else None
        static._cache, static._eager = self._callees.setdefault((target.__code__, owner), static._cache), self
        return static


def _is_model_code(function: FunctionType) -> bool:
    home = function.__globals__.get("__name__", "")
    if is_library_module(home):
        return is_converted_module(home) and function.__name__ in ("__call__", "forward")
    code = function.__code__
    is_plain = not code.co_flags & inspect.CO_GENERATOR and transformers.RUNTIME not in code.co_freevars
    return is_plain and home.partition(".")[0] not in (*sys.stdlib_module_names, "numpy", "scipy")
