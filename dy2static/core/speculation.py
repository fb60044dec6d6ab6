"""What a trace assumes in order to make a better program, and how it is told to stop assuming it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from dy2static.ir.errors import ConversionError


@dataclass(frozen=True)
class Speculation:
    """Every trace may make it, until the policy rules it out."""

    claim: str
    is_remembered: bool = True  # Whether it stays ruled out for the function's later captures.


MERGE_BY_VALUE = Speculation("nothing writes to an array that a branch or a loop has chosen")
SEPARATE_RESULTS = Speculation("the path taken has no bearing on which results share memory")
CONTAINERS_BY_VALUE = Speculation("a container that a branch or a loop has chosen can be made anew")
ROLL_EARLY = Speculation("a short loop can be rolled")
ROLL_LOOPS = Speculation("a loop with a static trip count can be rolled")
ROLL_PLAIN_LOOPS = Speculation("what a long loop on Python's numbers computes is not needed while tracing")
TABULATE = Speculation("the items of a long list can be kept in the program")
ROWS_BY_VALUE = Speculation("nothing writes to a list that the program has taken from another")
REAL_OR_COMPLEX = Speculation("what is done with eigenvalues that may be real suits complex ones too")
PROMOTE_LISTS = Speculation("a long list of numbers can be an input")
PROMOTE_NUMBERS = Speculation("a number that keeps changing can be an input")
PROMOTE_SIZES = Speculation("a size that has changed can be unknown")


class Retrace(BaseException):
    """Start again, without the speculation that failed or with a corrected history."""

    def __init__(self, failed: Speculation | None = None, correction: Callable[[], object] = bool) -> None:
        self.failed = failed
        self.correction = correction  # Runs once the trace's writes are undone.


class Refusal(ConversionError):
    """`blames` are the speculations that can cause it. The first that the trace relied on is ruled out.

    A plain `ConversionError` has the same suspects as this class: each of them makes a Python value unknown, which
    any later line may trip over.
    """

    blames: ClassVar[tuple[Speculation, ...]] = (
        REAL_OR_COMPLEX,
        PROMOTE_LISTS,
        ROLL_EARLY,
        TABULATE,
        ROLL_PLAIN_LOOPS,
        ROLL_LOOPS,
        PROMOTE_NUMBERS,
        PROMOTE_SIZES,
    )


class UnknownNumber(Refusal):
    """Python asked for the value of a traced number."""


class StaleAlias(Refusal):
    """An object is used after a write to another that it may be."""

    blames = (MERGE_BY_VALUE, *Refusal.blames)


class StaleList(StaleAlias):
    blames = (ROWS_BY_VALUE, *Refusal.blames)


class SharedContainers(Refusal):
    """Two names for one container would get a copy each."""

    blames = (CONTAINERS_BY_VALUE, *StaleList.blames)


class Untraceable(Refusal):
    """No value can make this line traceable, though it may lie on a path that a known value would rule out."""


class TooLong(Refusal):
    """Unrolling has made the program too long, and giving up a speculation would only unroll more."""

    blames = ()


class OverBudget(TooLong):
    """The capture has taken as long as it may."""
