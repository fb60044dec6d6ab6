"""Importing this registers every built-in VJP."""

from . import (
    complex,
    composites,
    convolution,
    determinants,
    elementwise,
    factorizations,
    indexing,
    layout,
    library,
    linalg,
    reduce,
    special,
    trigonometry,
)

__all__ = [
    "complex",
    "composites",
    "convolution",
    "determinants",
    "elementwise",
    "factorizations",
    "indexing",
    "layout",
    "library",
    "linalg",
    "reduce",
    "special",
    "trigonometry",
]
