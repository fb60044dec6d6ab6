"""Small things that model files import: working on nested tensors, and `download`."""

from . import download
from .structures import flatten, map_structure

__all__ = ["download", "flatten", "map_structure"]
