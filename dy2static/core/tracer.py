"""What boxes, numbers and the lower layers of the runtime may ask of the trace under way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Value, default_handler, handler, setting

if TYPE_CHECKING:
    from .box import Box
    from .front import Front


@dataclass(frozen=True)
class Heuristics:
    """The choices that suit one style of code. The defaults are for few ops on large tensors."""

    early_roll_limit: int | None = None  # Copies of a loop's body after which to roll it, if sooner than usual.
    op_limit: int | None = None  # Beyond it, compiling would take far longer than running in Python.
    is_elementwise: bool = False  # Whether the code works on single elements, so that scalar ops set its pace.


class Tracer(Builder):
    """The handler while boxes hold variables of a program. `runtime` has the one that traces whole functions."""

    fronts: Mapping[str, Front[Any]] = MappingProxyType({})  # By name.
    heuristics = Heuristics()
    is_static = False  # Whether the program is being built by hand, under `program_guard`.

    def is_outside(self, value: object) -> bool:
        """Whether the object existed before the call."""
        raise NotImplementedError

    def read_box(self, box: Box) -> Value:
        """The value in a box that is no view. That of one from outside is an input of the program."""
        raise NotImplementedError

    def write_box(self, box: Box, value: Value) -> None:
        raise NotImplementedError

    # Evaluation is recursive: a loop asks for `__iter__`, whose code has loops. So these two come from above.

    def call(self, callee: object) -> Callable[..., Any]:
        """What to call in place of `callee`: its converted code, or an overload."""
        raise NotImplementedError

    def special_method(self, value: object, name: str) -> Callable[..., Any] | None:
        """The bound and converted method, if the class of `value` defines it in Python that we convert."""
        raise NotImplementedError


def is_tracing() -> bool:
    return handler.get() is not default_handler


def is_building_by_hand() -> bool:
    return isinstance(found := handler.get(), Tracer) and found.is_static


# While `enable_static` holds, the guard that it has entered.
static_mode: ContextVar[ExitStack | None] = ContextVar("static_mode", default=None)


def is_setup(*boxes: Box) -> bool:
    """Whether static mode is on, and none of the boxes belongs to the program that it builds."""
    return static_mode.get() is not None and is_building_by_hand() and all(map(tracer().is_outside, boxes))


def at_once() -> AbstractContextManager[None]:
    """For a script's setup, such as loading weights, which static mode must not make a part of every run."""
    return setting(handler, default_handler) if is_setup() else nullcontext()


def tracer() -> Tracer:
    if not isinstance(found := handler.get(), Tracer):
        raise RuntimeError("this was made while a function was being converted, and cannot be used afterwards")
    return found
