"""Why a function is traced again, in the user's words."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from dy2static.ir.dispatch import grad_enabled
from dy2static.ir.errors import Span, user_location

from ..core.precision import precision
from ..core.structures import Invocation
from ..runtime.objects.reads import Change, Reads
from ..tensor import dtypes
from .concrete_program import Guard
from .names import Names, first_use, function_name
from .tracebacks import warn_at

logger = logging.getLogger("dy2static.recompiles")


@dataclass(frozen=True)
class Recompilation:
    """One trace after the first. `name` is what had changed since the nearest earlier one, and `at` what read it."""

    function: str
    name: str
    reason: str
    old: str | None
    new: str | None
    at: Span | None
    called_at: Span | None

    def __str__(self) -> str:
        caller = f" for the call at {self.called_at.file}:{self.called_at.line}" if self.called_at else ""
        heading = f"`{self.function}` is traced again{caller}, because {self.reason}"
        return f"{heading}\n{self.at.describe()}" if self.at else heading


class Assumptions:
    """What one trace assumed: its guard, and the context of its call."""

    def __init__(self, guard: Guard, call: Invocation) -> None:
        self.guard, self.called_at, self.context = guard, user_location(), _context(call)
        self.reads: Reads = vars(guard)["reads"]
        self.names = Names(call, self.reads)

    def broken_by(self, call: Invocation) -> tuple[float, Recompilation]:
        """How near this call comes to passing the guard, and what stops it."""
        called, caller, context = function_name(call.function), user_location(), _context(call)
        for progress, (name, old) in enumerate(self.context.items(), -len(context)):
            if old != (new := context[name]):
                reason = f"{name} was {old} and is now {new}"
                return progress, Recompilation(called, name, reason, old, new, None, caller)
        change = self.reads.change(self.guard, *call) or Change(0, "function", "keeps changing")
        name, text, at = self.names(change.path), change.text, change.at
        if change.other is not None:
            text = text.format(f"`{self.names(change.other)}`")
        if at is None or (self.called_at and at[:3] == self.called_at[:3]):  # It was guarded before the function began.
            at = first_use(call.function, name)
        nearness = change.progress + 1 / (1 + change.aspects)
        return nearness, Recompilation(called, name, f"`{name}` {text}", change.old, change.new, at, caller)


def _context(call: Invocation) -> dict[str, str]:
    return {
        "the number of positional arguments": str(len(call.args)),
        "the list of keyword arguments": str(list(call.kwargs)),
        "the gradient mode": "on" if grad_enabled.get() else "off",
        "`auto_cast`": str(precision.get() or "off"),
        "the default dtype": str(dtypes.defaults.dtype),
    }


def cause(earlier: Iterable[Assumptions], call: Invocation) -> Recompilation | None:
    """The reason given by the guard that comes nearest to passing."""
    broken = [each.broken_by(call) for each in earlier]
    return max(broken, key=lambda pair: pair[0])[1] if broken else None


def log(recompilation: Recompilation) -> None:
    """At INFO. DY2STATIC_LOG=recompiles lets that through, and to standard error if logging is not set up."""
    topics = {topic.strip() for topic in os.environ.get("DY2STATIC_LOG", "").split(",")} - {""}
    for unknown in sorted(topics - {"recompiles"}):
        warnings.warn(f"DY2STATIC_LOG has no topic {unknown!r}; the only one is 'recompiles'", stacklevel=2)
    if "recompiles" in topics:
        if not logger.isEnabledFor(logging.INFO):
            logger.setLevel(logging.INFO)
        if not logger.hasHandlers():  # No handler is left behind, to double the output of one that is set up later.
            print(f"dy2static: {recompilation}", file=sys.stderr)
    logger.info("%s", recompilation, extra={"recompilation": recompilation})


def warn_of_many(count: int, latest: Recompilation) -> None:
    message = (
        f"`{latest.function}` has been compiled more than {count} times, this time because {latest.reason}. "
        "DY2STATIC_LOG=recompiles gives the reason for each."
    )
    warn_at(latest.called_at, message)
