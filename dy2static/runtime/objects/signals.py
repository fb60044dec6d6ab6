"""Putting off Python's signal handlers until a point at which their exceptions can be dealt with."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import threading
from collections.abc import Callable
from types import FrameType
from typing import Self, TypeAlias

Handler: TypeAlias = Callable[[int, FrameType | None], object]

_NUMBERS = range(1, _signal.NSIG)  # The wrappers in `signal` would take longer than a small program.


class Signals:
    """In a `with` block, handlers run through `run`. Only the main thread has any."""

    def __init__(self) -> None:
        self.handlers: dict[int, Handler] = {}
        self.is_active = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            found = zip(_NUMBERS, map(_signal.getsignal, _NUMBERS), strict=True)
            self.handlers = {number: handler for number, handler in found if callable(handler)}
            for number in self.handlers:
                _signal.signal(number, self)
        self.is_active = True
        return self

    def __exit__(self, *_: object) -> None:
        self.is_active = False
        for number, handler in self.handlers.items():
            if _signal.getsignal(number) is self:
                _signal.signal(number, handler)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        (self.run if self.is_active else self.handlers[number])(number, frame)

    def run(self, number: int, frame: FrameType | None) -> None:
        raise NotImplementedError


class HeldSignals(Signals):
    """They wait for `deliver`, or for the end of the block."""

    def __init__(self) -> None:
        super().__init__()
        self.waiting: dict[int, FrameType | None] = {}

    def run(self, number: int, frame: FrameType | None) -> None:
        self.waiting[number] = frame

    def deliver(self) -> None:
        while self.waiting:
            number = next(iter(self.waiting))
            self.handlers[number](number, self.waiting.pop(number))

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.deliver()
