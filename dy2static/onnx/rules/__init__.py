"""How each op is spelled in ONNX, by the same families as `ir.ops`."""

from . import composites, elementwise, indexing, layout, linalg, lists, random, reduce, transcendental  # noqa: F401
from .registry import RULES

__all__ = ["RULES"]
