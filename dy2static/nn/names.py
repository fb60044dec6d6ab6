"""Names that are unique in the process, such as `linear_0.w_0`. Optimizers key their state by them.

This module is not converted, so a name that a trace uses up is no reason to trace again.
"""

from __future__ import annotations

import collections
import re
from contextvars import ContextVar

from dy2static.executor import locks

_everywhere = collections.defaultdict[str, int](int)
used = ContextVar("used", default=_everywhere)  # A dry run counts in a copy.
_counting = locks.awaited_by_fork()
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")


def unique(stem: str) -> str:
    return f"{stem}_{serial(stem)}"


def snake_case(name: str) -> str:
    return _WORD_START.sub("_", name).lower()


def serial(stem: str = "") -> int:
    with _counting:
        counts = used.get()
        counts[stem] += 1
        return counts[stem] - 1
