"""Products, convolutions, pools, normalisations, attention and losses. They stay whole, for their fast kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dy2static.ir import dims, ops, prim
from dy2static.ir.dispatch import Op, Value, grad_enabled, setting
from dy2static.ir.lib import linalg
from dy2static.ir.lib.arranging import flat, repeat
from dy2static.ir.ops.linalg import Pair
from dy2static.ir.prim import pooling
from dy2static.ir.prim.statistics import element_count
from dy2static.ir.prim.transposed_convolution import conv2d_transpose
from dy2static.ir.types import BOOL, INT64, compute_dtype

from ...core.number import Number
from ..box import TorchBox
from ..dtypes import Scalar, converted, is_float
from ..state import Declined
from .pointwise import add, computed
from .reductions import safe_softmax
from .registry import rule

_NONE, _MEAN, _SUM = range(3)  # The `reduction` of a loss.

rule("matmul mm bmm mv dot")(linalg.matmul)


@rule("linear")
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = linalg.matmul(x, ops.swap_last(weight) if weight.rank > 1 else weight)
    return product if bias is None else add(product, bias)


@rule("addmm baddbmm addmv")
def addmm(bias: Value, x: Value, y: Value, *, beta: Any = 1, alpha: Any = 1) -> Value:
    if Number in (type(beta), type(alpha)) or beta == 0:
        raise Declined
    product = linalg.matmul(x, y)
    product = product if alpha == 1 else computed(Value.__mul__, product.dtype, product, alpha)
    return add(product, bias, beta)


def _pair(given: Sequence[Any], rank: int, filler: int) -> Pair:
    """A line is an image of one row."""
    if Number in map(type, given):
        raise Declined
    return (given[0], given[-1]) if rank == 2 else (filler, given[0])


@rule("convolution")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    rank = x.rank - 2
    if rank > 2 or not is_float(x.dtype) or not dims.is_static(weight.shape) or 0 in (*x.shape, *weight.shape):
        raise Declined
    images, filters = (each if rank == 2 else ops.unsqueeze(each, [2]) for each in (x, weight))
    options = {
        "stride": _pair(stride, rank, 1),
        "padding": _pair(padding, rank, 0),
        "dilation": _pair(dilation, rank, 1),
    }
    if not transposed:
        maps = prim.conv2d(images, filters, groups=groups, **options)
    elif all(map(int.__lt__, more := _pair(output_padding, rank, 0), options["stride"])):
        maps = conv2d_transpose(images, filters, output_padding=more, groups=groups, **options)
    else:
        raise Declined
    maps = maps if bias is None else maps + ops.unsqueeze(bias, [1, 2])
    return maps if rank == 2 else ops.squeeze(maps, [2])


def _pooled(
    op: Op,
    x: Value,
    rank: int,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    **more: bool,
) -> Value:
    window, step, margin = _pair(size, rank, 1), _pair(stride or size, rank, 1), _pair(padding, rank, 0)
    leading, ends = x.sizes[:-rank], list(margin)
    images = ops.reshape(x, [*[1] * (2 - len(leading)), *leading, *[1] * (2 - rank), *x.sizes[-rank:]])
    if not is_float(x.dtype) or (ceil_mode and not dims.is_static(images.shape[2:])):
        raise Declined
    for i, extent in enumerate(images.shape[2:] if ceil_mode else ()):
        assert isinstance(extent, int)
        last = -((window[i] - extent - 2 * margin[i]) // step[i]) * step[i]  # Where the last window starts.
        if last < extent + margin[i]:
            ends[i] = max(margin[i], last + window[i] - extent - margin[i])
    pooled = op(images, size=window, stride=step, padding=(*margin, *ends), **more)
    return ops.reshape(pooled, [*leading, *pooled.sizes[-rank:]])


def _max_pool(rank: int) -> None:
    @rule(f"max_pool{rank}d")
    def max_pool(
        x: Value,
        size: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        dilation: Sequence[int] = (1,),
        ceil_mode: bool = False,
    ) -> Value:
        if set(dilation) != {1}:
            raise Declined
        return _pooled(pooling.max_pool2d, x, rank, size, stride, padding, ceil_mode)


_max_pool(1)
_max_pool(2)


@rule("avg_pool2d")
def avg_pool2d(
    x: Value,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    counts_padding = count_include_pad and any(padding)
    if divisor_override is not None or (ceil_mode and counts_padding):
        raise Declined
    return _pooled(pooling.avg_pool2d, x, 2, size, stride, padding, ceil_mode, exclusive=not counts_padding)


@rule("adaptive_avg_pool2d _adaptive_avg_pool2d")
def adaptive_avg_pool2d(x: Value, size: Sequence[Any]) -> Value:
    if Number in map(type, size) or 0 in size:
        raise Declined
    if list(size) == [1, 1]:
        return prim.reduce_mean(x, axes=(x.rank - 2, x.rank - 1), keepdim=True)
    extents: Any = x.shape[-2:]
    if not dims.is_static(extents) or any(map(int.__mod__, extents, size)):
        raise Declined
    return avg_pool2d(x, [*map(int.__floordiv__, extents, size)])


def _affine(x: Value, weight: Value | None, bias: Value | None, trailing: int = 0) -> list[Value]:
    """In the dtype of `x`, with axes to broadcast over its last ones."""
    given = (x.like(default) if each is None else ops.cast(each, x.dtype) for each, default in ((weight, 1), (bias, 0)))
    return [ops.reshape(each, [*each.sizes, *[1] * trailing]) if each.rank else each for each in given]


def _widened(x: Value) -> Value:
    return ops.cast(x, compute_dtype(x.dtype))


@rule("layer_norm")
def layer_norm(
    x: Value,
    shape: Sequence[Any],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn: bool = True,
) -> Value:
    wide, axes = _widened(x), tuple(range(x.rank - len(shape), x.rank))
    return ops.cast(prim.layer_norm(wide, *_affine(wide, weight, bias), axes=axes, epsilon=eps), x.dtype)


@rule("group_norm")
def group_norm(
    x: Value, groups: int, weight: Value | None = None, bias: Value | None = None, eps: float = 1e-5, cudnn: bool = True
) -> Value:
    batch, channels, *rest = x.sizes
    wide = ops.reshape(_widened(x), [batch, groups, channels // groups, ops.size_product(rest)])
    scale, shift = (
        ops.reshape(each, [groups, channels // groups, 1]) if each.rank else each
        for each in _affine(wide, weight, bias)
    )
    return ops.cast(ops.reshape(prim.group_norm(wide, scale, shift, axes=(2, 3), epsilon=eps), x.sizes), x.dtype)


@rule("batch_norm", takes_boxes=True)
def batch_norm(
    given: TorchBox,
    weight: TorchBox | None,
    bias: TorchBox | None,
    running_mean: TorchBox | None,
    running_var: TorchBox | None,
    training: bool,
    momentum: Scalar,
    eps: float,
    cudnn: bool,
) -> Value:
    """`momentum` is the share of the new statistics, and the running variance is the unbiased one."""
    x, trailing = _widened(given._read()), given.ndim - 2
    gain, offset = (None if each is None else each._read() for each in (weight, bias))
    scale, shift = _affine(x, gain, offset, trailing)
    axes = (0, *range(2, x.rank))
    if 0 in x.shape:
        raise Declined
    if not training:
        assert running_mean is not None and running_var is not None
        mean, variance = _affine(x, ops.detach(running_mean._read()), ops.detach(running_var._read()), trailing)
        return ops.cast((x - mean) * (scale / ops.sqrt(variance + eps)) + shift, given.dtype)
    with setting(grad_enabled, False):
        (mean, variance), count, share = (
            prim.moments(ops.detach(x), axes),
            element_count(x, axes),
            converted(momentum, x.dtype),
        )
        for running, seen in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
            if running is not None:
                old = ops.cast(running._read(), x.dtype)
                new = ops.where(count > 0, old * (1 - share) + flat(seen) * share, old)
                running._write(ops.cast(new, running.dtype))
    return ops.cast(prim.batch_norm(x, scale, shift, axes=axes, epsilon=eps), given.dtype)


@rule("scaled_dot_product_attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p:
        raise Declined
    q, k, v = map(_widened, (query, key, value))
    if enable_gqa:
        k, v = (repeat(each, q.size(-3) // each.size(-3), each.rank - 3) for each in (k, v))
    factor = 1 / ops.sqrt(element_count(q, (q.rank - 1,))) if scale is None else scale
    scores = linalg.matmul(q, ops.swap_last(k)) * factor
    if is_causal:
        is_seen = ops.arange(k.size(-2)) <= ops.unsqueeze(ops.arange(q.size(-2)), [1])
        scores = ops.where(is_seen, scores, -math.inf)
    if attn_mask is None:
        return ops.cast(linalg.matmul(prim.softmax(scores, axis=scores.rank - 1), v), query.dtype)
    shift = ops.where(attn_mask, scores.like(0), -math.inf) if attn_mask.dtype == BOOL else attn_mask
    return ops.cast(linalg.matmul(safe_softmax(add(scores, ops.cast(shift, scores.dtype)), -1), v), query.dtype)


def _classified(
    x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: Any, has_logits: bool
) -> Value:
    """The mean is over the labels that are not ignored, by their weights."""
    if target.dtype != INT64 or type(ignore_index) is not int or target.rank != x.rank - 1:
        raise Declined
    x, dtype = ops.move_axis(_widened(x), min(1, x.rank - 1), x.rank - 1), x.dtype
    for pair in zip(x.sizes, target.sizes, strict=False):
        ops.require(ops.same_size(*pair), RuntimeError, "the input has size {} where the target has {}", *pair)
    count, classes = ops.size_product(x.sizes[:-1]), x.size(-1)
    table, labels = ops.reshape(x, [count, classes]), ops.reshape(target, [count, 1])
    counts = labels.differs(ignore_index)
    labels = ops.checked_index(ops.where(counts, labels, 0), classes, wrap=False)
    losses = prim.softmax_cross_entropy(table, labels) if has_logits else -prim.take_along_axis(table, labels, 1)
    shares = x.like(1) if weight is None else ops.take(ops.detach(_widened(weight)), labels, axis=0)
    losses = ops.where(counts, losses if weight is None else losses * shares, 0)
    if reduction == _NONE:
        return ops.cast(ops.reshape(losses, target.sizes), dtype)
    total = ops.reduce_sum.over(losses)
    return ops.cast(total if reduction == _SUM else total / ops.reduce_sum.over(ops.where(counts, shares, 0)), dtype)


@rule("cross_entropy_loss")
def cross_entropy(
    x: Value,
    target: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignore_index: Any = -100,
    label_smoothing: float = 0.0,
) -> Value:
    if label_smoothing:
        raise Declined
    return _classified(x, target, weight, reduction, ignore_index, has_logits=True)


@rule("nll_loss_nd")
def nll_loss(
    x: Value, target: Value, weight: Value | None = None, reduction: int = _MEAN, ignore_index: Any = -100
) -> Value:
    return _classified(x, target, weight, reduction, ignore_index, has_logits=False)


@rule("binary_cross_entropy")
def binary_cross_entropy(x: Value, target: Value, *_: object) -> Value:
    """PyTorch's decomposition does all but this check."""
    for each in (x, target):
        is_inside = ops.reduce_min.over((each >= 0) & (each <= 1))
        ops.require(is_inside, RuntimeError, "all elements of input and target should be between 0 and 1")
    raise Declined
