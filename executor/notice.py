"""Telling someone at a terminal that the wait is a compilation."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

PATIENCE_SECONDS = 2.0
_PAUSE_SECONDS = 0.2


class _Wait(threading.local):
    """Tracing, forward and backward are compiled at different moments. With only short pauses, they are one wait."""

    start = end = -float("inf")
    subject = ""
    is_under_way = False

    def __init__(self) -> None:
        self.was_announced = threading.Event()


_wait = _Wait()


@contextlib.contextmanager
def compiling(function_name: str = "") -> Iterator[None]:
    if _wait.is_under_way or not _is_terminal():
        yield
        return
    now = time.monotonic()
    if now - _wait.end > _PAUSE_SECONDS:
        _wait.start, _wait.subject, _wait.was_announced = now, "a program", threading.Event()
    if function_name:
        _wait.subject = f"`{function_name}`"
    timer = threading.Timer(_wait.start + PATIENCE_SECONDS - now, _announce, (_wait.subject, _wait.was_announced))
    with contextlib.suppress(RuntimeError):  # No thread can be started.
        timer.start()
    _wait.is_under_way = True
    try:
        yield
    finally:
        timer.cancel()
        _wait.is_under_way, _wait.end = False, time.monotonic()


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # There is none, or it is closed.
        return False


def _announce(subject: str, was_announced: threading.Event) -> None:
    if not was_announced.is_set():
        was_announced.set()
        with contextlib.suppress(OSError, ValueError):
            print(f"dy2static: compiling {subject}; later calls will not wait for this.", file=sys.stderr, flush=True)
