"""Tools that show what conversion made of a call. `ds.jit` exports them."""

from .checking import check
from .explaining import explain
from .profiling import profile

__all__ = ["check", "explain", "profile"]
