"""Algorithms from values to values, which the fronts share."""

from . import complex_linalg  # noqa: F401 (It registers itself.)
