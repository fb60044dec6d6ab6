"""The values of eager mode."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import numpy as np

from dy2static.executor import places
from dy2static.ir.dispatch import Operand, Value, default_handler, handler
from dy2static.ir.types import FLOATS, INT64, Array, DType, TensorType

if TYPE_CHECKING:
    from .tape import Origin


def _with_silent_numpy() -> contextvars.Context:
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    return context


silent = _with_silent_numpy()

P = ParamSpec("P")
T = TypeVar("T")


def quietly(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """A call to NumPy under `np.errstate(all="ignore")`, which itself takes longer than most small ops."""
    return silent.copy().run(function, *args, **kwargs)


class EagerValue(Value):
    """Its array is never written to, so saving one for backward needs no copy."""

    __slots__ = ("__weakref__", "array", "origin")
    elements: Array  # The array, for a reader that does not keep it. That spares a `Borrowed` value a copy.

    def __init__(self, array: Array, origin: Origin | None = None) -> None:
        self.array, self.origin = array, origin

    @property
    def type(self) -> TensorType:  # type: ignore[override]
        return TensorType(self.elements.shape, self.elements.dtype)

    @property
    def requires_grad(self) -> bool:  # type: ignore[override]
        return self.origin is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self.elements.dtype  # type: ignore[no-any-return]

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.elements.shape  # type: ignore[no-any-return]

    @property
    def rank(self) -> int:
        return self.elements.ndim  # type: ignore[no-any-return]

    def parts(self, items: list[EagerValue]) -> list[EagerValue]:
        """The items of a list that this vector holds end to end, as values of its own kind."""
        return items

    def like(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        if type(operand) in (int, float) and self.elements.dtype in FLOATS and handler.get() is default_handler:
            return EagerValue(silent.copy().run(np.array, operand, self.elements.dtype))
        if type(operand) is int and self.elements.dtype == INT64 and abs(operand) < 2**63 and _is_plain():
            return EagerValue(np.array(operand, INT64))
        return super().like(operand)


EagerValue.elements = vars(EagerValue)["array"]


def _is_plain() -> bool:
    return places.state.is_simple and handler.get() is default_handler


class Unplaced(EagerValue):
    """Made by the library for its own use, from no tensor. It goes to the device of whatever it meets."""

    __slots__ = ()


class Lent(Unplaced):
    """An array of the caller's that a program works on where it lies, whatever the program's device."""

    __slots__ = ()


class Cleared(EagerValue):
    """A gradient that has been set to zero. Any write to its box replaces its value."""

    __slots__ = ()
