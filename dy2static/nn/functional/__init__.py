"""The functions that layers are made of."""

from ...tensor.elementwise import tanh
from .common import linear, embedding, one_hot, sequence_mask, dropout, dropout2d
from .classification import cross_entropy, softmax_with_cross_entropy, nll_loss, label_smooth
from .resampling import interpolate, upsample, pixel_shuffle, unfold
from .pooling import max_pool1d, max_pool2d, avg_pool1d, avg_pool2d, adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_max_pool1d, adaptive_max_pool2d
from .activations import relu, leaky_relu, prelu, relu6, hardtanh, hardsigmoid, hardswish, elu, selu, softplus, log_sigmoid, mish, sigmoid, silu, swish, glu, gelu, softmax, log_softmax
from .convolution import conv1d, conv2d, conv1d_transpose, conv2d_transpose
from .attention import scaled_dot_product_attention
from .normalization import layer_norm, batch_norm, group_norm, instance_norm
from .padding import pad
from .losses import mse_loss, square_error_cost, l1_loss, smooth_l1_loss, kl_div, binary_cross_entropy, binary_cross_entropy_with_logits
from .similarity import normalize, cosine_similarity

__all__ = ["adaptive_avg_pool1d","adaptive_avg_pool2d","adaptive_max_pool1d","adaptive_max_pool2d","avg_pool1d","avg_pool2d","batch_norm","binary_cross_entropy","binary_cross_entropy_with_logits","conv1d","conv1d_transpose","conv2d","conv2d_transpose","cosine_similarity","cross_entropy","dropout","dropout2d","elu","embedding","gelu","glu","group_norm","hardsigmoid","hardswish","hardtanh","instance_norm","interpolate","kl_div","l1_loss","label_smooth","layer_norm","leaky_relu","linear","log_sigmoid","log_softmax","max_pool1d","max_pool2d","mish","mse_loss","nll_loss","normalize","one_hot","pad","pixel_shuffle","prelu","relu","relu6","scaled_dot_product_attention","selu","sequence_mask","sigmoid","silu","smooth_l1_loss","softmax","softmax_with_cross_entropy","softplus","square_error_cost","swish","tanh","unfold","upsample",]
