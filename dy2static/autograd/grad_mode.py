"""Turning the recording of gradients off and on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, Self, TypeVar, overload

from dy2static.ir.dispatch import grad_enabled

P = ParamSpec("P")
T = TypeVar("T")


def is_grad_enabled() -> bool:
    """Whether ops are recorded for backward."""
    return grad_enabled.get()


class _GradMode:
    """A context manager and a decorator."""

    def __init__(self, mode: bool) -> None:
        self.mode = mode
        self.outer: list[bool] = []

    def __enter__(self) -> Self:
        self.outer.append(grad_enabled.get())
        grad_enabled.set(self.mode)
        return self

    def __exit__(self, *exception: object) -> None:
        grad_enabled.set(self.outer.pop())

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        mode = self.mode

        @functools.wraps(function)
        def in_mode(*args: P.args, **kwargs: P.kwargs) -> T:
            with _GradMode(mode):
                return function(*args, **kwargs)

        return in_mode


@overload
def no_grad(function: None = None) -> _GradMode: ...
@overload
def no_grad(function: Callable[P, T]) -> Callable[P, T]: ...
def no_grad(function: Callable[P, T] | None = None) -> _GradMode | Callable[P, T]:
    """Record nothing for backward, in a `with` block or a decorated function."""
    return _GradMode(False) if function is None else _GradMode(False)(function)


def enable_grad() -> _GradMode:
    """Record again inside `no_grad`."""
    return _GradMode(True)


class _SwitchedMode(_GradMode):
    """In force from the moment it is made."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> Self:
        return self if self.outer else super().__enter__()

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        if self.outer:
            self.__exit__()
        return super().__call__(function)


def set_grad_enabled(mode: bool) -> _GradMode:
    """Record, or not, from now on; or only in a `with` block or a decorated function."""
    return _SwitchedMode(bool(mode))
