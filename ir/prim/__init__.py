"""Composite ops, and their lowering to primitives."""

from .activations import gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax
from .composite import composite
from .convolution import conv2d
from .losses import softmax_cross_entropy
from .lowering import lower, switches, to_prim
from .statistics import batch_norm, group_norm, instance_norm, layer_norm, logsumexp, moments, reduce_mean
from .structure import concat_list, dropout, embedding, fill_any_like, split, take_along_axis

__all__ = [
    "batch_norm",
    "composite",
    "concat_list",
    "conv2d",
    "dropout",
    "embedding",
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
    "switches",
    "take_along_axis",
    "to_prim",
]
