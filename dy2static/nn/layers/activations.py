"""Activation layers."""

from __future__ import annotations

from collections.abc import Callable

from dy2static.ir.errors import user_error

from ...tensor.box import Tensor
from .. import functional
from ..initializer import Constant
from ..layer import Layer
from ..parameter import ParamAttrLike
from .applying import Stateless, Unary

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "ReLU",
    "ReLU6",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softplus",
    "Softsign",
    "Swish",
    "Tanh",
]


class _Plain(Stateless):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return type(self)._function(x)


class ReLU(_Plain, function=functional.relu):
    """max(x, 0)."""


class ReLU6(_Plain, function=functional.relu6):
    """x, limited to [0, 6]."""


class Sigmoid(_Plain, function=functional.sigmoid):
    """1 / (1 + exp(-x))."""


class LogSigmoid(_Plain, function=functional.log_sigmoid):
    """log(sigmoid(x))."""


class Tanh(_Plain, function=functional.tanh):
    """The hyperbolic tangent."""


class Softsign(_Plain, function=functional.softsign):
    """x / (1 + |x|)."""


class Swish(_Plain, function=functional.swish):
    """x * sigmoid(x)."""


class Mish(_Plain, function=functional.mish):
    """x * tanh(softplus(x))."""


class Hardswish(_Plain, function=functional.hardswish):
    """x * relu6(x + 3) / 6."""


class Hardsigmoid(_Plain, function=functional.hardsigmoid):
    """x / 6 + 1 / 2, limited to [0, 1]."""


class Hardtanh(Unary, function=functional.hardtanh):
    """x, limited to [min, max]."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(min=min, max=max)


class LeakyReLU(Unary, function=functional.leaky_relu):
    """x where it is positive, else x times the slope."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(negative_slope=negative_slope)


class ELU(Unary, function=functional.elu):
    """x where it is positive, else alpha * (exp(x) - 1)."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(alpha=alpha)


class SELU(Unary, function=functional.selu):
    """scale * elu(x, alpha)."""

    def __init__(
        self, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str | None = None
    ) -> None:
        super().__init__(scale=scale, alpha=alpha)


class GELU(Unary, function=functional.gelu):
    """x times the normal distribution function of x."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(approximate=approximate)


class Silu(Unary, function=functional.silu):
    """x * sigmoid(x)."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__(inplace=inplace)


class Softplus(Unary, function=functional.softplus):
    """log(1 + exp(beta * x)) / beta."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(beta=beta, threshold=threshold)


class Softmax(Unary, function=functional.softmax):
    """exp(x), scaled to sum to 1 along an axis."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(axis=axis)


class LogSoftmax(Unary, function=functional.log_softmax):
    """The logarithm of softmax."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(axis=axis)


class PReLU(Layer):
    """x where it is positive, else x times a learned slope: one, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: ParamAttrLike = None,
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


def activation_named(name: str) -> Callable[[Tensor], Tensor]:
    """The function of `nn.functional` that a layer is told to use. Paddle also spells some with an underscore."""
    spelled = name.replace("hard_", "hard")
    if spelled not in functional.__all__:
        raise user_error(ValueError, f"there is no activation named {name!r}")
    function: Callable[[Tensor], Tensor] = getattr(functional, spelled)
    return function
