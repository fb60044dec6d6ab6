"""`to_static`, and the function that it makes."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Sequence
from types import MethodType
from typing import Any

from dy2static import executor
from dy2static.ir.dispatch import default_handler, handler
from dy2static.ir.errors import ConversionError, user_location
from dy2static.ir.program import Program

from ..autograd.result_types import NewResultType, run_again
from ..core.structures import Invocation
from ..core.tracer import is_building_by_hand, is_tracing
from ..runtime.evaluation import call
from ..runtime.python import calls
from . import batches, specs, watching
from .concrete_program import Compiled, ConcreteProgram, Found, ProgramFailed
from .modules import is_module, named_modules
from .names import function_name
from .program_cache import ProgramCache, tracer_error
from .shortcuts import MISS
from .skeletons import Fallback
from .specs import Spec
from .tracebacks import warn_once, without_our_frames
from .watching import switch

CUT_HEADING = "A function runs eagerly where it cannot be converted, and the rest of it is compiled:"
_handler = handler.get


class StaticFunction:
    """A function that runs as a compiled program, traced again whenever something that it read has changed."""

    def __init__(self, function: Any, input_spec: Sequence[Spec] | None, backend: str | None, full_graph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._input_spec, self._full_graph = function, input_spec, full_graph
        self._may_run_python = not full_graph  # Where that is faster.
        self._cache, self._fallback = ProgramCache(backend, has_fallback=not full_graph), Fallback(backend)

    def __get__(self, instance: Any, owner: type | None = None) -> StaticFunction:
        """As a method. The programs are shared, since a guard tells one object from another where it matters."""
        if instance is None or isinstance(self._function, MethodType):
            return self
        bound = object.__new__(StaticFunction)
        bound.__dict__ = own = self.__dict__.copy()
        own["_function"] = MethodType(self._function, instance)
        return bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, watcher = self._function, None
        if _handler() is not default_handler or switch.is_diverted:
            watcher = watching.current.get()
            if is_tracing() or not (watcher.converts(self) if watcher else switch.enabled):
                return (call(function) if is_building_by_hand() else function)(*args, **kwargs)
        try:
            try:
                for shortcut in () if watcher else self._cache.shortcuts:
                    if (result := shortcut(function, args, kwargs)) is not MISS:
                        return result
                program, found = self._cache.find(function, args, kwargs) or self._compile(args, kwargs)
                if type(program := self._seen_by(watcher, program) if watcher else program) is ConcreteProgram:
                    if self._may_run_python and not watcher and program.loses:
                        return self._cache.run_in_python(function, args, kwargs)
                    return program(*found) if watcher else self._cache.run(program, found, function, args, kwargs)
            except ProgramFailed as failure:
                program = failure.with_traceback(None)
            if isinstance(program, ProgramFailed):
                return self._after_failure(program.refusal, program.reason, Invocation(function, args, kwargs))
            return self._without_program(program, Invocation(function, args, kwargs))
        except NewResultType as stop:
            answers = stop.answers
        except Exception as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise
        return run_again(Invocation(self, args, kwargs), answers)

    def _seen_by(self, watcher: watching.Watcher, program: Compiled) -> Compiled:
        return watcher.program_for(self._cache, function_name(self._function), program)

    def _inline(self, /, *args: Any, **kwargs: Any) -> Any:
        """What converted code calls in its place."""
        return batches.inlined(self._function, *args, **kwargs)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Compiled, Found]:
        if self._cache.has_given_up:
            return self._cache.refusals[-1], ((), ())
        return self._cache.compile(Invocation(self._function, args, kwargs), self._input_spec)

    def _after_failure(self, refusal: ConversionError | None, reason: str, invocation: Invocation) -> Any:
        result = invocation.run()
        if refusal is not None:
            self._refuse(refusal)
        elif reason and not self._cache.stop_promoting_numbers():
            heading = "This call ran in NumPy, because its program stopped where NumPy does not."
            warn_once(user_location(), reason.partition(":")[0], heading, reason)
        return result

    def _without_program(self, error: Exception, invocation: Invocation) -> Any:
        if isinstance(error, batches.TensorsWanted):
            _, args, kwargs = batches.with_tensors(invocation)
            return self(*args, **kwargs)
        if isinstance(error, ConversionError):
            fallback = self._refuse(error if error.__traceback__ else copy.copy(error))
            self._cache.note_fallback(fallback.run)
            return fallback.run(*invocation)
        # The trace raised. So will eager mode, after the side effects that come before that point.
        result = invocation.run()
        fallback = self._refuse(refusal := tracer_error(error))
        self._cache.note_refusal(refusal._restated(refusal.at))  # No guard stands for it, so it is only counted.
        self._cache.note_fallback(fallback.run)
        return result

    def _refuse(self, error: ConversionError) -> Fallback:
        """Returns what is to run instead. A debugging tool has one of its own, in which it sees each cut being made."""
        fallback, watcher = self._fallback, watching.current.get()
        if watcher:
            fallback = watcher.fallbacks_by_cache.setdefault(self._cache, fallback.like(is_timed=True))
        cut = None if self._full_graph else fallback.cut_once(self._function, error)
        if watcher:
            watcher.refused(function_name(self._function), error, cut)
        if self._full_graph:
            raise error
        if not watcher:
            warn_once(error.at, error.problem, CUT_HEADING, error)
        return fallback

    @property
    def dygraph_function(self) -> Any:
        """The function as it was written."""
        return self._function

    @property
    def input_spec(self) -> Sequence[Spec] | None:
        """The one that `to_static` was given, or else one that fits the call that was traced last."""
        return self._cache.latest_spec if self._input_spec is None else self._input_spec

    @property
    def code(self) -> str:
        """The transformed source."""
        function = getattr(self._function, "__func__", self._function)
        converted = calls.conversion_of(function) if inspect.isfunction(function) else None
        if converted is None:
            raise OSError(f"the source of {function!r} cannot be found")
        return converted.source()

    @property
    def concrete_program(self) -> ConcreteProgram:
        """The latest program. Before any call, it is traced from `input_spec`."""
        if self._cache.latest is None:
            program, _ = self._compile(specs.examples(self._input_spec, getattr(self._function, "__self__", None)), {})
            if isinstance(program, Exception):
                raise program
        assert self._cache.latest is not None
        return self._cache.latest

    @property
    def main_program(self) -> Program:
        return self.concrete_program.main_program

    def get_traced_count(self) -> int:
        """How many programs have been made for this function."""
        return self._cache.traced_count

    def train(self) -> None:
        """Check that a layer's method is in training mode. A program follows its layers' modes by itself."""
        self._require_mode("train")

    def eval(self) -> None:
        """Check that a layer's method is in evaluation mode. To save no values for a gradient, use `no_grad`."""
        self._require_mode("eval")

    def _require_mode(self, mode: str) -> None:
        owner = getattr(self._function, "__self__", None)
        if owner is not None and is_module(owner) and owner.training != (mode == "train"):
            raise RuntimeError(f"the mode belongs to the layer: call its own `{mode}()`")

    def rollback(self) -> Any:
        """Return the original function. A converted layer gets its own `forward` back."""
        owner = getattr(self._function, "__self__", None)
        for _, layer in named_modules(owner) if is_module(owner) else ():
            if isinstance(layer.forward, StaticFunction):
                layer.forward = layer.forward.dygraph_function
        return self._function

    def __reduce__(self) -> Any:
        """Programs are not copied or pickled: they are traced again."""
        module: Any = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        if functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module) is self:
            return name
        return _restore, (self._function, self._input_spec, self._cache.backend, self._full_graph)


def _restore(function: Any, *options: Any) -> StaticFunction:
    # A pickled method is looked up again by name, which may give a function that is already converted.
    return StaticFunction(getattr(function, "dygraph_function", function), *options)


def to_static(
    function: Any = None,
    input_spec: Sequence[Spec] | None = None,
    build_strategy: None = None,
    backend: str | None = None,
    *,
    full_graph: bool = False,
) -> Any:
    """Convert a function, a method or a `Layer`, as a decorator or by a call.

    `input_spec` has an `InputSpec` per argument; its None dimensions may vary without recompiling.
    `backend` names the executor: "native", "numpy" or "cupy". With `full_graph`, code that cannot be
    converted raises `ConversionError`; otherwise those lines run eagerly, with a warning.
    """
    if build_strategy is not None:
        raise TypeError("build_strategy is not supported: every optimisation is always on")
    if backend is not None:
        executor.check_name(backend, "backend")
    specs.check(input_spec)
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, backend=backend, full_graph=full_graph)
    if is_module(function):
        function.forward = to_static(function.forward, input_spec, None, backend, full_graph=full_graph)
        return function
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(to_static(function.__func__, input_spec, None, backend, full_graph=full_graph))
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"to_static takes a function, a method or a Layer object, but got {function!r}")
    if isinstance(function, StaticFunction):
        function, input_spec = function.dygraph_function, input_spec or function._input_spec
    return StaticFunction(function, input_spec, backend, full_graph)
