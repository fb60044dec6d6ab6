"""From a program to its gradient."""

from . import rules
from .append import append_backward, propagate
from .registry import VJPS, Patch, vjp

__all__ = ["VJPS", "Patch", "append_backward", "propagate", "rules", "vjp"]
