"""The layers of the Transformer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from dy2static.ir.errors import user_error

from ...tensor import creation, elementwise
from ...tensor.box import Tensor
from ...tensor.typing import Integer
from ..containers import LayerList
from ..layer import Layer
from ..parameter import ParamAttrLike
from .activations import activation_named
from .attention import AttentionCache, MultiHeadAttention, StaticCache
from .basic import Dropout, Linear
from .normalization import LayerNorm

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]


PartAttrs: TypeAlias = ParamAttrLike | list[ParamAttrLike] | tuple[ParamAttrLike, ...]  # For all parts, or for each.
DecoderCache: TypeAlias = tuple[AttentionCache, AttentionCache]


def _per_part(attr: PartAttrs, count: int) -> list[ParamAttrLike]:
    """One parameter attribute for each attention, and a last for the feed-forward part."""
    if isinstance(attr, (list, tuple)) and len(attr) != count:
        raise user_error(ValueError, f"expected one parameter attribute or {count}, but got {len(attr)}")
    return list(attr) if isinstance(attr, (list, tuple)) else [attr] * count


class _Block(Layer):
    """Attentions and then a feed-forward part, each with dropout, a residual connection and a normalisation."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: PartAttrs = None,
        bias_attr: PartAttrs = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self._config = {
            "d_model": d_model,
            "nhead": nhead,
            "dim_feedforward": dim_feedforward,
            "dropout": dropout,
            "activation": activation,
            "attn_dropout": attn_dropout,
            "act_dropout": act_dropout,
            "normalize_before": normalize_before,
            "weight_attr": weight_attr,
            "bias_attr": bias_attr,
            "layer_norm_eps": layer_norm_eps,
        }
        self.normalize_before, self.activation = normalize_before, activation_named(activation)
        parts = len(self._attentions) + 1
        *attention_attrs, attrs = zip(_per_part(weight_attr, parts), _per_part(bias_attr, parts), strict=True)
        rate = dropout if attn_dropout is None else attn_dropout
        for name, (weight, bias) in zip(self._attentions, attention_attrs, strict=True):
            self.add_sublayer(name, MultiHeadAttention(d_model, nhead, rate, weight_attr=weight, bias_attr=bias))
        self.linear1 = Linear(d_model, dim_feedforward, *attrs)
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, *attrs)
        for part in range(1, parts + 1):
            self.add_sublayer(f"norm{part}", LayerNorm(d_model, layer_norm_eps))
        for part in range(1, parts + 1):
            self.add_sublayer(f"dropout{part}", Dropout(dropout))

    def _pre_norm(self, part: int, x: Tensor) -> Tensor:
        return getattr(self, f"norm{part}")(x) if self.normalize_before else x

    def _add_residual(self, part: int, x: Tensor, change: Tensor) -> Tensor:
        total: Tensor = x + getattr(self, f"dropout{part}")(change)
        return total if self.normalize_before else getattr(self, f"norm{part}")(total)

    def _attend(
        self, part: int, x: Tensor, memory: Tensor | None, mask: Tensor | None, cache: AttentionCache | None
    ) -> tuple[Tensor, AttentionCache | None]:
        attention, query = getattr(self, self._attentions[part - 1]), self._pre_norm(part, x)
        source = query if memory is None else memory
        if cache is None:
            return self._add_residual(part, x, attention(query, source, source, mask)), None
        change, cache = attention(query, source, source, mask, cache)
        return self._add_residual(part, x, change), cache

    def _feed_forward(self, part: int, x: Tensor) -> Tensor:
        hidden = self.activation(self.linear1(self._pre_norm(part, x)))
        return self._add_residual(part, x, self.linear2(self.dropout(hidden)))


class TransformerEncoderLayer(_Block):
    """Self-attention and a feed-forward part. With a cache, it returns the new one too."""

    _attentions = ("self_attn",)
    self_attn: MultiHeadAttention

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: AttentionCache | None = None) -> Any:
        src, cache = self._attend(1, src, None, src_mask, cache)
        src = self._feed_forward(2, src)
        return src if cache is None else (src, cache)

    def gen_cache(self, src: Tensor) -> AttentionCache:
        """An empty cache for a batch as large as that of `src`."""
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to `memory` and a feed-forward part. With a cache, it returns the new one too."""

    _attentions = ("self_attn", "cross_attn")
    self_attn: MultiHeadAttention
    cross_attn: MultiHeadAttention

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: DecoderCache | None = None,
    ) -> Any:
        self_cache, cross_cache = (None, None) if cache is None else cache
        tgt, self_cache = self._attend(1, tgt, None, tgt_mask, self_cache)
        tgt, cross_cache = self._attend(2, tgt, memory, memory_mask, cross_cache)
        tgt = self._feed_forward(3, tgt)
        return tgt if cache is None else (tgt, (self_cache, cross_cache))

    def gen_cache(self, memory: Tensor) -> DecoderCache:
        """An empty cache for the self-attention, and the keys and values of `memory`."""
        return self.self_attn.gen_cache(memory), self.cross_attn.gen_cache(memory, memory, StaticCache)


class _Stack(Layer):
    def __init__(self, first: Any, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.layers = LayerList([type(first)(**first._config) if depth else first for depth in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, others: tuple[Tensor, ...], masks: dict[str, Tensor | None], cache: Any) -> Any:
        caches = []
        for depth, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *others, **masks)
            else:
                x, new = layer(x, *others, **masks, cache=cache[depth])
                caches.append(new)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, caches)

    def _caches(self, source: Tensor) -> list[Any]:
        layers: Any = self.layers
        return [layer.gen_cache(source) for layer in layers]


class TransformerEncoder(_Stack):
    """`encoder_layer`, new layers made with the same arguments, and then `norm`."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self, src: Tensor, src_mask: Tensor | None = None, cache: Sequence[AttentionCache] | None = None
    ) -> Any:
        return self._run(src, (), {"src_mask": src_mask}, cache)

    def gen_cache(self, src: Tensor) -> list[AttentionCache]:
        """An empty cache for each layer."""
        return self._caches(src)


class TransformerDecoder(_Stack):
    """`decoder_layer`, new layers made with the same arguments, and then `norm`."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Sequence[DecoderCache] | None = None,
    ) -> Any:
        return self._run(tgt, (memory,), {"tgt_mask": tgt_mask, "memory_mask": memory_mask}, cache)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Each layer's pair of caches, or with `do_zip` all the first ones and all the second ones."""
        caches = self._caches(memory)
        return list(zip(*caches, strict=True)) if do_zip else caches


class Transformer(Layer):
    """An encoder and a decoder, each ending in a `LayerNorm`."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: PartAttrs = None,
        bias_attr: PartAttrs = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead = d_model, nhead
        shared = d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout, normalize_before
        weights, biases = _for_decoder(weight_attr), _for_decoder(bias_attr)
        if custom_encoder is None:
            encoding = TransformerEncoderLayer(*shared, weights[::2], biases[::2])
            custom_encoder = TransformerEncoder(encoding, num_encoder_layers, LayerNorm(d_model))
        if custom_decoder is None:
            decoding = TransformerDecoderLayer(*shared, weights, biases)
            custom_decoder = TransformerDecoder(decoding, num_decoder_layers, LayerNorm(d_model))
        self.encoder, self.decoder = custom_encoder, custom_decoder

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Any:
        return self.decoder(tgt, self.encoder(src, src_mask=src_mask), tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: Integer) -> Any:
        """The mask that lets each position see only itself and earlier ones."""
        places = creation.arange(length)
        return elementwise.where(places > places.unsqueeze(1), creation.full([], -math.inf, self._dtype), 0.0)


def _for_decoder(attr: PartAttrs) -> list[ParamAttrLike]:
    """Of two attributes, the first serves both attentions."""
    attrs = list(attr) if isinstance(attr, (list, tuple)) else [attr]
    return _per_part([attrs[0]] * (3 - len(attrs)) + attrs, 3)
