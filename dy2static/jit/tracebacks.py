"""Pointing warnings and tracebacks at the user's code. DY2STATIC_FULL_TRACEBACK keeps our frames too."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from dy2static.ir.errors import Span, is_library_module

P = ParamSpec("P")
T = TypeVar("T")

_warned: set[tuple[Span | None, str]] = set()


def warn_at(at: Span | None, message: str) -> None:
    warnings.warn_explicit(message, UserWarning, at.file if at else "<unknown>", at.line if at else 0)


def warn_once(at: Span | None, problem: str, heading: str, detail: Exception | str) -> None:
    if (at, problem) not in _warned:
        _warned.add((at, problem))
        warn_at(at, f"{heading} {detail}")


def hiding_our_frames(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def hiding(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            error.__traceback__ = without_our_frames(error.__traceback__)
            raise

    return hiding


def without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    if os.environ.get("DY2STATIC_FULL_TRACEBACK"):
        return traceback
    kept: list[TracebackType] = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        if not is_library_module(module := traceback.tb_frame.f_globals.get("__name__")) and module != "contextlib":
            # The frame of a block that was outlined into a function replaces that of the function around it.
            outer = kept[-1].tb_frame.f_code if kept else None
            if outer and outer.co_name == code.co_name and any(each is code for each in outer.co_consts):
                kept.pop()
            kept.append(traceback)
        traceback = traceback.tb_next
    filtered = None
    for entry in reversed(kept):
        filtered = TracebackType(filtered, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return filtered
