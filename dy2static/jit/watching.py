"""How a debugging tool sees the converted functions that a call reaches, at no cost while none is looking."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from dy2static.ir.dispatch import setting
from dy2static.ir.errors import ConversionError

# A call looks only at `is_diverted`, which holds if conversion is disabled or any thread has a watcher.
switch = SimpleNamespace(enabled=True, watchers=0, is_diverted=False)
_switching = threading.Lock()


class Watcher:
    def converts(self, function: Any) -> bool:
        """Otherwise the `StaticFunction` runs eagerly. Either way, `enable_to_static` has no say."""
        return True

    def program_for(self, function: Any, program: Any) -> Any:
        """What the `StaticFunction` should use in place of what its cache has found."""
        return program

    def refused(self, function: Any, error: ConversionError) -> None:
        """This takes the place of the warning."""


current: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def set_switch(enabled: bool | None = None, more_watchers: int = 0) -> None:
    with _switching:
        switch.enabled = switch.enabled if enabled is None else enabled
        switch.watchers += more_watchers
        switch.is_diverted = bool(switch.watchers) or not switch.enabled


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    set_switch(more_watchers=1)
    try:
        with setting(current, watcher):
            yield
    finally:
        set_switch(more_watchers=-1)
