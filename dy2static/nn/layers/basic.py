"""Linear maps, lookups, dropout and changes of shape."""

from __future__ import annotations

from typing import Any, TypeVar

from dy2static.ir.errors import user_error

from ...tensor import manipulation
from ...tensor.box import Tensor
from ...tensor.typing import Axes, DeviceLike, DTypeLike
from .. import functional
from ..layer import Layer
from ..parameter import ParamAttrLike, as_parameter, as_settings

__all__ = ["Bilinear", "Dropout", "Dropout2D", "Embedding", "Flatten", "Identity", "Linear"]


T = TypeVar("T")


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: T) -> T:
        return input


class Flatten(Layer):
    """Merges the axes from `start_axis` to `stop_axis`."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, input: Tensor) -> Tensor:
        return manipulation.flatten(input, self.start_axis, self.stop_axis)


class Linear(Layer):
    """x @ weight + bias."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.weight.shape[0]}, out_features={self.weight.shape[1]}, dtype={self._dtype}"


class Bilinear(Layer):
    """A bilinear form of two vectors for each output, plus a bias."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return functional.bilinear(x1, x2, self.weight, self.bias)


class Embedding(Layer):
    """A learned vector for each index. `_weight` gives the starting table, which `_freeze` keeps from learning."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike = None,
        weight_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise user_error(ValueError, f"padding_idx {padding_idx} is not one of {num_embeddings} rows")
        self._num_embeddings, self._embedding_dim, self._padding_idx = num_embeddings, embedding_dim, padding_idx
        self._options = max_norm, norm_type, sparse, scale_grad_by_freq
        shape = [num_embeddings, embedding_dim]
        if _weight is None:
            self.weight = self.create_parameter(shape, weight_attr, device=device)
        elif _weight.shape == shape:
            self.weight = as_parameter(
                _weight.to(device=device, dtype=dtype), as_settings(weight_attr), f"{self._full_name}.w_0"
            )
        else:
            raise user_error(ValueError, f"`_weight` must have shape {shape}, but has {_weight.shape}")
        if padding_idx is not None:
            self.weight.detach()[padding_idx] = 0
        if _freeze:
            self.weight.stop_gradient = True

    def forward(self, x: Tensor) -> Tensor:
        return functional.embedding(x, self.weight, self._padding_idx, *self._options)

    def extra_repr(self) -> str:
        padding = "" if self._padding_idx is None else f", padding_idx={self._padding_idx}"
        return f"{self._num_embeddings}, {self._embedding_dim}{padding}"


class Dropout(Layer):
    """Zeroes elements at random while training."""

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: Axes = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.p, self.inplace, self.axis, self.mode = p, inplace, axis, mode

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, self.axis, self.training, self.inplace, self.mode)

    def extra_repr(self) -> str:
        return f"p={self.p}, axis={self.axis}, mode={self.mode}"


class Dropout2D(Layer):
    """Zeroes whole channels of images at random while training."""

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__()
        self.p, self.data_format = p, data_format

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout2d(input, self.p, self.training, self.data_format)

    def extra_repr(self) -> str:
        return f"p={self.p}"
