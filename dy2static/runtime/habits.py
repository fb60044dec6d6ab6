"""What the traces of one function pass on to the next."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Habits:
    """What earlier traces of the same function have taught, by the path to each outside value."""

    numbers: dict[str, set[Any]] = field(default_factory=dict)
    sizes: dict[tuple[str, int], list[int]] = field(default_factory=dict)
    varying_numbers: set[str] = field(default_factory=set)  # Those that a class lists in its `_varying_numbers`.
    inspected_lists: set[str] = field(default_factory=set)
    differentiated: set[str] = field(default_factory=set)  # Arguments whose arrays are inputs, among tensors too.
    answers: dict[Any, Any] = field(default_factory=dict)  # Of cached functions, for the trace under way.
    # If given, an object keeps the path by which any trace first reached it. It is held, so that its identity lasts.
    paths: dict[int, tuple[object, str]] | None = None
    promotes_numbers: bool = True
    promotes_sizes: bool = True
    rolls_loops: bool = True
    follows_views: bool = False  # Whether an outside array that is a view is read through its base.
    merges_arrays: bool = True  # By value, where a branch or loop decides which one a name refers to.
    rolls_early: bool = True  # A loop over arrays, after few steps.
    skips_cleared_gradients: bool = True
    traces_flags: bool = False  # Whether the program computes `stop_gradient`, because it depends on the path.
    tracks_arrays: bool = False  # Whether gradients may flow into arrays from outside.
    traces_arrays: bool = False  # If not, NumPy's arrays are constants, as they are to code on tensors.
