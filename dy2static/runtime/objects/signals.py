"""Putting off Python's signal handlers until a point at which their exceptions can be dealt with."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import functools
import threading
from collections.abc import Callable
from contextvars import copy_context
from types import FrameType
from typing import ParamSpec, Self, TypeAlias, TypeVar

Handler: TypeAlias = Callable[[int, FrameType | None], object]
P = ParamSpec("P")
T = TypeVar("T")

_NUMBERS = range(1, _signal.NSIG)  # The wrappers in `signal` would take longer than a small program.


class HeldSignals:
    """In a `with` block, signals go to `run`, and so wait for `deliver` or for the end of the block.

    Only the main thread has handlers. They are put back wherever one of them raises.
    """

    def __init__(self) -> None:
        self.handlers: dict[int, Handler] = {}
        self.waiting: dict[int, FrameType | None] = {}
        self.is_active = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            found = zip(_NUMBERS, map(_signal.getsignal, _NUMBERS), strict=True)
            self.handlers = {number: handler for number, handler in found if callable(handler)}
        try:
            for number in self.handlers:
                _signal.signal(number, self)
        except BaseException:
            self.__exit__()
            raise
        self.is_active = True
        return self

    def __exit__(self, *_: object) -> None:
        self.is_active = False
        try:
            for number, handler in self.handlers.items():
                if _signal.getsignal(number) is self:
                    _signal.signal(number, handler)
            self.deliver()
        except BaseException:
            self.__exit__()
            raise

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not self.is_active:
            self.handlers[number](number, frame)
        elif frame and frame.f_code is HeldSignals.__exit__.__code__:  # An error here would skip it.
            self.waiting[number] = frame
        else:
            self.run(number, frame)

    def run(self, number: int, frame: FrameType | None) -> None:
        self.waiting[number] = frame

    def deliver(self) -> None:
        while self.waiting:
            number = next(iter(self.waiting))
            self.handlers[number](number, self.waiting.pop(number))


class _InCallersContext(HeldSignals):
    def __init__(self) -> None:
        super().__init__()
        self.context = copy_context()

    def run(self, number: int, frame: FrameType | None) -> None:
        self.context.copy().run(self.handlers[number], number, frame)


def isolated(function: Callable[P, T]) -> Callable[P, T]:
    """For code that builds programs. A signal handler finds eager mode, and so does a caller that it interrupts."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with _InCallersContext():
            return copy_context().run(function, *args, **kwargs)

    return run
