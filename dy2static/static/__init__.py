"""Describing the inputs of a static program."""

from .input_spec import InputSpec

__all__ = ["InputSpec"]
