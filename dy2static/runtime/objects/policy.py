"""What a capture may assume, and what earlier traces of the function have seen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ...core.speculation import Speculation


@dataclass(frozen=True)
class Sequel:
    """What a function that has been cut is seen to do with a part's results."""

    writes: bool = False  # To one of them, in place.
    differentiates_twice: bool = False


@dataclass(frozen=True)
class Policy:
    ruled_out: frozenset[Speculation] = frozenset()
    required: frozenset[Speculation] = frozenset()  # Never ruled out, whatever is refused.
    shapes: Mapping[int, tuple[int, ...]] = field(default_factory=dict)  # Declared, by identity. -1 is any size.
    differentiated: frozenset[str] = frozenset()  # The paths of the arguments whose gradients are wanted.
    tracks_inputs: bool = False  # Whether gradients may flow into all that have declared shapes.
    has_fallback: bool = False  # Whether a refusal costs only speed, so that it had better come soon.
    sequel: Sequel | None = None  # For a part of a function that has been cut.

    def allows(self, speculation: Speculation) -> bool:
        return speculation not in self.ruled_out

    def without(self, *speculations: Speculation) -> Policy:
        return replace(self, ruled_out=self.ruled_out.union(speculations))

    def allowing(self, *speculations: Speculation) -> Policy:
        return replace(self, ruled_out=self.ruled_out.difference(speculations))


@dataclass
class History:
    """The profile of one function, by the path to each outside value."""

    numbers: dict[str, set[float]] = field(default_factory=dict)
    sizes: dict[tuple[str, int], list[int]] = field(default_factory=dict)
    patience: int = 3  # The value of a number at which it becomes an input.
    steps: int = 0  # Of all the traces of the latest capture.
    lists: dict[str, dict[int, tuple[int, ...]]] = field(default_factory=dict)  # Lengths, by a hash of the numbers.
    varying_numbers: set[str] = field(default_factory=set)  # Inputs from the first trace on.
    inspected_lists: set[str] = field(default_factory=set)  # Those that are read as well as appended to.
    takes_views: bool = False  # Whether a trace has made an array over the memory of an opaque object.
    answers: dict[tuple[object, ...], object] = field(
        default_factory=dict
    )  # Of cached functions, and what `Guards.note` has noted. They last for one capture.
    # If given, an object keeps the path by which any trace first reached it. It is held, so that its identity lasts.
    paths: dict[int, tuple[object, str]] | None = None
