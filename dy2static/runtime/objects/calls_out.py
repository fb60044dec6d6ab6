"""What a trace knows of the Python that its program calls, which may change the outside world."""

from __future__ import annotations

from dataclasses import dataclass, field

from dy2static.ir.errors import Span

from .journal import Location


@dataclass
class CallsOut:
    has_begun: bool = False
    is_replayable: bool = True  # Whether the only effects so far are calls whose results a second run can be given.
    read_after: dict[Location, None] = field(default_factory=dict)  # The outside locations that are read from then on.
    assigned: dict[Location, Span | None] = field(default_factory=dict)  # Those that its source shows it to assign to.
    mutated: dict[int, object] = field(default_factory=dict)  # The containers and tensors that it changes, likewise.
    # Once the trace is complete: those that it relies on, by their owners' positions among the call's objects.
    relied_on: list[tuple[type[Location], int, object]] = field(default_factory=list)
    awaited: list[tuple[type[Location], int, object]] = field(default_factory=list)  # Of those, what it only reads.
    only_waits_at: Span | None = None  # A loop that does nothing but look at a flag.
