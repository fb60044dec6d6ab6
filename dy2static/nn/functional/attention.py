"""Attention."""

from __future__ import annotations

import math

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error

from ...tensor.arguments import fill_value
from ...tensor.box import Tensor, read, wrap
from ...tensor.linalg import matmul
from ...tensor.typing import Real
from .activations import softmax
from .arguments import floating, unsupported
from .common import dropout


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: Real | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """softmax(query @ key.T * scale + mask) @ value, for tensors [batch, length, heads, features].

    The mask broadcasts to [batch, heads, queries, keys]; a bool one is True where attention is allowed.
    `is_causal` lets query i see keys 0 to i. With `enable_gqa`, neighbouring query heads may share a key head.
    """
    if backend not in (None, "math"):
        raise unsupported(f"the backend {backend!r}")
    if is_causal and attn_mask is not None:
        raise user_error(ValueError, "give either `attn_mask` or `is_causal`, not both")
    given = floating(query, "query"), floating(key, "key"), floating(value, "value")
    if {each.rank for each in given} not in ({3}, {4}):
        shapes = ", ".join(str(list(each.shape)) for each in given)
        raise user_error(ValueError, f"expected tensors [batch, length, heads, features], but got {shapes}")
    last = given[0].rank - 1
    q, k, v = (ops.move_axis(each, last - 1, last - 2) for each in given)
    k, v = (_for_each_head(each, q.size(-3), enable_gqa) for each in (k, v))
    scores = read(matmul(wrap(q), wrap(k), transpose_y=True)) * _scale(scale, q)
    if is_causal:
        scores = ops.where(ops.arange(k.size(-2)) <= ops.unsqueeze(ops.arange(q.size(-2)), [1]), scores, -math.inf)
    elif attn_mask is not None:
        scores, mask = ops.broadcast_together(scores, read(attn_mask, "attn_mask"))
        scores = ops.where(mask, scores, -math.inf) if mask.dtype.kind == "b" else scores + ops.cast(mask, q.dtype)
    weights = dropout(softmax(wrap(scores)), dropout_p, training=training)
    return wrap(ops.move_axis(read(matmul(weights, wrap(v))), last - 2, last - 1))


def _scale(scale: Real | None, q: Value) -> Value:
    if scale is not None:
        return fill_value(scale, q.dtype)
    features = q.size(-1)
    if isinstance(features, int):
        return q.like(max(features, 1) ** -0.5)
    return 1 / ops.sqrt(ops.cast(ops.maximum(features, features.like(1)), q.dtype))


def _for_each_head(x: Value, heads: Size, may_share: bool) -> Value:
    *batch, own, length, features = x.sizes
    if ops.same_size(own, heads) is True:
        return x
    fits = ops.same_size(heads % own, 0) if may_share else ops.same_size(heads, own)
    ops.require(fits, ValueError, "{} query heads cannot attend to {} key or value heads", heads, own)
    shared = ops.broadcast_to(ops.unsqueeze(x, [x.rank - 2]), [*batch, own, heads // own, length, features])
    return ops.reshape(shared, [*batch, heads, length, features])
