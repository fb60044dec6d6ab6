"""Gradients inside a converted function."""
