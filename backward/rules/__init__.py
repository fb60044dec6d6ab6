"""Importing this registers every built-in VJP."""

from . import composites, elementwise, indexing, layout, linalg, reduce

__all__ = ["composites", "elementwise", "indexing", "layout", "linalg", "reduce"]
