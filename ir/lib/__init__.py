"""Algorithms from values to values, which the fronts share."""
