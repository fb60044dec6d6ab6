"""Activation layers."""

from __future__ import annotations

from typing import Any

from dy2static.ir.errors import user_error

from ...tensor.box import Tensor
from .. import functional
from ..initializer import Constant
from ..layer import Layer
from .applying import Applying


class _Plain(Layer):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class ReLU(_Plain):
    """max(x, 0)."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x)


class ReLU6(_Plain):
    """x, limited to [0, 6]."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu6(x)


class Sigmoid(_Plain):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.sigmoid(x)


class LogSigmoid(_Plain):
    """log(sigmoid(x))."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.log_sigmoid(x)


class Tanh(_Plain):
    """The hyperbolic tangent."""

    def forward(self, x: Tensor) -> Any:
        return functional.tanh(x)


class Swish(_Plain):
    """x * sigmoid(x)."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.swish(x)


class Mish(_Plain):
    """x * tanh(softplus(x))."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.mish(x)


class Hardswish(_Plain):
    """x * relu6(x + 3) / 6."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.hardswish(x)


class Hardsigmoid(_Plain):
    """x / 6 + 1 / 2, limited to [0, 1]."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.hardsigmoid(x)


class Hardtanh(Applying):
    """x, limited to [min, max]."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(min=min, max=max)

    def forward(self, x: Tensor) -> Tensor:
        return functional.hardtanh(x, **self._settings)


class LeakyReLU(Applying):
    """x where it is positive, else x times the slope."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(negative_slope=negative_slope)

    def forward(self, x: Tensor) -> Tensor:
        return functional.leaky_relu(x, **self._settings)


class ELU(Applying):
    """x where it is positive, else alpha * (exp(x) - 1)."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(alpha=alpha)

    def forward(self, x: Tensor) -> Tensor:
        return functional.elu(x, **self._settings)


class SELU(Applying):
    """scale * elu(x, alpha)."""

    def __init__(
        self, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str | None = None
    ) -> None:
        super().__init__(scale=scale, alpha=alpha)

    def forward(self, x: Tensor) -> Tensor:
        return functional.selu(x, **self._settings)


class GELU(Applying):
    """x times the normal distribution function of x."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(approximate=approximate)

    def forward(self, x: Tensor) -> Tensor:
        return functional.gelu(x, **self._settings)


class Silu(Applying):
    """x * sigmoid(x)."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__(inplace=inplace)

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(x, **self._settings)


class Softplus(Applying):
    """log(1 + exp(beta * x)) / beta."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(beta=beta, threshold=threshold)

    def forward(self, x: Tensor) -> Tensor:
        return functional.softplus(x, **self._settings)


class Softmax(Applying):
    """exp(x), scaled to sum to 1 along an axis."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(axis=axis)

    def forward(self, x: Tensor) -> Tensor:
        return functional.softmax(x, **self._settings)


class LogSoftmax(Applying):
    """The logarithm of softmax."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(axis=axis)

    def forward(self, x: Tensor) -> Tensor:
        return functional.log_softmax(x, **self._settings)


class PReLU(Layer):
    """x where it is positive, else x times a learned slope: one, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._data_format = data_format
        self._weight = self.create_parameter([num_parameters], weight_attr, default_initializer=Constant(init))

    def forward(self, x: Tensor) -> Tensor:
        return functional.prelu(x, self._weight, self._data_format)

    def extra_repr(self) -> str:
        return f"num_parameters={self._weight.shape[0]}"


def activation_named(name: str) -> Any:
    """The function of `nn.functional` that a layer is told to use. Paddle also spells some with an underscore."""
    spelled = name.replace("hard_", "hard")
    if spelled not in functional.__all__:
        raise user_error(ValueError, f"there is no activation named {name!r}")
    return getattr(functional, spelled)
