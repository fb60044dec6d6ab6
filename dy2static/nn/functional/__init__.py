"""The functions that layers are made of."""

# ruff: noqa: F403
from ...tensor.elementwise import tanh
from ...tensor.signatures import make_castable as _make_castable
from . import (
    activations,
    classification,
    common,
    convolution,
    losses,
    normalization,
    pooling,
    resampling,
    sequences,
    similarity,
    volumes,
    warping,
)
from .activations import *
from .attention import scaled_dot_product_attention
from .classification import *
from .common import *
from .convolution import *
from .losses import *
from .normalization import *
from .padding import pad
from .pooling import *
from .resampling import *
from .sequences import *
from .similarity import *
from .volumes import *
from .warping import *

__all__ = ["pad", "scaled_dot_product_attention", "tanh"]
__all__ += activations.__all__
__all__ += classification.__all__
__all__ += common.__all__
__all__ += convolution.__all__
__all__ += losses.__all__
__all__ += normalization.__all__
__all__ += pooling.__all__
__all__ += resampling.__all__
__all__ += sequences.__all__
__all__ += similarity.__all__
__all__ += volumes.__all__
__all__ += warping.__all__
_make_castable(globals(), __all__)
