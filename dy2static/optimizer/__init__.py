"""Optimizers, and in `lr` the schedules for their learning rates."""

from . import lr
from .algorithms import SGD, Adam, AdamW, Momentum, RMSProp
from .optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]
