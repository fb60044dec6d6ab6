"""Importing this registers every built-in VJP."""

from . import composites, convolution, elementwise, factorizations, indexing, layout, linalg, reduce, trigonometry

__all__ = [
    "composites",
    "convolution",
    "elementwise",
    "factorizations",
    "indexing",
    "layout",
    "linalg",
    "reduce",
    "trigonometry",
]
