"""Learning-rate schedules. `step` may be called inside a converted function or outside; neither recompiles it."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

__all__ = [
    "CosineAnnealingDecay",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearWarmup",
    "MultiStepDecay",
    "MultiplicativeDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "OneCycleLR",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "StepDecay",
]


def _rate(value: float) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"the learning rate must be a number, but got {value!r}")
    if not float(value) >= 0:
        raise ValueError(f"the learning rate must be at least 0, but got {value}")
    return float(value)


def _count(name: str, value: int) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, but got {value!r}")
    if int(value) < 1:
        raise ValueError(f"{name} must be at least 1, but got {value}")
    return int(value)


def _fraction(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be in [0, 1), but got {value}")
    return float(value)


def _positive(name: str, value: float) -> float:
    if not value > 0:
        raise ValueError(f"{name} must be positive, but got {value}")
    return float(value)


def _one_of(name: str, value: str, *options: str) -> str:
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}, but got {value!r}")
    return value


def _of_the_epoch(function: Callable[[int], float]) -> Callable[[int], float]:
    if not callable(function):
        raise TypeError(f"lr_lambda must be a function of the epoch, but got {function!r}")
    return function


def _half_wave(progress: float) -> float:
    """From 1 at 0 to 0 at 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class LRScheduler:
    """The base of the schedules. A subclass defines `get_lr`, from `base_lr` and `last_epoch`.

    An "epoch" is a call of `step`, however often that is. Calling the scheduler gives the current rate.
    """

    _varying_numbers: tuple[str, ...] = ("last_epoch", "last_lr")

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        self.base_lr = self.last_lr = _rate(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self.step()

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        """The rate at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr")

    def _rate_after_jump(self) -> float:
        return self.get_lr()

    def step(self, epoch: int | None = None) -> None:
        """Go to the next epoch, or to the one given."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rate(self.get_lr() if epoch is None else self._rate_after_jump())

    def _set_rate(self, rate: float) -> None:
        self.last_lr = float(rate)
        if self.verbose:
            print(f"{type(self).__name__}: the learning rate at epoch {self.last_epoch} is {self.last_lr}")

    def state_keys(self) -> None:
        """Set `keys` to the names of the attributes that `state_dict` holds. A subclass with more overrides this."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule has got to."""
        self.state_keys()
        return {key: getattr(self, key) for key in self.keys}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. If it does not fit, nothing changes."""
        self._check_state(state_dict)
        for key in self.keys:
            setattr(self, key, state_dict[key])

    def _check_state(self, state_dict: Mapping[str, Any]) -> None:
        if set(state_dict) != set(own := self.state_dict()):
            raise ValueError(f"the state of {type(self).__name__} is {list(own)}, but got {list(state_dict)}")


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.step_size, self.gamma = _count("step_size", step_size), _fraction("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(LRScheduler):
    """Multiplies the rate by `gamma` at each of the epochs `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if any(later <= earlier for earlier, later in itertools.pairwise(milestones)):
            raise ValueError(f"the milestones must increase, but got {list(milestones)}")
        self.milestones, self.gamma = list(milestones), _fraction("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** sum(self.last_epoch >= each for each in self.milestones)


class PiecewiseDecay(LRScheduler):
    """`values[i]` before epoch `boundaries[i]`, and the last value from the last boundary on."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        if not 0 < len(boundaries) < len(values):
            raise ValueError(
                f"expected some boundaries and one value more, but got {len(boundaries)} and {len(values)}"
            )
        self.boundaries, self.values = list(boundaries), [_rate(value) for value in values]
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        for boundary, value in zip(self.boundaries, self.values, strict=False):
            if self.last_epoch < boundary:
                return value
        return self.values[-1]


class ExponentialDecay(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self.gamma = _fraction("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class NaturalExpDecay(LRScheduler):
    """`learning_rate * exp(-gamma * epoch)`."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self.gamma = _positive("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(LRScheduler):
    """`learning_rate / (1 + gamma * epoch)`."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self.gamma = float(gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` as a power of the time left until `decay_steps` or, with `cycle`, until its next multiple."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_steps, self.end_lr = _count("decay_steps", decay_steps), _rate(end_lr)
        self.power, self.cycle = _positive("power", power), cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rounds = max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1
        left = max(1 - self.last_epoch / (rounds * self.decay_steps), 0.0)
        return self.end_lr + (self.base_lr - self.end_lr) * math.pow(left, self.power)


class NoamDecay(LRScheduler):
    """Rises linearly for `warmup_steps`, and then is `learning_rate / sqrt(d_model * epoch)` (Vaswani et al., 2017)."""

    def __init__(
        self, d_model: int, warmup_steps: int, learning_rate: float = 1.0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.d_model, self.warmup_steps = _positive("d_model", d_model), _positive("warmup_steps", warmup_steps)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        warmth = min(self.last_epoch / self.warmup_steps, 1.0)
        return self.base_lr * warmth / math.sqrt(self.d_model * max(float(self.last_epoch), self.warmup_steps))


class CosineAnnealingDecay(LRScheduler):
    """Falls to `eta_min` along half a cosine wave of `T_max` epochs, and then rises again."""

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.T_max, self.eta_min = _count("T_max", T_max), _rate(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def _height(self, epoch: int) -> float:
        return _half_wave(epoch / self.T_max)

    def _rate_after_jump(self) -> float:
        return self.eta_min + (self.base_lr - self.eta_min) * self._height(self.last_epoch)

    def get_lr(self) -> float:
        # Scaling the last rate keeps the curve continuous when it starts from a later `last_epoch`.
        before = self._height(self.last_epoch - 1)
        if self.last_epoch == 0 or before == 0:
            return self._rate_after_jump()
        return self.eta_min + (self.last_lr - self.eta_min) * self._height(self.last_epoch) / before


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls to `eta_min` along half a cosine wave of `T_0` epochs, and starts again with one `T_mult` times as long.

    `step` may be given a fractional epoch.
    """

    _varying_numbers = (*LRScheduler._varying_numbers, "_part_of_epoch")

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0, self.T_mult, self.eta_min = _count("T_0", T_0), _count("T_mult", T_mult), _rate(eta_min)
        self._part_of_epoch = 0.0
        super().__init__(learning_rate, last_epoch, verbose)

    def step(self, epoch: float | None = None) -> None:
        """Go to the next epoch, or to the one given."""
        if epoch is not None:
            if epoch < 0:
                raise ValueError(f"the epoch must be at least 0, but got {epoch}")
            self._part_of_epoch = float(epoch % 1)
        super().step(None if epoch is None else math.floor(epoch))

    def get_lr(self) -> float:
        elapsed, length = self.last_epoch, self.T_0
        while self.T_mult > 1 and elapsed >= length:
            elapsed, length = elapsed - length, length * self.T_mult
        height = _half_wave((elapsed % length + self._part_of_epoch) / length)
        return self.eta_min + (self.base_lr - self.eta_min) * height


class OneCycleLR(LRScheduler):
    """Rises from `max_learning_rate / divide_factor` for `phase_pct` of the steps, and falls to `end_learning_rate`.

    With `three_phase` it first falls back to where it began, in as many steps as it rose (Smith and Topin, 2017).
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.total_steps = _count("total_steps", total_steps)
        self._is_linear = _one_of("anneal_strategy", anneal_strategy, "cos", "linear") == "linear"
        if not 0 <= phase_pct <= 1 or (three_phase and phase_pct >= 0.5):
            raise ValueError(f"phase_pct must be in {'[0, 0.5)' if three_phase else '[0, 1]'}, but got {phase_pct}")
        first, peak = _rate(max_learning_rate) / _positive("divide_factor", divide_factor), phase_pct * total_steps - 1
        back = [(2 * peak, first)] if three_phase else []
        corners = [(0.0, first), (peak, float(max_learning_rate)), *back, (total_steps - 1.0, _rate(end_learning_rate))]
        self._phases = list(itertools.pairwise(corners))  # The (epoch, rate) at either end of each.
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"the cycle has {self.total_steps} steps, but this is step {self.last_epoch}")
        for start, end in self._phases[:-1]:
            if self.last_epoch <= end[0]:
                return self._between(*start, *end)
        return self._between(*self._phases[-1][0], *self._phases[-1][1])

    def _between(self, start: float, first_rate: float, end: float, last_rate: float) -> float:
        progress = (self.last_epoch - start) / (end - start)
        return last_rate + (first_rate - last_rate) * (1 - progress if self._is_linear else _half_wave(progress))


class CyclicLR(LRScheduler):
    """Goes up and down in straight lines between two rates (Smith, 2017).

    "triangular2" halves the height each cycle, and "exp_range" multiplies it by `exp_gamma` each epoch. In place of
    `mode`, `scale_fn` gives its factor from the cycle, counted from 1, or from the epoch if `scale_mode="iterations"`.
    """

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._up = _count("step_size_up", step_size_up)
        self._down = self._up if step_size_down is None else _count("step_size_down", step_size_down)
        self.mode = mode if scale_fn else _one_of("mode", mode, "triangular", "triangular2", "exp_range")
        self.scale_fn, self.scale_mode = scale_fn, _one_of("scale_mode", scale_mode, "cycle", "iterations")
        self.max_lr, self.gamma = _rate(max_learning_rate), float(exp_gamma)
        super().__init__(base_learning_rate, last_epoch, verbose)

    def _scale(self, finished: int) -> float:
        if self.scale_fn is not None:
            return self.scale_fn(finished + 1.0 if self.scale_mode == "cycle" else self.last_epoch)
        if self.mode == "exp_range":
            return self.gamma**self.last_epoch
        return 0.5**finished if self.mode == "triangular2" else 1.0

    def get_lr(self) -> float:
        finished, elapsed = divmod(self.last_epoch, self._up + self._down)
        height = min(elapsed / self._up, 1 - (elapsed - self._up) / self._down)
        return self.base_lr + (self.max_lr - self.base_lr) * height * self._scale(finished)


class LinearWarmup(LRScheduler):
    """Rises from `start_lr` towards `end_lr` for `warmup_steps`; then `learning_rate`, a number or a schedule."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if isinstance(learning_rate, ReduceOnPlateau):
            raise TypeError("ReduceOnPlateau cannot follow a warm-up, whose `step` is given no metric")
        self.learning_rate = learning_rate if isinstance(learning_rate, LRScheduler) else _rate(learning_rate)
        self.warmup_steps = _count("warmup_steps", warmup_steps)
        self.start_lr, self.end_lr = _rate(start_lr), _rate(end_lr)
        if not start_lr < end_lr:
            raise ValueError(f"start_lr must be less than end_lr, but got {start_lr} and {end_lr}")
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        beyond, later = self.last_epoch - self.warmup_steps, self.learning_rate
        if beyond < 0:
            return self.start_lr + (self.end_lr - self.start_lr) * self.last_epoch / self.warmup_steps
        if not isinstance(later, LRScheduler):
            return later
        later.step(beyond)
        return later()

    def state_dict(self) -> dict[str, Any]:
        state, later = super().state_dict(), self.learning_rate
        return state | {"LinearWarmup_LR": later.state_dict()} if isinstance(later, LRScheduler) else state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._check_state(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict["LinearWarmup_LR"])
        super().set_state_dict(state_dict)


class LambdaDecay(LRScheduler):
    """`learning_rate * lr_lambda(epoch)`."""

    def __init__(
        self, learning_rate: float, lr_lambda: Callable[[int], float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.lr_lambda = _of_the_epoch(lr_lambda)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(LRScheduler):
    """Multiplies the rate by `lr_lambda(epoch)` at each epoch from 1 on."""

    def __init__(
        self, learning_rate: float, lr_lambda: Callable[[int], float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.lr_lambda = _of_the_epoch(lr_lambda)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return math.prod((self.lr_lambda(epoch + 1) for epoch in range(self.last_epoch)), start=self.base_lr)


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has not improved for more than `patience` epochs.

    An improvement must exceed `threshold`, absolutely ("abs") or as a part of the best ("rel"). After a
    reduction, `cooldown` epochs are not looked at. One of `epsilon` or less is not made.
    """

    _varying_numbers = (*LRScheduler._varying_numbers, "cooldown_counter", "best", "num_bad_epochs")

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        if self.mode not in ("min", "max"):
            raise ValueError(f'mode must be "min" or "max", but got {mode!r}')
        if self.threshold_mode not in ("rel", "abs"):
            raise ValueError(f'threshold_mode must be "rel" or "abs", but got {threshold_mode!r}')
        self.factor, self.patience, self.threshold = _fraction("factor", factor), patience, threshold
        self.cooldown, self.min_lr, self.epsilon, self.verbose = cooldown, _rate(min_lr), epsilon, verbose
        self.base_lr = self.last_lr = _rate(learning_rate)
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self.best: float | None = None

    def get_lr(self) -> float:
        return self.last_lr

    def state_keys(self) -> None:
        self.keys = list(self._varying_numbers)

    def _improves(self, metric: float) -> bool:
        if self.best is None:
            return True
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return metric < self.best - margin if self.mode == "min" else metric > self.best + margin

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take note of this epoch's metric: a number, or a tensor or an array of one element."""
        metric = float(metrics.item() if hasattr(metrics, "item") else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            reduced = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - reduced > self.epsilon:
                self._set_rate(reduced)
