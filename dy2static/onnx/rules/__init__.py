"""How each op is spelled in ONNX, by the same families as `ir.ops`."""

from . import composites, elementwise, indexing, layout, linalg, lists, random, reduce, transcendental, trigonometry
from .registry import RULES

__all__ = [
    "RULES",
    "composites",
    "elementwise",
    "indexing",
    "layout",
    "linalg",
    "lists",
    "random",
    "reduce",
    "transcendental",
    "trigonometry",
]
