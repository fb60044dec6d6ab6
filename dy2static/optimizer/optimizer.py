"""What all optimizers share: groups, clipping, weight decay, and state.

This module is converted like the user's code. State exists from the start and the learning rate is
an input, so a step is compiled once.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from dy2static.ir.program import Operation, Program

from ..autograd.cleared import cleared_gradient
from ..autograd.grad_mode import no_grad
from ..autograd.gradients import mark_update
from ..core.eager.cuts import is_marking
from ..core.number import Number
from ..core.precision import without_casting
from ..core.tracer import is_building_by_hand, is_tracing
from ..regularizer import WeightDecayRegularizer
from ..tensor.box import Tensor
from . import state as states
from .lr import LRScheduler
from .state import Selection, program_builder

Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]
Pairs: TypeAlias = list[tuple[Tensor, Any]]
Clip: TypeAlias = Callable[[Pairs], Pairs]
Decay: TypeAlias = float | Tensor | WeightDecayRegularizer | None
Rate: TypeAlias = float | Tensor | Number

_FRACTIONS = ("beta1", "beta2", "rho")
_SWITCHES = ("use_nesterov", "centered")


class Group:
    """Parameters, and as attributes the settings that they share. Each optimizer has some of these."""

    learning_rate: float | Tensor
    weight_decay: Decay
    grad_clip: Clip | None
    momentum: float | Tensor
    rescale_grad: float | Tensor
    beta1: float | Tensor
    beta2: float | Tensor
    rho: float | Tensor
    epsilon: float | Tensor
    initial_accumulator_value: float
    lamb_weight_decay: float
    use_nesterov: bool
    centered: bool

    def __init__(self, parameters: list[Tensor], is_declared: bool, settings: Mapping[str, Any]) -> None:
        self.parameters = parameters
        self.is_declared = is_declared  # Its settings then replace those of each parameter's ParamAttr.
        for name, value in settings.items():
            setattr(self, name, _checked(name, value))


def _checked(name: str, value: Any) -> Any:
    if name in _SWITCHES:
        return bool(value)
    if name == "weight_decay" and (value is None or isinstance(value, WeightDecayRegularizer)):
        return value
    if name == "grad_clip" and (value is None or callable(value)):
        return value
    if name == "grad_clip":
        raise TypeError(f"grad_clip must be a clipper, such as nn.ClipGradByGlobalNorm(1.0), but got {value!r}")
    if isinstance(value, Tensor) and value.size == 1:
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, but got {value!r}")
    if not float(value) >= 0 or (name in _FRACTIONS and float(value) >= 1):
        raise ValueError(f"{name} must be {'in [0, 1)' if name in _FRACTIONS else 'at least 0'}, but got {value}")
    return float(value)


def _tensors(given: Tensor | Iterable[Tensor]) -> list[Tensor]:
    if isinstance(given, (set, frozenset)):
        raise TypeError("parameters must be in a list: a set has another order in every run")
    tensors = list(dict.fromkeys([given] if isinstance(given, Tensor) else given))
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"every parameter must be a tensor, but got a {type(tensor).__name__}")
    return tensors


class Optimizer:
    """The base of the optimizers. A parameter whose gradient is None is left alone, and so is its state.

    `parameters` is a list of tensors, or of groups: dicts with "params" and any settings that differ.
    A group's "learning_rate" multiplies the optimizer's, and each group is clipped by itself.
    """

    _varying_numbers = ("_learning_rate",)

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters | None = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
        *,
        multi_precision: bool = False,
        **settings: Any,
    ) -> None:
        self._learning_rate: Any = learning_rate
        if not isinstance(learning_rate, LRScheduler):
            self._learning_rate = float(_checked("learning_rate", learning_rate))
        self._name, self._multi_precision = name, bool(multi_precision)
        self._defaults = {"learning_rate": 1.0, "weight_decay": weight_decay, "grad_clip": grad_clip, **settings}
        self._groups: list[Group] = []
        self._states: dict[Tensor, dict[str, Tensor]] = {}
        self._takes_any_parameter = parameters is None
        if isinstance(parameters, (Tensor, Mapping)) or (parameters is None and not is_building_by_hand()):
            raise TypeError(f"{type(self).__name__} needs a list of parameters, such as `model.parameters()`")
        given: Any = parameters if isinstance(parameters, (set, frozenset)) else list(parameters or ())
        if any(isinstance(each, Mapping) for each in given):
            for group in given:
                self._add_declared_group(group)
        else:
            self._groups.append(Group([], False, self._defaults))
            self._adopt(self._groups[0], _tensors(given))
        if parameters is not None and not self._states:
            raise ValueError(f"{type(self).__name__} was given no parameters")

    def _add_declared_group(self, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping) or "params" not in given:
            raise TypeError('each parameter group must be a dict with the key "params"')
        settings = {key: value for key, value in given.items() if key != "params"}
        if unknown := [key for key in settings if key not in self._defaults]:
            raise ValueError(f"a group of {type(self).__name__} may set {list(self._defaults)}, but not {unknown}")
        self._groups.append(Group([], True, {**self._defaults, **settings}))
        self._adopt(self._groups[-1], _tensors(given["params"]))

    def _adopt(self, group: Group, parameters: Sequence[Tensor]) -> None:
        for parameter in parameters:
            if parameter in self._states:
                raise ValueError("a parameter is in more than one group")
            if parameter.dtype.kind == "c":
                raise TypeError("a parameter must be real; keep its two parts, and join them with `complex`")
            group.parameters.append(parameter)
            self._states[parameter] = states.initial(parameter, self._state_names(group), self._multi_precision)

    def _use_master_weights(self, is_wanted: bool) -> None:
        """For parameters that have been cast since it was made."""
        self._multi_precision = is_wanted
        for parameter, state in self._states.items():
            if not is_wanted:
                state.pop("master_weight", None)
            elif "master_weight" not in state:
                state.update(states.initial(parameter, (), multi_precision=True))

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ()

    def _update(self, parameter: Tensor, grad: Tensor, rate: Rate, group: Group) -> None:
        raise NotImplementedError

    def _regularized(self, parameter: Tensor, grad: Tensor, group: Group | None) -> Tensor:
        """The gradient, with that of the parameter's own regularizer or else of the group's, if one is given."""
        decay = None if group is not None and group.is_declared else getattr(parameter, "regularizer", None)
        if decay is None and group is not None:
            decay = group.weight_decay
        if decay is None:
            return grad
        if isinstance(decay, Tensor):
            decay = decay.reshape([])
        penalty: Tensor = decay.gradient(parameter) if isinstance(decay, WeightDecayRegularizer) else decay * parameter
        return grad + penalty

    def get_lr(self) -> float:
        """The learning rate that the next step will use."""
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        """Change a learning rate that no scheduler decides."""
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("the learning rate comes from a scheduler, which would overrule set_lr")
        if not isinstance(value, numbers.Real):
            raise TypeError(f"the learning rate must be a number, but got a {type(value).__name__}")
        self._learning_rate = float(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Take the learning rate from `scheduler` from now on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"expected an LRScheduler, but got a {type(scheduler).__name__}")
        self._learning_rate = scheduler

    def step(self) -> None:
        """Update each parameter from its `.grad`."""
        if is_building_by_hand():
            raise RuntimeError("a static program has no `.grad`; use `minimize`")
        rate = self.get_lr()
        for group in self._groups:
            self._apply(group, [(each, each.grad) for each in group.parameters if not each.stop_gradient], rate)

    def _apply(self, group: Group, pairs: Pairs, rate: Any) -> None:
        with no_grad(), without_casting():
            for parameter, grad in group.grad_clip(pairs) if pairs and group.grad_clip is not None else pairs:
                if grad is not None:
                    self._update(parameter, grad, rate * _rate_factor(parameter, group), group)
        for parameter, grad in pairs if is_marking() else ():
            mark_update(parameter, grad, rate)

    def minimize(
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameters: Selection | None = None,
        no_grad_set: Selection | None = None,
    ) -> tuple[list[Operation], Pairs]:
        """In a static program, append the backward pass and the update. Otherwise, step: `backward` comes first.

        Only `parameters` move, if given, and none of `no_grad_set`. Returns `[]` and the (parameter, gradient) pairs.
        """
        rate: float | Number
        if (trace := program_builder()) is not None:
            pairs, rate = trace.append_backward(loss, parameters, no_grad_set), trace.live_number(self.get_lr)
            if self._takes_any_parameter:
                self._adopt(self._groups[0], [each for each, _ in pairs if each not in self._states])
        else:
            chosen, blocked = self._named(self._states if parameters is None else parameters), self._named(no_grad_set)
            pairs = [(each, each.grad) for each in chosen if not each.stop_gradient and each not in blocked]
            rate = self.get_lr()
        if parameters is not None and any(each not in self._states for each, _ in pairs):
            raise ValueError("`parameters` holds one that the optimizer was not given")
        for group in self._groups:
            members = set(group.parameters)
            self._apply(group, [pair for pair in pairs if pair[0] in members], rate)
        return [], [(each, grad) for each, grad in pairs if each in self._states and grad is not None]

    def _named(self, given: Iterable[Tensor | str] | None) -> dict[Tensor, None]:
        """Tensors, which may be given by name."""
        found: dict[Tensor, None] = {}
        for wanted in () if given is None else given:
            named = [each for each in self._states if isinstance(wanted, str) and getattr(each, "name", "") == wanted]
            if not named and not isinstance(wanted, Tensor):
                raise ValueError(f"the optimizer has no parameter {wanted!r}")
            found.update(dict.fromkeys([wanted] if isinstance(wanted, Tensor) else named))
        return found

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Zero the gradients that exist, or else drop them. A step skips a dropped gradient, but not a zero one."""
        for group in self._groups:
            for parameter in group.parameters:
                if is_tracing() or not set_to_zero:
                    parameter.clear_gradient(set_to_zero)
                elif parameter._grad is not None:
                    parameter._grad = cleared_gradient(parameter)

    zero_grad = clear_grad

    def state_dict(self) -> dict[str, Any]:
        """The state's tensors, as `<parameter's name>_<part>_0`, and the scheduler's state or else the rate."""
        found: dict[str, Any] = states.flattened(self._states)
        if isinstance(self._learning_rate, LRScheduler):
            found["LR_Scheduler"] = self._learning_rate.state_dict()
        else:
            found["learning_rate"] = self._learning_rate
        return found

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`, ours or Paddle's. If it does not fit, nothing changes.

        Parameters are matched by name, or by position if the names differ.
        """
        schedule, rate = state_dict.get("LR_Scheduler"), state_dict.get("learning_rate")
        has_scheduler = isinstance(self._learning_rate, LRScheduler)
        if has_scheduler != (schedule is not None):
            raise ValueError(
                "the optimizer has a scheduler, but the state has none"
                if has_scheduler
                else 'the state has a scheduler, but the optimizer has none; drop "LR_Scheduler" to load the rest'
            )
        tensors = {key: value for key, value in state_dict.items() if key not in ("LR_Scheduler", "learning_rate")}
        settings = {each: vars(group) for group in self._groups for each in group.parameters}
        writes = states.matched(self._states, tensors, settings)
        if has_scheduler:
            self._learning_rate.set_state_dict(schedule)
        elif rate is not None:
            self.set_lr(rate)
        with no_grad():
            for box, value in writes:
                box._write(value._read())

    load_state_dict = set_state_dict


def _rate_factor(parameter: Tensor, group: Group) -> float | Tensor:
    own = None if group.is_declared else getattr(parameter, "optimize_attr", None)
    return group.learning_rate if own is None else own.get("learning_rate", 1.0)
