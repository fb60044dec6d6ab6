"""What a trace knows of which object each box is. See merging/lineage.py."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dy2static.ir.dispatch import Value
from dy2static.ir.program import Block

from ...core.box import Box
from ...core.front import Viewer
from ...core.views import Step


@dataclass(frozen=True)
class Site:
    """One box of the trace. In a lineage, its number is followed by `depth` iteration numbers and `count` sizes."""

    viewer: Viewer | None
    depth: int = 0
    count: int = 0
    outside: int | None = None  # Its position among the call's objects.
    shape: tuple[int | None, ...] = ()  # Of a root. The sizes fill its gaps.
    steps: Callable[[Sequence[int]], list[Step]] | None = None  # Of a view: from its root, given the sizes.


@dataclass
class Lineages:
    are_carried: bool
    sites: list[Site] = field(default_factory=list)
    iterations: dict[Block, Value] = field(default_factory=dict)  # The number of the one under way, in a loop's body.
    # These go by the identities of boxes, which they keep alive.
    numbers: dict[int, tuple[Box, int]] = field(default_factory=dict)  # Of sites.
    merged: dict[int, tuple[Box, Value]] = field(default_factory=dict)  # What a branch, a loop or a list has given.
    proxies: dict[int, tuple[Box, Box]] = field(default_factory=dict)  # What each stands for, in a derivative.
    containers: dict[int, tuple[object, object]] = field(default_factory=dict)  # The same, for the copies of those.
    # A root that its library may have made a view instead: the box that it would be of, and the step that asks.
    undecided: dict[int, tuple[Box, Value, Box, Step]] = field(default_factory=dict)
