"""Showing the user's frames in a traceback, and not ours, unless DY2STATIC_FULL_TRACEBACK is set."""

from __future__ import annotations

import os
from types import TracebackType

from dy2static.ir.errors import is_library_module


def without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    if os.environ.get("DY2STATIC_FULL_TRACEBACK"):
        return traceback
    kept: list[TracebackType] = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        if not is_library_module(traceback.tb_frame.f_globals.get("__name__")):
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
