"""Showing the user's frames in a traceback, and not ours, unless DY2STATIC_FULL_TRACEBACK is set."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from dy2static.ir.errors import is_library_module

P = ParamSpec("P")
T = TypeVar("T")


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
            # A block that was moved into a function of its own stands for the frame that it was written in.
            if (
                kept
                and any(each is code for each in kept[-1].tb_frame.f_code.co_consts)
                and kept[-1].tb_frame.f_code.co_name == code.co_name
            ):
                kept.pop()
            kept.append(traceback)
        traceback = traceback.tb_next
    filtered = None
    for entry in reversed(kept):
        filtered = TracebackType(filtered, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return filtered
