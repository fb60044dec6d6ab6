"""What Paddle has not yet settled on."""

from . import jit

__all__ = ["jit"]
