"""The optimizers. Each names its state and its settings; `rules` has the arithmetic.

`weight_decay` is a number or a regularizer, whose gradient is added after clipping. With
`multi_precision`, a float16 parameter is updated through a float32 copy. `use_multi_tensor` asks for
fused updates, which a converted step always has.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..tensor.box import Tensor
from . import rules
from . import state as states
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


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of its squares so far (Duchi et al., 2011)."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        epsilon: float = 1e-6,
        parameters: Parameters | None = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        settings = {"epsilon": epsilon, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, multi_precision=False, **settings)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("moment",)

    def _adopt(self, group: Group, parameters: Sequence[Tensor]) -> None:
        super()._adopt(group, parameters)
        for parameter in parameters if group.initial_accumulator_value else ():
            states.start_at(self._states[parameter]["moment"], group.initial_accumulator_value)

    def _update(self, parameter: Tensor, grad: Tensor, rate: Rate, group: Group) -> None:
        grad = self._regularized(parameter, grad, group)
        rules.update(rules.adagrad, parameter, grad, self._states[parameter], rate, group.epsilon)


class Adadelta(Optimizer):
    """Scales the gradient by the size of recent moves over that of recent gradients (Zeiler, 2012)."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters | None = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, epsilon=epsilon, rho=rho)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("_avg_squared_grad", "_avg_squared_update")

    def _update(self, parameter: Tensor, grad: Tensor, rate: Rate, group: Group) -> None:
        grad = self._regularized(parameter, grad, group)
        rules.update(rules.adadelta, parameter, grad, self._states[parameter], rate, group.rho, group.epsilon)


class Adamax(Optimizer):
    """Adam, with the largest recent gradient in place of the root of the average square."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        settings = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, multi_precision=False, **settings)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("moment", "inf_norm", "step")

    def _update(self, parameter: Tensor, grad: Tensor, rate: Rate, group: Group) -> None:
        grad, state = self._regularized(parameter, grad, group), self._states[parameter]
        rules.update(rules.adamax, parameter, grad, state, rate, group.beta1, group.beta2, group.epsilon)


class Lamb(Optimizer):
    """Takes AdamW's direction, scaled to the length of the parameter (You et al., 2020).

    A parameter for which `exclude_from_weight_decay_fn(parameter)` holds does not shrink. The direction of one that
    does not shrink is scaled only with `always_adapt`.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-6,
        parameters: Parameters | None = None,
        grad_clip: Clip | None = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        settings = {"lamb_weight_decay": lamb_weight_decay, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(learning_rate, parameters, None, grad_clip, name, multi_precision=multi_precision, **settings)
        self._is_excluded, self._always_adapt = exclude_from_weight_decay_fn, bool(always_adapt)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("moment1", "moment2", "step")

    def _update(self, parameter: Tensor, grad: Tensor, rate: Rate, group: Group) -> None:
        grad, state = self._regularized(parameter, grad, group), self._states[parameter]
        decay = 0.0 if self._is_excluded is not None and self._is_excluded(parameter) else group.lamb_weight_decay
        rule = rules.lamb if self._always_adapt or decay > 0 else rules.adamw
        rules.update(rule, parameter, grad, state, rate, group.beta1, group.beta2, group.epsilon, decay)
