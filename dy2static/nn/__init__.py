"""Layers, and what they are built from."""

# ruff: noqa: F403
from . import clip, containers, functional, initializer, layers, utils
from .clip import *
from .containers import *
from .layer import Layer
from .layers.activations import *
from .layers.attention import MultiHeadAttention, _convert_attention_mask  # noqa: F401 (Model files call it.)
from .layers.basic import *
from .layers.cells import *
from .layers.convolution import *
from .layers.losses import *
from .layers.normalization import *
from .layers.pooling import *
from .layers.recurrent import *
from .layers.resizing import *
from .layers.transformer import *

__all__ = ["Layer", "MultiHeadAttention", "functional", "initializer", "utils"]
__all__ += clip.__all__
__all__ += containers.__all__
__all__ += layers.activations.__all__
__all__ += layers.basic.__all__
__all__ += layers.cells.__all__
__all__ += layers.convolution.__all__
__all__ += layers.losses.__all__
__all__ += layers.normalization.__all__
__all__ += layers.pooling.__all__
__all__ += layers.recurrent.__all__
__all__ += layers.resizing.__all__
__all__ += layers.transformer.__all__
