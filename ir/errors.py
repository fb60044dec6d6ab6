"""Source locations, and errors that point at the user's line."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple, Self, TypeVar

E = TypeVar("E", bound=BaseException)

_API_MODULES = ("dy2static.tensor.", "dy2static.core.box", "dy2static.core.number", "dy2static.nn.functional.")


class Span(NamedTuple):
    """A line of the user's code, and the public function that it called."""

    file: str
    line: int
    function: str
    api: str = ""

    def describe(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        heading = f"  {self.file}:{self.line}, in {self.function}"
        return f"{heading}\n    {source}" if source else heading


def is_library_module(name: object) -> bool:
    return isinstance(name, str) and (name == "dy2static" or name.startswith("dy2static."))


def is_between(name: object) -> bool:
    """Whether it is a module whose frames only lead from the user's code to ours."""
    return isinstance(name, str) and name.partition(".")[0] in ("contextlib", "torch")


def user_location() -> Span | None:
    """The innermost frame that is neither ours nor PyTorch's."""
    frame: FrameType | None = sys._getframe(1)
    api = ""
    while frame is not None:
        module = frame.f_globals.get("__name__")
        name = frame.f_code.co_name
        if not is_library_module(module) and not is_between(module):
            return Span(frame.f_code.co_filename, frame.f_lineno, name, api.strip("_"))
        if str(module).startswith(_API_MODULES) and name[0] != "<" and (name[0] != "_" or name.endswith("__")):
            api = name
        frame = frame.f_back
    return None


def locate(error: E, op_name: str, at: Span | None, final: bool = False) -> E:
    """Make `error` name the op and the user's line. A later call replaces an earlier one, unless that was `final`."""
    if "_is_final" in error.__dict__:
        return error
    if final:
        error.__dict__["_is_final"] = True
    reason = error.__dict__.setdefault("_reason", str(error))
    error.__dict__["_location"] = at
    name = at.api if at and at.api else op_name
    heading = f"{name}: {reason}" if name else reason
    error.args = (f"{heading}\n{at.describe()}" if at else heading,)
    return error


def user_error(kind: type[E], reason: str) -> E:
    """An error about the call that the user is making now."""
    return locate(kind(reason), "", user_location())


class ConversionError(Exception):
    """The code is valid in eager mode, but a static program could not behave the same way."""

    origin: Span | None = None  # Where the trouble began, if that is before the line that it shows at.
    # The calls that led to it, outermost first: each one's file, and the lines of the blocks that it was in.
    trail: Sequence[tuple[str, Sequence[int]]] = ()

    def __init__(self, problem: str, why: str = "", fix: str = "", at: Span | None = None) -> None:
        self.problem, self.why, self.fix = problem, why, fix
        self.at = at or user_location()
        super().__init__(problem, why, fix, self.at)

    def _restated(self, at: Span | None = None, why: str | None = None, fix: str | None = None) -> Self:
        """A copy without the traceback. By default it points at the line that the user is running."""
        copy = type(self)(self.problem, self.why if why is None else why, self.fix if fix is None else fix, at)
        copy.trail = self.trail
        return copy

    def __str__(self) -> str:
        lines = [self.problem, self.at and self.at.describe(), self.why and f"  {self.why}"]
        return "\n".join(line for line in [*lines, self.fix and f"  Fix: {self.fix}"] if line)
