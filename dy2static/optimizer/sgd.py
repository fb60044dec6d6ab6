"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ..autograd.grad_mode import no_grad
from ..tensor.box import Tensor


class SGD:
    """Moves each parameter against its gradient. One whose gradient is None is left alone."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        parameters: Iterable[Tensor] | None = None,
        weight_decay: float | None = None,
        grad_clip: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
    ) -> None:
        if parameters is None or isinstance(parameters, Tensor):
            raise TypeError("SGD needs a list of parameters, such as `model.parameters()`")
        self._parameters = list(dict.fromkeys(parameters))
        if not all(isinstance(parameter, Tensor) for parameter in self._parameters):
            raise TypeError("every parameter must be a tensor")
        self._learning_rate, self._weight_decay, self._grad_clip = float(learning_rate), weight_decay, grad_clip

    def get_lr(self) -> float:
        return self._learning_rate

    def set_lr(self, value: float) -> None:
        self._learning_rate = float(value)

    def step(self) -> None:
        with no_grad():
            pairs = [(parameter, parameter.grad) for parameter in self._parameters if not parameter.stop_gradient]
            for parameter, grad in pairs if self._grad_clip is None else self._grad_clip(pairs):
                if grad is not None:
                    decayed = grad + self._weight_decay * parameter if self._weight_decay else grad
                    parameter.subtract_(self._learning_rate * decayed)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        for parameter in self._parameters:
            parameter.clear_gradient(set_to_zero)
