"""The functions that layers are made of."""

from ...tensor.elementwise import tanh
from .activations import gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax
from .common import conv2d, dropout, embedding, linear, one_hot
from .losses import cross_entropy, mse_loss
from .normalization import batch_norm, group_norm, instance_norm, layer_norm

__all__ = [
    "batch_norm",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "mse_loss",
    "one_hot",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
]
