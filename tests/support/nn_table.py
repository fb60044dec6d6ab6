"""Ways to apply the functions of `nn.functional`, in the format of `op_table`."""

import dy2static as ds
from dy2static.nn import functional as F

from .op_table import Entry


def labels():
    return ds.to_tensor([2, 0])


def chances(x):
    return F.sigmoid(x)


M, ROW, IMAGE = (2, 3), (3,), (1, 2, 4, 5)
TABLE = [
    Entry("max_pool2d", lambda x: F.max_pool2d(x, 3, 2, 1), [IMAGE]),
    Entry("max_pool2d-ceil_mode", lambda x: F.max_pool2d(x, 2, ceil_mode=True), [IMAGE]),
    Entry("max_pool2d-large", lambda x: F.max_pool2d(x, (2, 26), 2), [(1, 1, 2, 28)]),
    Entry("avg_pool2d", lambda x: F.avg_pool2d(x, 3, 2, 1), [IMAGE]),
    Entry("avg_pool2d-same", lambda x: F.avg_pool2d(x, 3, 2, "SAME"), [IMAGE]),
    Entry("avg_pool2d-inclusive", lambda x: F.avg_pool2d(x, 3, 2, 1, exclusive=False), [IMAGE]),
    Entry(
        "conv2d_transpose",
        lambda x, w: F.conv2d_transpose(x, w, None, 2, 1, 1),
        [(1, 2, 2, 3), (2, 1, 3, 3)],
        fixed_axes=2,
    ),
    Entry("conv2d-sequence", lambda x, w: F.conv1d(x, w, None, 2, [0, 1]), [(1, 2, 5), (2, 2, 2)], fixed_axes=1),
    Entry("take-adaptive_avg_pool2d", lambda x: F.adaptive_avg_pool2d(x, (3, 2)), [IMAGE]),
    Entry("take-adaptive_max_pool2d", lambda x: F.adaptive_max_pool2d(x, (3, 2)), [IMAGE]),
    Entry("take-reflect", lambda x: F.pad(x, [2, 1], "reflect"), [(1, 2, 3)]),
    Entry("take-nearest", lambda x: F.interpolate(x, [3, 7]), [IMAGE]),
    Entry("take-bilinear", lambda x: F.interpolate(x, [8, 2], mode="bilinear"), [IMAGE]),
    Entry("take-bicubic", lambda x: F.interpolate(x, [2, 10], mode="bicubic"), [(1, 1, 4, 5)]),
    Entry("take-nll_loss", lambda x: F.nll_loss(x, labels()), [M]),
    Entry("update_slice-pad", lambda x: F.pad(x, [1, 0, 0, 2], value=3.0), [M]),
    Entry("where-relu6", lambda x: F.relu6(x * 4), [M]),
    Entry("where-hardswish", lambda x: F.hardswish(x * 2), [M]),
    Entry("where-hardsigmoid", lambda x: F.hardsigmoid(x, 0.5), [M]),
    Entry("where-prelu", F.prelu, [M, ROW]),
    Entry("where-smooth_l1_loss", F.smooth_l1_loss, [M, M]),
    Entry("expm1-elu", F.elu, [M]),
    Entry("log1p-softplus", lambda x: F.softplus(x, 2, 2), [M]),
    Entry("log1p-log_sigmoid", F.log_sigmoid, [M]),
    Entry(
        "log1p-binary_cross_entropy_with_logits",
        lambda x: F.binary_cross_entropy_with_logits(x, ds.full_like(x, 0.25)),
        [M],
    ),
    Entry("log-binary_cross_entropy", lambda x: F.binary_cross_entropy(chances(x), ds.full_like(x, 0.25)), [M]),
    Entry("kl_div", lambda x: F.kl_div(x, ds.full_like(x, 0.25), "batchmean"), [M]),
    Entry("log_softmax-label_smoothing", lambda x: F.cross_entropy(x, labels(), label_smoothing=0.25), [M]),
    Entry("vector_norm-normalize", F.normalize, [M]),
    Entry("square_root-cosine_similarity", F.cosine_similarity, [M, M]),
    Entry(
        "softmax-attention",
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.5),
        [(1, 3, 2, 2)] * 3,
    ),
]
