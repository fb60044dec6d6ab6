"""Composite ops, and their lowering to primitives."""

from .activations import gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax, sqrt
from .composite import composite
from .convolution import conv2d
from .doubling import count_below, scan
from .factorizations import cholesky, diagonal_numbers, singular_values, solve, triangular_solve
from .losses import cross_entropy2, softmax_cross_entropy
from .lowering import lower, switches, to_prim
from .statistics import batch_norm, group_norm, instance_norm, layer_norm, logsumexp, moments, reduce_mean
from .structure import (
    concat_list,
    dropout,
    embedding,
    expand,
    fill_any_like,
    flat_positions,
    sort,
    split,
    take_along_axis,
    tile,
)
from .trigonometry import acos, asin, atan, cosh, sinh, tan

__all__ = [
    "acos",
    "asin",
    "atan",
    "batch_norm",
    "cholesky",
    "composite",
    "concat_list",
    "conv2d",
    "cosh",
    "count_below",
    "cross_entropy2",
    "diagonal_numbers",
    "dropout",
    "embedding",
    "expand",
    "fill_any_like",
    "flat_positions",
    "gelu",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "logsumexp",
    "lower",
    "moments",
    "reduce_mean",
    "relu",
    "scan",
    "sigmoid",
    "silu",
    "singular_values",
    "sinh",
    "softmax",
    "softmax_cross_entropy",
    "solve",
    "sort",
    "split",
    "sqrt",
    "switches",
    "take_along_axis",
    "tan",
    "tile",
    "to_prim",
    "triangular_solve",
]
