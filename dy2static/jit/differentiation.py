"""`value_and_grad`: a function and its gradient, as one program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static.ir import ops
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import FLOAT64, dtype_kind

from ..core.box import Box
from ..core.number import Number
from ..core.structures import Invocation, flattened
from ..core.tracer import is_tracing
from ..ndarray.box import Scalar
from ..ndarray.inputs import library_of
from ..ndarray.operands import array_of
from ..runtime.control import branches
from ..runtime.evaluation import usable
from ..runtime.merging import widening
from ..runtime.objects.policy import Policy
from ..runtime.objects.values import Choice
from ..runtime.trace import current
from . import watching
from .names import function_name
from .recording import NoDerivative, Source, recording
from .static_function import CUT_HEADING, StaticFunction
from .taping.gradients import value_and_gradients
from .taping.steps import TapedFallback
from .tracebacks import warn_once


class Differentiated(NamedTuple):
    function: Callable[..., Any]
    argnums: int | Sequence[int]
    has_aux: bool


class Positions(NamedTuple):
    """What `argnums` says."""

    listed: list[int]
    is_single: bool

    @classmethod
    def of(cls, argnums: int | Sequence[int]) -> Positions:
        listed = [argnums] if isinstance(argnums, int) else list(argnums)
        if not listed or not all(type(position) is int for position in listed):
            raise TypeError("`argnums` must be the position of an argument, or a sequence of them")
        return cls(listed, isinstance(argnums, int))

    def chosen(self, found: Sequence[object]) -> object:
        return found[0] if self.is_single else tuple(found)


class Derivative(StaticFunction):
    """`traced`, which works only in a trace, and differentiates the arguments at `positions`.

    `plainly` makes the same call without derivatives, and `in_pieces` takes them of a function that has to be cut.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        traced: Callable[..., Any],
        positions: Sequence[int],
        plainly: Callable[..., object],
        in_pieces: Callable[..., object] | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"only a function can be differentiated, not {function!r}")
        is_outside = not is_tracing()

        def pinned(*args: object, **kwargs: object) -> Any:
            if not is_tracing():
                raise ConversionError("A derivative needs conversion, which is switched off.")
            if is_outside:
                current().guards.pin(function, "function")
            return traced(*args, **kwargs)

        functools.update_wrapper(pinned, function, ("__name__", "__qualname__", "__doc__"), ())
        super().__init__(pinned, None, None, full_graph=in_pieces is None)
        paths = frozenset(f"arg{each}" for each in positions)
        self._cache.policy = Policy(differentiated=paths, has_fallback=in_pieces is not None)
        self._plainly, self._in_pieces, self._may_run_python = plainly, in_pieces, False

    def _after_failure(self, refusal: ConversionError | None, reason: str, invocation: Invocation) -> Any:
        if refusal is None and self._in_pieces:
            return self._in_pieces(*invocation.args, **invocation.kwargs)
        if refusal is None:
            self._plainly(*invocation.args, **invocation.kwargs)  # It raises NumPy's own error.
        raise refusal or ConversionError("The program of a derivative has stopped where Python does not.", reason)

    def _without_program(self, error: Exception, invocation: Invocation) -> Any:
        is_on_gpu = any(library_of(each) == "cupy" for each in flattened(invocation.args))
        if isinstance(error, ConversionError) and (isinstance(error, NoDerivative) or is_on_gpu or not self._in_pieces):
            if watcher := watching.current.get():
                watcher.refused(function_name(self._function), error, None)
            raise ConversionError(error.problem, error.why, error.fix, error.at)
        if is_on_gpu or not self._in_pieces:
            raise error
        if isinstance(error, ConversionError):
            return self._run_in_pieces(error, invocation)
        return self._in_pieces(*invocation.args, **invocation.kwargs)

    def _run_in_pieces(self, error: ConversionError, invocation: Invocation) -> Any:
        assert self._in_pieces is not None
        warn_once(error.at, error.problem, CUT_HEADING, error)
        return self._in_pieces(*invocation.args, **invocation.kwargs)


class _Gradient(Derivative):
    """What is refused as a whole is differentiated piece by piece: see taping/."""

    _fallback: _InPieces

    def __init__(self, differentiated: Differentiated) -> None:
        function, argnums, has_aux = differentiated
        positions = Positions.of(argnums)

        def traced(*args: object, **kwargs: object) -> tuple[Any, object]:
            value, found = gradients_in_trace(Invocation(function, args, kwargs), positions.listed, has_aux)
            return value, positions.chosen(found)

        super().__init__(
            function,
            traced,
            positions.listed,
            function,
            lambda *args, **kwargs: self._fallback.run(function, args, kwargs),
        )
        self._fallback = _InPieces(None)
        self._differentiated = self._fallback.differentiated = differentiated

    def __reduce__(self) -> Any:
        return value_and_grad, tuple(self._differentiated)

    def _run_in_pieces(self, error: ConversionError, invocation: Invocation) -> Any:
        return StaticFunction._without_program(self, error, invocation)


class _InPieces(TapedFallback):
    differentiated: Differentiated

    def like(self, is_timed: bool = False, copied: Callable[[Any], Any] = lambda each: each) -> _InPieces:
        (twin := _InPieces(self.backend, is_timed)).differentiated = copied(self.differentiated)
        return twin

    def cut_once(self, target: object, error: ConversionError) -> None:
        """The function is first tried as one piece, which finds the cut."""

    def run(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, argnums, has_aux = self.differentiated
        positions = Positions.of(argnums)
        value, found = value_and_gradients(self, Invocation(function, args, kwargs), positions.listed, has_aux)
        return value, positions.chosen(found)


def differentiated_by(converted: StaticFunction) -> Differentiated | None:
    """What `value_and_grad` was given, if it made that function."""
    return vars(converted).get("_differentiated")


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A compiled function that returns `function`'s scalar result, and its gradient for the arguments at `argnums`.

    Such an argument is an array, a tensor or a float, or a list, tuple, dict or dataclass of these; its gradient has
    the same form. With `has_aux`, `function` returns a pair, and the first of it is differentiated.
    Lines that cannot be converted run in Python. If the result depends on a call that has no derivative, that is a
    `ConversionError`.
    """
    return _Gradient(Differentiated(function, argnums, has_aux))


def _target(result: Any) -> Any:
    if isinstance(result := widening.widened(usable(result)), Choice):
        return branches.decide(
            lambda each: Scalar._of(ops.cast(ops.reshape(_target(each * 1.0)._read(), []), FLOAT64)), result
        )
    if not isinstance(result, (Box, Number, float, np.generic)):
        raise NoDerivative(f"To have a gradient, the function must return a float, not `{type(result).__name__}`.")
    box = result if isinstance(result, Box) else array_of(result)
    if any(size != 1 for size in box._read().shape) or dtype_kind(box.dtype) != "f":
        found = f"{box.dtype}{list(box._read().shape)}"
        raise NoDerivative(f"To have a gradient, the function must return one float, not {found}.", fix="Sum it.")
    return box


def gradients_in_trace(invocation: Invocation, positions: Sequence[int], has_aux: bool) -> tuple[Any, list[Any]]:
    with recording(invocation, positions) as recorded:
        returned = recorded.returned
        if has_aux and not (isinstance(returned, (tuple, list)) and len(returned) == 2):
            raise NoDerivative("With `has_aux`, the function must return a pair.")
        target = _target(returned[0] if has_aux else returned)._read()
        found = recorded.pulled_back([target], [ops.full(target.sizes, 1, target.dtype)])
    return returned, recorded.for_arguments([*map(Source.like, recorded.sources, found)])
