"""Image models, the ops of detectors, and transforms of images."""

from . import models, ops

__all__ = ["models", "ops"]
