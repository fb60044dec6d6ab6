"""Importing this registers every built-in VJP."""

from . import (
    composites,
    convolution,
    determinants,
    elementwise,
    factorizations,
    indexing,
    layout,
    linalg,
    reduce,
    special,
    trigonometry,
)

__all__ = [
    "composites",
    "convolution",
    "determinants",
    "elementwise",
    "factorizations",
    "indexing",
    "layout",
    "linalg",
    "reduce",
    "special",
    "trigonometry",
]
