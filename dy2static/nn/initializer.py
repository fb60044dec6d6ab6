"""Starting values for parameters. Calling an initializer on a tensor fills it."""

from __future__ import annotations

import math

from ..core.precision import without_casting
from ..core.tracer import at_once
from ..tensor import creation, random
from ..tensor.box import Tensor
from ..tensor.typing import DTypeLike, TensorLike
from .truncated_normal import truncated_standard_normal

__all__ = [
    "Assign",
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
]

_LINEAR = ("linear", "sigmoid", *(f"conv{n}d{kind}" for n in (1, 2, 3) for kind in ("", "_transpose")))
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's spread that makes up for an activation. `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"the nonlinearity must be leaky_relu or one of {', '.join(_GAINS)}, but got {nonlinearity!r}")
    return _GAINS[nonlinearity]


class Initializer:
    """The base of initializers. A subclass defines `values(shape, dtype)`, or `__call__` to fill a tensor itself."""

    def values(self, shape: list[int], dtype: DTypeLike) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines neither `values` nor `__call__`")

    def __call__(self, param: Tensor, block: None = None) -> None:
        if block is not None:
            raise NotImplementedError("an initializer fills its tensor at once, and takes no block")
        with without_casting(), at_once():
            param.set_value(self.values(param.shape, param.dtype))


class Constant(Initializer):
    """One value everywhere."""

    def __init__(self, value: float = 0.0) -> None:
        self.value = value

    def values(self, shape: list[int], dtype: DTypeLike) -> Tensor:
        return creation.full(shape, self.value, dtype)


class Assign(Initializer):
    """The given array, list or tensor."""

    def __init__(self, value: TensorLike, name: str | None = None) -> None:
        self.value = value

    def values(self, shape: list[int], dtype: DTypeLike) -> Tensor:
        reshaped: Tensor = creation.to_tensor(self.value, dtype).reshape(shape)
        return reshaped


class Uniform(Initializer):
    """Uniform on [low, high)."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if not low <= high:
            raise ValueError(f"low must not exceed high, but got {low} and {high}")
        self.low, self.high = low, high

    def values(self, shape: list[int], dtype: DTypeLike) -> Tensor:
        return random.uniform(shape, dtype, self.low, self.high)


class Normal(Initializer):
    """Normally distributed."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self.mean, self.std = mean, std

    def values(self, shape: list[int], dtype: DTypeLike) -> Tensor:
        return random.randn(shape, dtype) * self.std + self.mean


class TruncatedNormal(Initializer):
    """Normally distributed, but within [a, b]. The bounds are values, not numbers of standard deviations."""

    def __init__(
        self, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, name: str | None = None
    ) -> None:
        if not (a < b and std > 0):
            raise ValueError(f"a must be less than b and std positive, but got {a}, {b} and {std}")
        self.mean, self.std, self.a, self.b = mean, std, a, b

    def values(self, shape: list[int], dtype: DTypeLike) -> Tensor:
        standard = truncated_standard_normal(shape, (self.a - self.mean) / self.std, (self.b - self.mean) / self.std)
        values: Tensor = (standard * self.std + self.mean).clip(self.a, self.b).astype(dtype)
        return values


def _fans(shape: list[int]) -> list[int]:
    """How many inputs and outputs. A matrix is [inputs, outputs]; filters are [outputs, inputs, *window]."""
    fans = [size * math.prod(shape[2:]) for size in (shape * 2 or [1, 1])[:2]]
    return fans[::-1] if len(shape) > 2 else fans


class _Scaled(Initializer):
    """Centred on zero, with a standard deviation that depends on the shape."""

    _is_uniform = False

    def _std(self, fan_in: float, fan_out: float) -> float:
        raise NotImplementedError

    def values(self, shape: list[int], dtype: DTypeLike) -> Tensor:
        std = self._std(*_fans(shape))
        limit = math.sqrt(3) * std
        return random.uniform(shape, dtype, -limit, limit) if self._is_uniform else random.randn(shape, dtype) * std


class XavierNormal(_Scaled):
    """Normal, with a standard deviation of gain * sqrt(2 / (fan_in + fan_out))."""

    def __init__(
        self, fan_in: float | None = None, fan_out: float | None = None, gain: float = 1.0, name: str | None = None
    ) -> None:
        self.fan_in, self.fan_out, self.gain = fan_in, fan_out, gain

    def _std(self, fan_in: float, fan_out: float) -> float:
        return self.gain * math.sqrt(2 / max((self.fan_in or fan_in) + (self.fan_out or fan_out), 1))


class XavierUniform(XavierNormal):
    """Uniform within gain * sqrt(6 / (fan_in + fan_out))."""

    _is_uniform = True


class KaimingNormal(_Scaled):
    """Normal, with a standard deviation of calculate_gain(nonlinearity) / sqrt(fan). `mode` chooses the fan."""

    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu", mode: str = "fan_in"
    ) -> None:
        if mode not in ("fan_in", "fan_out") or (mode == "fan_out" and fan_in is not None):
            raise ValueError(f"mode must be fan_in, or fan_out without a given fan_in, but got {mode!r}")
        self.fan_in, self.gain, self.mode = fan_in, calculate_gain(nonlinearity, negative_slope), mode

    def _std(self, fan_in: float, fan_out: float) -> float:
        return self.gain / math.sqrt(max(fan_out if self.mode == "fan_out" else self.fan_in or fan_in, 1))


class KaimingUniform(KaimingNormal):
    """Uniform within calculate_gain(nonlinearity) * sqrt(3 / fan). `mode` chooses the fan."""

    _is_uniform = True
