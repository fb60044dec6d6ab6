"""Locks in a process that may fork."""

from __future__ import annotations

import os
import threading
from contextlib import AbstractContextManager


def awaited_by_fork() -> AbstractContextManager[bool]:
    """A reentrant lock that `fork` waits for. A child could otherwise find it held by a thread that it does not have.

    These locks last for ever. Where two are held at once, the outer one must be the later made.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):  # Windows cannot fork.
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
