"""Where a trace keeps its own view of the user's objects, so that other threads see nothing of it."""

from __future__ import annotations

import threading
from collections.abc import Container, Hashable
from typing import Any

from dy2static.ir.dispatch import handler
from dy2static.ir.errors import ConversionError


class Overlay:
    """`values` has what the variables, globals and attributes of the `owners` hold in the trace, by their locations.

    A container is replaced by a copy instead, which the trace may change as it likes.
    Code that is not converted reads the real objects, so a location can be `lent` to it: it then holds the trace's
    value until the trace ends. That is allowed only if there is no other thread.
    """

    def __init__(self, owners: Container[int]) -> None:
        self.owners = owners
        self.values: dict[Hashable, Any] = {}
        self.lent: dict[Any, Any] = {}  # With what each held before.

    def restore(self) -> None:
        for location, value in self.lent.items():
            location.store(value)


def overlay() -> Overlay | None:
    found: Overlay | None = getattr(handler.get(), "overlay", None)
    return found


def is_alone() -> bool:
    return threading.active_count() == 1


def seen_by_threads(what: str) -> ConversionError:
    return ConversionError(
        f"{what} cannot be traced while other threads are running.",
        why="The trace would have to put its own values in your objects, where they might see them.",
        fix="Pass what it needs as a plain argument, or make the first call before starting threads.",
    )
