"""The functions that layers are made of."""

from ...tensor.elementwise import tanh
from .activations import gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax
from .attention import scaled_dot_product_attention
from .common import dropout, dropout2d, embedding, linear, one_hot, sequence_mask
from .convolution import conv1d, conv1d_transpose, conv2d, conv2d_transpose
from .losses import cross_entropy, mse_loss
from .normalization import batch_norm, group_norm, instance_norm, layer_norm
from .padding import pad
from .pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from .similarity import cosine_similarity, normalize

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout2d",
    "embedding",
    "gelu",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "normalize",
    "one_hot",
    "pad",
    "relu",
    "scaled_dot_product_attention",
    "sequence_mask",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
]
