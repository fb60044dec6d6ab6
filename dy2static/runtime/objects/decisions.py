"""A record of what a trace made of each condition and loop in the user's code, for `explain`."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType, FrameType

from dy2static.ir.errors import ConversionError, is_library_module


@dataclass
class LoopRun:
    """One time that the trace came to a loop. It may unroll some iterations before it rolls the rest."""

    unrolled: int = 0
    is_rolled: bool = False
    is_long: bool = False  # Whether it was rolled only to keep the program short.
    obstacle: ConversionError | None = None  # Why it could not be rolled.


@dataclass
class Decisions:
    """A condition's key is its code and the offset of its instruction. Its answer is None if it is traced.

    The keys hold a file's name as well, since code objects compare equal without regard to it.
    """

    conditions: dict[tuple[CodeType, str, int], set[bool | None]] = field(default_factory=dict)
    loops: dict[tuple[CodeType, str], list[LoopRun]] = field(default_factory=dict)

    def note_condition(self, frame: FrameType, answer: object) -> None:
        if not is_library_module(frame.f_globals.get("__name__")):
            key = frame.f_code, frame.f_code.co_filename, frame.f_lasti
            self.conditions.setdefault(key, set()).add(answer if isinstance(answer, bool) else None)

    def loop_run(self, body: CodeType | None) -> LoopRun:
        """For the loop to fill in."""
        run = LoopRun()
        if body is not None:
            self.loops.setdefault((body, body.co_filename), []).append(run)
        return run
