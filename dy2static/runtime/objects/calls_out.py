"""What a trace knows of the Python that its program calls, which may change the outside world."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from dy2static.ir.errors import Span

from .journal import Location


@dataclass(eq=False)
class Handover:
    """Where a host call is given an array that the function has made."""

    at: Span | None
    seems_kept: bool = False
    is_written_later: bool = False


@dataclass
class CallsOut:
    has_begun: bool = False
    is_replayable: bool = True  # Whether the only effects so far are calls whose results a second run can be given.
    read_after: dict[Location, None] = field(default_factory=dict)  # The outside locations that are read from then on.
    assigned: dict[Location, Span | None] = field(default_factory=dict)  # Those that its source shows it to assign to.
    mutated: dict[int, object] = field(default_factory=dict)  # The containers and tensors that it changes, likewise.
    # What a call that is given a differentiated value can reach, and whether its source shows a change to that.
    fed: list[tuple[object, bool]] = field(default_factory=list)
    # Once the trace is complete: those that it relies on, by their owners' positions among the call's objects.
    relied_on: list[tuple[type[Location], int, object]] = field(default_factory=list)
    awaited: list[tuple[type[Location], int, object]] = field(default_factory=list)  # Of those, what it only reads.
    only_waits_at: Span | None = None  # A loop that does nothing but look at a flag.
    handovers: dict[object, Handover] = field(default_factory=dict)
    handed: dict[int, tuple[object, list[Handover]]] = field(default_factory=dict)  # By the identity of each array.

    def note_write(self, *groups: Iterable[int]) -> None:
        """To an array that may be any of those with these identities."""
        for key in itertools.chain(*groups):
            for handover in self.handed[key][1] if key in self.handed else ():
                handover.is_written_later = True
