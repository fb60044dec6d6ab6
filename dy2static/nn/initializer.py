"""Starting values for parameters. Calling an initializer on a tensor fills it."""

from __future__ import annotations

import math
from typing import Any

from ..tensor import creation, random
from ..tensor.box import Tensor

__all__ = ["Assign", "Constant", "Normal", "Uniform", "XavierUniform"]


class Initializer:
    def values(self, shape: list[int], dtype: Any) -> Tensor:
        raise NotImplementedError

    def __call__(self, parameter: Tensor) -> None:
        parameter.set_value(self.values(parameter.shape, parameter.dtype))


class Constant(Initializer):
    """One value everywhere."""

    def __init__(self, value: float = 0.0) -> None:
        self.value = value

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        return creation.full(shape, self.value, dtype)


class Assign(Initializer):
    """The given array, list or tensor."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        self.value = value

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        reshaped: Tensor = creation.to_tensor(self.value, dtype).reshape(shape)
        return reshaped


class Uniform(Initializer):
    """Uniform on [low, high)."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        self.low, self.high = low, high

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        return random.uniform(shape, dtype, self.low, self.high)


class Normal(Initializer):
    """Normally distributed."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self.mean, self.std = mean, std

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        return random.randn(shape, dtype) * self.std + self.mean


class XavierUniform(Initializer):
    """Uniform within gain * sqrt(6 / (fan_in + fan_out))."""

    def __init__(
        self, fan_in: float | None = None, fan_out: float | None = None, gain: float = 1.0, name: str | None = None
    ) -> None:
        self.fan_in, self.fan_out, self.gain = fan_in, fan_out, gain

    def values(self, shape: list[int], dtype: Any) -> Tensor:
        # A matrix is [inputs, outputs]; filters are [outputs, inputs, *window].
        fans = [size * math.prod(shape[2:]) for size in (shape * 2 or [1, 1])[:2]]
        fan_in, fan_out = fans[::-1] if len(shape) > 2 else fans
        limit = self.gain * math.sqrt(6 / max((self.fan_in or fan_in) + (self.fan_out or fan_out), 1))
        return random.uniform(shape, dtype, -limit, limit)
