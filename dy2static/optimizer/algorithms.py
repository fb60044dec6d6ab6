"""The optimizers. Each names its state and its settings; `rules` has the arithmetic.

`weight_decay` is a number or a regularizer, whose gradient is added after clipping. With
`multi_precision`, a float16 parameter is updated through a float32 copy. `use_multi_tensor` asks for
fused updates, which a converted step always has.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..tensor.box import Tensor
from . import rules
from .lr import LRScheduler
from .optimizer import Clip, Decay, Group, Optimizer, Parameters, Rate


def _refuse(**options: bool) -> None:
    for name, is_set in options.items():
        if is_set:
            raise NotImplementedError(f"{name}=True is not supported")


class SGD(Optimizer):
    """Moves each parameter against its gradient."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters | None = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, multi_precision=multi_precision)

    def _update(self, parameter: Tensor, grad: Tensor, rate: Rate, group: Group) -> None:
        grad = self._regularized(parameter, grad, group)
        rules.update(rules.sgd, parameter, grad, self._states[parameter], rate)


class Momentum(Optimizer):
    """Moves along a velocity: the sum of the gradients so far, each step shrinking the older ones by `momentum`."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters | None = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        settings = {"momentum": momentum, "use_nesterov": use_nesterov, "rescale_grad": rescale_grad}
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, name, multi_precision=multi_precision, **settings
        )

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("velocity",)

    def _update(self, parameter: Tensor, grad: Tensor, rate: Rate, group: Group) -> None:
        if group.rescale_grad != 1:
            grad = grad * group.rescale_grad
        grad = self._regularized(parameter, grad, group)
        rules.update(rules.momentum, parameter, grad, self._states[parameter], rate, group.momentum, group.use_nesterov)


class Adam(Optimizer):
    """Moves by the average gradient over the root of its average square (Kingma and Ba, 2015).

    With `amsgrad`, the largest such square so far is used.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        _refuse(lazy_mode=lazy_mode)
        self._amsgrad = bool(amsgrad)
        settings = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, name, multi_precision=multi_precision, **settings
        )

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("moment1", "moment2", "step", *(["moment2_max"] if self._amsgrad else []))

    def _update(self, parameter: Tensor, grad: Tensor, rate: Rate, group: Group) -> None:
        grad, state = self._regularized(parameter, grad, group), self._states[parameter]
        rules.update(rules.adam, parameter, grad, state, rate, group.beta1, group.beta2, group.epsilon)


class AdamW(Adam):
    """Adam, with `weight_decay` shrinking the parameters directly (Loshchilov and Hutter, 2019).

    `apply_decay_param_fun(parameter.name)` says whether one shrinks; `lr_ratio(parameter)` multiplies its rate.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: float | Tensor = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Clip | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        _refuse(use_lowprecision_moment=use_lowprecision_moment)
        super().__init__(
            learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip, lazy_mode, multi_precision,
            amsgrad=amsgrad, name=name,
        )  # fmt: skip
        if not all(isinstance(group.weight_decay, (float, Tensor)) for group in self._groups):
            raise TypeError("the weight_decay of AdamW must be a number")
        if not all(function is None or callable(function) for function in (lr_ratio, apply_decay_param_fun)):
            raise TypeError("lr_ratio and apply_decay_param_fun must be functions")
        self._lr_ratio, self._decays = lr_ratio, apply_decay_param_fun

    def _update(self, parameter: Tensor, grad: Tensor, rate: Any, group: Group) -> None:
        grad, state = self._regularized(parameter, grad, None), self._states[parameter]
        decay = group.weight_decay if self._decays is None or self._decays(parameter.name) else 0.0
        if self._lr_ratio is not None:
            rate = rate * self._lr_ratio(parameter)
        rules.update(rules.adamw, parameter, grad, state, rate, group.beta1, group.beta2, group.epsilon, decay)


class RMSProp(Optimizer):
    """Divides the gradient by the root of its average square or, if `centered`, of its variance."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters | None = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        settings = {"rho": rho, "epsilon": epsilon, "momentum": momentum, "centered": centered}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, multi_precision=False, **settings)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("momentum", "mean_square", *(["mean_grad"] if group.centered else []))

    def _update(self, parameter: Tensor, grad: Tensor, rate: Rate, group: Group) -> None:
        grad, state = self._regularized(parameter, grad, group), self._states[parameter]
        rules.update(rules.rmsprop, parameter, grad, state, rate, group.rho, group.epsilon, group.momentum)
