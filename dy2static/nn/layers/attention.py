"""Multi-head attention."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from dy2static.ir.errors import user_error
from dy2static.ir.types import dtype_kind

from ...tensor import creation, manipulation
from ...tensor.box import Tensor
from ...tensor.linalg import matmul
from ...tensor.typing import DTypeLike
from .. import functional
from ..layer import Layer
from ..parameter import ParamAttrLike
from .basic import Linear

_BLOCKED = 1e9  # Finite, so that a query that may see no key still gets numbers.


class Cache(NamedTuple):
    """The keys and values of the steps so far, [batch, heads, steps, features]. Each call appends its own."""

    k: Tensor
    v: Tensor


class StaticCache(NamedTuple):
    """Keys and values that are computed once, such as those of an encoder's output."""

    k: Tensor
    v: Tensor


AttentionCache: TypeAlias = Cache | StaticCache


def _convert_attention_mask(attn_mask: Tensor | None, dtype: DTypeLike) -> Any:
    """What to add to the scores. A bool or integer mask is 1 where attention is allowed."""
    if attn_mask is None or attn_mask.dtype == dtype:
        return attn_mask
    if dtype_kind(attn_mask.dtype) == "f":
        return attn_mask.astype(dtype)
    return (attn_mask.astype(dtype) - 1.0) * (1e4 if dtype == "float16" else _BLOCKED)


class MultiHeadAttention(Layer):
    """Attention over [batch, length, features].

    Returns the output, followed by the weights if `need_weights`, and by the new cache if one is given.
    """

    Cache = Cache
    StaticCache = StaticCache

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim < 1 or embed_dim % num_heads:
            raise user_error(ValueError, f"{embed_dim} features do not divide into {num_heads} heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)
        self.k_proj = Linear(self.kdim, embed_dim, weight_attr, bias_attr)
        self.v_proj = Linear(self.vdim, embed_dim, weight_attr, bias_attr)
        self.out_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)

    def _heads(self, x: Tensor) -> Any:
        if x.ndim != 3:
            raise ValueError(f"attention takes tensors [batch, length, features], but got rank {x.ndim}")
        return x.reshape([*x.shape[:2], self.num_heads, self.head_dim]).transpose([0, 2, 1, 3])

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The projected keys and values, as [batch, heads, length, features]."""
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: type[AttentionCache] = Cache) -> AttentionCache:
        """A `StaticCache` of the projected key and value, or a `Cache`: empty without `value`, else of the two."""
        if type is StaticCache:
            return StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return Cache(key, value)
        shape = [key.shape[0], self.num_heads, 0, self.head_dim]
        return Cache(creation.zeros(shape, key.dtype), creation.zeros(shape, key.dtype))

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: AttentionCache | None = None) -> Any:
        q = self._heads(self.q_proj(query))
        k, v = cache if isinstance(cache, StaticCache) else self.compute_kv(key, value)
        if isinstance(cache, Cache):
            k, v = cache = Cache(manipulation.concat([cache.k, k], 2), manipulation.concat([cache.v, v], 2))
        elif cache is not None and not isinstance(cache, StaticCache):
            raise TypeError(f"the cache must come from gen_cache, but got {type(cache).__name__}")
        return (q, k, v) if cache is None else (q, k, v, cache)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: AttentionCache | None = None,
    ) -> Any:
        key, value = query if key is None else key, query if value is None else value
        q, k, v, *new_cache = self._prepare_qkv(query, key, value, cache)
        scores = matmul(q * self.head_dim**-0.5, k, transpose_y=True)
        if attn_mask is not None:
            scores = scores + _convert_attention_mask(attn_mask, scores.dtype)
        weights = functional.softmax(scores)
        if self.dropout:
            weights = functional.dropout(weights, self.dropout, training=self.training)
        output = self.out_proj(matmul(weights, v).transpose([0, 2, 1, 3]).flatten(2))
        extras = [weights, *new_cache] if self.need_weights else new_cache
        return (output, *extras) if extras else output
