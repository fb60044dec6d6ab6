"""`value_and_grad`: a function and its gradient, as one program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dy2static.ir.errors import ConversionError

from ..runtime import differentiation
from ..runtime.trace import current
from ..tensor.box import is_tracing
from .static_function import StaticFunction


class Differentiated(NamedTuple):
    function: Callable[..., Any]
    argnums: int | Sequence[int]
    has_aux: bool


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
        if not is_tracing():  # The program has failed, so the function is given the chance to raise its own error.
            function(*args, **kwargs)
            raise ConversionError(
                "The program for this gradient did not run, although the function itself does.",
                why="Conversion is off, or a value is beyond a program's limits, as an integer of 65 bits is.",
            )
        if is_outside:
            current().guards.pin(function, "function")
        value, gradients = differentiation.value_and_gradients(function, positions, has_aux, args, kwargs)
        return value, gradients[0] if isinstance(argnums, int) else tuple(gradients)

    functools.update_wrapper(traced, function, ("__name__", "__qualname__", "__doc__"), ())
    converted = StaticFunction(traced, None, None, full_graph=True)
    vars(converted)["_differentiated"] = Differentiated(function, argnums, has_aux)
    return converted
