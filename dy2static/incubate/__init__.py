"""Paddle's experimental API."""

from . import jit

__all__ = ["jit"]
