"""Image models and the ops of detectors."""

from . import models, ops

__all__ = ["models", "ops"]
