"""`value_and_grad`: a function and its gradient, as one program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dy2static.ir.errors import ConversionError

from ..core.speculation import PROMOTE_NUMBERS
from ..core.structures import Invocation
from ..core.tracer import is_tracing
from ..runtime.objects.policy import Policy
from ..runtime.trace import current
from . import traced_gradient
from .static_function import StaticFunction, tracer_error


class Differentiated(NamedTuple):
    function: Callable[..., Any]
    argnums: int | Sequence[int]
    has_aux: bool


class _Gradient(StaticFunction):
    """There is no eager gradient to fall back on. The function is run eagerly only so that it raises its own error."""

    _differentiated: Differentiated

    def _after_failure(self, refusal: ConversionError | None, reason: str, call: Invocation) -> Any:
        if refusal is None and self._cache.stop_promoting_numbers():
            try:
                return self(*call.args, **call.kwargs)
            except Exception:
                self._cache.policy = self._cache.policy.allowing(PROMOTE_NUMBERS)  # They were not the cause.
                raise
        self._differentiated.function(*call.args, **call.kwargs)
        raise refusal or ConversionError(
            f"The program for this gradient stopped where the function itself does not. {reason}".strip(),
            why="A program cannot catch its own error, and its integers have 64 bits.",
            fix="Test for the case with `if`.",
        )

    def __reduce__(self) -> Any:
        return value_and_grad, tuple(self._differentiated)

    def _without_program(self, error: Exception, call: Invocation) -> Any:
        if isinstance(error, ConversionError):
            return super()._without_program(error, call)
        self._differentiated.function(*call.args, **call.kwargs)
        raise tracer_error(error)


def differentiated_by(converted: StaticFunction) -> Differentiated | None:
    """What `value_and_grad` was given, if it made that function."""
    return vars(converted).get("_differentiated")


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A compiled function that returns `function`'s scalar result, and its gradient for the arguments at `argnums`.

    Such an argument is an array, a tensor or a float, or a list, tuple or dict of these; its gradient has
    the same form. With `has_aux`, `function` returns a pair, and the first of it is differentiated.
    Code that cannot be converted raises `ConversionError`, since NumPy itself gives no gradients.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not callable(function) or not positions or not all(type(position) is int for position in positions):
        raise TypeError("value_and_grad takes a function, and the position of an argument or a sequence of them")

    is_outside = not is_tracing()

    def traced(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not is_tracing():
            raise ConversionError("`value_and_grad` needs conversion, which is switched off.")
        if is_outside:
            current().guards.pin(function, "function")
        value, gradients = traced_gradient.value_and_gradients(Invocation(function, args, kwargs), positions, has_aux)
        return value, gradients[0] if isinstance(argnums, int) else tuple(gradients)

    functools.update_wrapper(traced, function, ("__name__", "__qualname__", "__doc__"), ())
    converted = _Gradient(traced, None, None, full_graph=True)
    converted._cache.policy = Policy(differentiated=frozenset(f"arg{position}" for position in positions))
    vars(converted)["_differentiated"] = Differentiated(function, argnums, has_aux)
    return converted
