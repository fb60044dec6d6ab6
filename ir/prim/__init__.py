"""Composite ops, and their lowering to primitives."""

from .activations import gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax, sqrt
from .composite import composite
from .convolution import conv2d
from .losses import cross_entropy2, softmax_cross_entropy
from .lowering import lower, switches, to_prim
from .statistics import batch_norm, group_norm, instance_norm, layer_norm, logsumexp, moments, reduce_mean
from .structure import concat_list, dropout, embedding, expand, fill_any_like, split, take_along_axis, tile

__all__ = [
    "batch_norm",
    "composite",
    "concat_list",
    "conv2d",
    "cross_entropy2",
    "dropout",
    "embedding",
    "expand",
    "fill_any_like",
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
    "sigmoid",
    "silu",
    "softmax",
    "softmax_cross_entropy",
    "split",
    "sqrt",
    "switches",
    "take_along_axis",
    "tile",
    "to_prim",
]
