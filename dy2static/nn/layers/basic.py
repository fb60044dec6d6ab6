"""The built-in layers."""

from __future__ import annotations

import math
from typing import Any

from ...tensor import creation
from ...tensor.box import Tensor, is_building_by_hand, lasting
from .. import functional
from ..functional.arguments import per_axis
from ..initializer import Constant, Normal
from ..layer import Layer


class Linear(Layer):
    """x @ weight + bias."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)


class Embedding(Layer):
    """A learned vector for each index."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._padding_idx = padding_idx
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)
        if padding_idx is not None:
            self.weight.detach()[padding_idx] = 0

    def forward(self, x: Tensor) -> Tensor:
        return functional.embedding(x, self.weight, self._padding_idx)


class Conv2D(Layer):
    """A convolution over images [N, C, H, W]."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        self._geometry = (stride, padding, dilation, groups)
        window = per_axis(kernel_size, 2, "kernel_size")
        start = Normal(0.0, math.sqrt(2 / (in_channels * math.prod(window))))
        self.weight = self.create_parameter(
            [out_channels, in_channels // groups, *window], weight_attr, None, False, start
        )
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.weight, self.bias, *self._geometry)


class _Normalization(Layer):
    def __init__(self, features: int, epsilon: float, weight_attr: Any, bias_attr: Any) -> None:
        super().__init__()
        self._epsilon = epsilon
        self.weight = self.create_parameter([features], weight_attr, default_initializer=Constant(1.0))
        self.bias = self.create_parameter([features], bias_attr, is_bias=True)


class LayerNorm(_Normalization):
    """Normalises over the last axes."""

    def __init__(
        self,
        normalized_shape: Any,
        epsilon: float = 1e-5,
        *,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        self._shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
        super().__init__(math.prod(self._shape), epsilon, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self._shape, self.weight, self.bias, self._epsilon)


class BatchNorm1D(_Normalization):
    """Normalises each channel of [N, C] or [N, C, L] over the batch, and keeps running statistics."""

    _ranks: tuple[int, ...] = (2, 3)
    _mean: Tensor
    _variance: Tensor

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, weight_attr, bias_attr)
        self._momentum, self._data_format, self._use_global_stats = momentum, data_format, use_global_stats
        for buffer, fill in (("_mean", creation.zeros), ("_variance", creation.ones)):
            self.register_buffer(
                buffer, lasting(fill, [num_features]) if is_building_by_hand() else fill([num_features])
            )

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            raise ValueError(
                f"{type(self).__name__} takes a tensor of rank {list(self._ranks)}, but got rank {input.ndim}"
            )
        state = self._mean, self._variance, self.weight, self.bias
        return functional.batch_norm(
            input, *state, self.training, self._momentum, self._epsilon, self._data_format, self._use_global_stats
        )


class BatchNorm2D(BatchNorm1D):
    """Normalises each channel of [N, C, H, W] over the batch, and keeps running statistics."""

    _ranks = (4,)


class Dropout(Layer):
    """Zeroes elements at random while training."""

    def __init__(
        self, p: float = 0.5, *, axis: Any = None, mode: str = "upscale_in_train", name: str | None = None
    ) -> None:
        super().__init__()
        self.p, self.axis, self.mode = p, axis, mode

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, self.axis, self.training, mode=self.mode)


class _Activation(Layer):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class ReLU(_Activation):
    """max(x, 0)."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x)


class Sigmoid(_Activation):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.sigmoid(x)


class Tanh(_Activation):
    """The hyperbolic tangent."""

    def forward(self, x: Tensor) -> Any:
        return functional.tanh(x)


class GELU(Layer):
    """x times the normal distribution function of x."""

    def __init__(self, approximate: bool = False, name: str | None = None) -> None:
        super().__init__()
        self._approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return functional.gelu(x, self._approximate)
