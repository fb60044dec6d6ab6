"""Importing this registers every built-in VJP."""

from . import composites, elementwise, factorizations, indexing, layout, linalg, reduce, trigonometry

__all__ = ["composites", "elementwise", "factorizations", "indexing", "layout", "linalg", "reduce", "trigonometry"]
