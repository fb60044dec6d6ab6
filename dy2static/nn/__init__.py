"""Layers, and what they are built from."""

from . import functional, initializer
from .clip import ClipGradByGlobalNorm
from .containers import LayerList, Sequential
from .layer import Layer
from .layers import GELU, BatchNorm1D, BatchNorm2D, Conv2D, Dropout, Embedding, LayerNorm, Linear, ReLU, Sigmoid, Tanh

__all__ = [
    "GELU",
    "BatchNorm1D",
    "BatchNorm2D",
    "ClipGradByGlobalNorm",
    "Conv2D",
    "Dropout",
    "Embedding",
    "Layer",
    "LayerList",
    "LayerNorm",
    "Linear",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Tanh",
    "functional",
    "initializer",
]
