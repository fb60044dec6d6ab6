"""Switches that say what is converted."""

from __future__ import annotations

from collections.abc import Iterable
from types import ModuleType
from typing import Any

from ..runtime.objects import callees
from . import watching


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every converted function runs eagerly."""
    watching.set_switch(enabled=bool(enable_to_static_bool))


def not_to_static(func: Any = None) -> Any:
    """Leave a function's source as it is. It is still traced, so it cannot branch on a tensor."""
    if func is None:
        return not_to_static
    getattr(func, "__func__", func)._not_to_static = True
    return func


def ignore_module(modules: Iterable[ModuleType]) -> None:
    """Treat every function of these modules as if it had `not_to_static`."""
    callees.ignored_modules.update(module.__name__ for module in modules)
