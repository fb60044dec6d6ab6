"""Optimisations that every executor wants."""

import os

from ..program import Program
from ..verify import verify
from .dead_code import remove_dead_code
from .invariants import hoist_loop_invariants
from .simplify import simplify
from .sizes import share_sizes

__all__ = ["hoist_loop_invariants", "optimize", "remove_dead_code", "simplify", "verify_if_asked"]


def verify_if_asked(program: Program) -> None:
    """Verify between passes, if DY2STATIC_VERIFY is set."""
    if os.environ.get("DY2STATIC_VERIFY"):
        verify(program)


def optimize(program: Program) -> None:
    for each in (remove_dead_code, simplify, share_sizes, hoist_loop_invariants, simplify, remove_dead_code):
        each(program.body)
        verify_if_asked(program)
