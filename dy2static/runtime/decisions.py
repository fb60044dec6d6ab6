"""A record of what a trace made of each condition and loop in the user's code, for `explain`."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from dy2static.ir.errors import is_library_module

from . import branches


@dataclass
class LoopRun:
    """One time that the trace came to a loop. It may unroll some iterations before it rolls the rest."""

    unrolled: int = 0
    is_rolled: bool = False
    is_long: bool = False  # Whether it was rolled only to keep the program short.


@dataclass
class Decisions:
    """A condition's place is its code and the offset of its instruction. Its answer is None if it is traced."""

    conditions: dict[tuple[CodeType, str, int], set[bool | None]] = field(default_factory=dict)
    loops: dict[tuple[CodeType, str], list[LoopRun]] = field(default_factory=dict)


# The keys hold a file's name as well, since code objects compare equal without regard to it.
recording: ContextVar[Decisions | None] = ContextVar("recording", default=None)


def truth(value: Any) -> Any:
    return _noted(branches.truth(value))


def decided(value: Any) -> Any:
    return _noted(branches.decided(value))


def _noted(answer: Any) -> Any:
    record, frame = recording.get(), sys._getframe(2)
    if record is not None and not is_library_module(frame.f_globals.get("__name__")):
        place = frame.f_code, frame.f_code.co_filename, frame.f_lasti
        record.conditions.setdefault(place, set()).add(answer if isinstance(answer, bool) else None)
    return answer


def loop_run(body: CodeType | None) -> LoopRun:
    """For the loop to fill in."""
    record, run = recording.get(), LoopRun()
    if record is not None and body is not None:
        record.loops.setdefault((body, body.co_filename), []).append(run)
    return run
