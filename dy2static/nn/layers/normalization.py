"""Normalisation layers."""

from __future__ import annotations

import math
from typing import Any

from dy2static.ir.errors import user_error

from ...tensor.box import Tensor
from ...tensor.typing import DeviceLike, DTypeLike
from .. import functional
from ..functional.arguments import channel_axis
from ..functional.typing import PerAxis
from ..initializer import Constant
from ..layer import Layer
from ..parameter import ParamAttr, ParamAttrLike, Parameter
from .activations import activation_named

__all__ = ["BatchNorm", "BatchNorm1D", "BatchNorm2D", "GroupNorm", "InstanceNorm2D", "LayerNorm", "SyncBatchNorm"]


class _Normalization(Layer):
    def _affine(
        self, features: int, weight_attr: ParamAttrLike, bias_attr: ParamAttrLike, device: DeviceLike | None = None
    ) -> tuple[Parameter | None, Parameter | None]:
        weight = self.create_parameter([features], weight_attr, default_initializer=Constant(1.0), device=device)
        return weight, self.create_parameter([features], bias_attr, is_bias=True, device=device)

    def _require_rank(self, input: Tensor, ranks: tuple[int, ...]) -> None:
        if input.ndim not in ranks:
            raise ValueError(f"{type(self).__name__} takes a tensor of rank {list(ranks)}, but got rank {input.ndim}")


class LayerNorm(_Normalization):
    """Normalises over the last axes. The weight and the bias are flat, whatever the number of those."""

    def __init__(
        self,
        normalized_shape: PerAxis,
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike = None,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        sizes = normalized_shape if isinstance(normalized_shape, (list, tuple)) else [normalized_shape]
        self._normalized_shape, self._epsilon = tuple(map(int, sizes)), epsilon
        attrs = (weight_attr, bias_attr if bias else False) if elementwise_affine else (False, False)
        self.weight, self.bias = self._affine(math.prod(self._normalized_shape), attrs[0], attrs[1], device)

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={list(self._normalized_shape)}, epsilon={self._epsilon}"


class GroupNorm(_Normalization):
    """Normalises each group of channels of each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike = None,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        if num_groups < 1 or num_channels % num_groups:
            raise user_error(ValueError, f"{num_channels} channels do not divide into {num_groups} groups")
        self._num_groups, self._num_channels = num_groups, num_channels
        self._epsilon, self._data_format = epsilon, data_format
        attrs = (weight_attr, bias_attr) if affine else (False, False)
        self.weight, self.bias = self._affine(num_channels, attrs[0], attrs[1], device)

    def forward(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format)

    def extra_repr(self) -> str:
        return f"num_groups={self._num_groups}, num_channels={self._num_channels}, epsilon={self._epsilon}"


class InstanceNorm2D(_Normalization):
    """Normalises each channel of each image. It keeps no running statistics, so `momentum` has none to move."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_features, self._epsilon, self._data_format = num_features, epsilon, data_format
        self.scale, self.bias = self._affine(num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        self._require_rank(input, (4,))
        return functional.instance_norm(
            input, weight=self.scale, bias=self.bias, eps=self._epsilon, data_format=self._data_format
        )

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class _BatchNorm(_Normalization):
    """As in Paddle, the running statistics are parameters that are not trainable."""

    _ranks: tuple[int, ...] = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        momentum: float,
        epsilon: float,
        weight_attr: ParamAttrLike,
        bias_attr: ParamAttrLike,
        data_format: str,
        use_global_stats: bool | None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__(dtype=dtype)
        channel_axis(data_format, 2)
        self._num_features, self._momentum, self._epsilon = num_features, momentum, epsilon
        self._data_format, self._use_global_stats = data_format, use_global_stats
        self.weight, self.bias = self._affine(num_features, weight_attr, bias_attr)
        self._mean = self.create_parameter([num_features], ParamAttr(initializer=Constant(0.0), trainable=False))
        self._variance = self.create_parameter([num_features], ParamAttr(initializer=Constant(1.0), trainable=False))

    def _normalized(self, input: Tensor, training: bool, use_global_stats: bool | None) -> Tensor:
        self._require_rank(input, self._ranks)
        state = self._mean, self._variance, self.weight, self.bias
        return functional.batch_norm(
            input, *state, training, self._momentum, self._epsilon, self._data_format, use_global_stats
        )

    def forward(self, input: Tensor) -> Tensor:
        return self._normalized(input, self.training, self._use_global_stats)

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}"


class BatchNorm1D(_BatchNorm):
    """Normalises each channel of [N, C] or [N, C, L] over the batch, and keeps running statistics."""

    _ranks = (2, 3)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCL",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, use_global_stats)


class BatchNorm2D(_BatchNorm):
    """Normalises each channel of [N, C, H, W] over the batch, and keeps running statistics."""

    _ranks = (4,)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, use_global_stats)


class SyncBatchNorm(BatchNorm2D):
    """Exists so that model code can ask whether a layer is one. Statistics are not shared between processes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise user_error(NotImplementedError, "SyncBatchNorm is not supported; use BatchNorm2D")


class BatchNorm(_BatchNorm):
    """Batch normalisation for any rank, followed by the function of `nn.functional` that `act` names.

    `is_test` and `use_global_stats` make it use the running statistics while training too, and
    `trainable_statistics` the batch's in evaluation too. `in_place` and the model average change no result.
    """

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__(num_channels, momentum, epsilon, param_attr, bias_attr, data_layout, use_global_stats, dtype)
        self._act = act and activation_named(act)
        self._is_test, self._trainable_statistics = is_test, trainable_statistics
        self._mean.name = moving_mean_name or self._mean.name
        self._variance.name = moving_variance_name or self._variance.name

    def forward(self, input: Tensor) -> Tensor:
        learns = (self.training and not self._is_test) or self._trainable_statistics
        result = self._normalized(input, learns, self._use_global_stats or None)
        return self._act(result) if self._act else result
