"""The ATen ops that have rules of ours: those of the core, and those that stay whole for a fast kernel."""

from . import creation, indexing, joining, layers, pointwise, recurrent, reductions, views  # noqa: F401
from .registry import RULES

__all__ = ["RULES"]
