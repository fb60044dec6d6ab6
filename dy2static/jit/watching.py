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

from .concrete_program import Compiled

# A call looks only at `is_diverted`, which holds if conversion is disabled or any thread has a watcher.
switch = SimpleNamespace(enabled=True, watchers=0, is_diverted=False)
_switching = threading.Lock()


class Watcher:
    def __init__(self) -> None:
        self.fallbacks_by_cache: dict[object, Any] = {}

    def converts(self, function: Any) -> bool:
        """If not, the function runs eagerly. This overrides `enable_to_static`."""
        return True

    def program_for(self, cache: Any, name: str, program: Compiled) -> Compiled:
        """What the function should run in place of what its cache has found."""
        return program

    def refused(self, name: str, error: ConversionError, cut: Any) -> None:
        """Called instead of the warning, with the `Cut` if one was made."""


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
