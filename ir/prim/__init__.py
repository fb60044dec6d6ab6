"""Composite ops, and their lowering to primitives."""

from .activations import gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax, sqrt
from .chain_rule import absorbing_multiply, track_discards
from .complex import angle, complex_function
from .composite import composite
from .convolution import conv2d
from .determinants import det, slogdet
from .doubling import count_below, scan, search_sorted
from .elementary import acosh, asinh, cbrt, hypot, rel_entr, sinc, xlog1py, xlogy
from .error_functions import erfc, erfcinv, erfcx, erfinv, log_ndtr, ndtr, ndtri
from .factorizations import FAILS, cholesky, diagonal_numbers, identity_like, solve, triangular_solve
from .gamma_functions import beta, betaln, digamma, gamma, gammaln
from .losses import cross_entropy2, softmax_cross_entropy
from .lowering import lower, switches, to_prim
from .singular import singular_values, svd
from .statistics import batch_norm, group_norm, instance_norm, layer_norm, logsumexp, moments, reduce_mean, vector_norm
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
    "FAILS",
    "absorbing_multiply",
    "acos",
    "acosh",
    "angle",
    "asin",
    "asinh",
    "atan",
    "batch_norm",
    "beta",
    "betaln",
    "cbrt",
    "cholesky",
    "complex_function",
    "composite",
    "concat_list",
    "conv2d",
    "cosh",
    "count_below",
    "cross_entropy2",
    "det",
    "diagonal_numbers",
    "digamma",
    "dropout",
    "embedding",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "expand",
    "fill_any_like",
    "flat_positions",
    "gamma",
    "gammaln",
    "gelu",
    "group_norm",
    "hypot",
    "identity_like",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "log_ndtr",
    "log_softmax",
    "logsumexp",
    "lower",
    "moments",
    "ndtr",
    "ndtri",
    "reduce_mean",
    "rel_entr",
    "relu",
    "scan",
    "search_sorted",
    "sigmoid",
    "silu",
    "sinc",
    "singular_values",
    "sinh",
    "slogdet",
    "softmax",
    "softmax_cross_entropy",
    "solve",
    "sort",
    "split",
    "sqrt",
    "svd",
    "switches",
    "take_along_axis",
    "tan",
    "tile",
    "to_prim",
    "track_discards",
    "triangular_solve",
    "vector_norm",
    "xlog1py",
    "xlogy",
]
