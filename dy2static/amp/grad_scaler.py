"""Loss scaling. This module is converted like the user's code, and the scale and its counters are inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dy2static.ir.types import FLOAT32, compute_dtype, float_info

from ..autograd.grad_mode import no_grad
from ..core.precision import without_casting
from ..core.tracer import is_building_by_hand
from ..optimizer import Optimizer
from ..tensor.box import Tensor

# A scale that reached zero or infinity would never recover.
_LEAST, _MOST = float(float_info(FLOAT32).tiny), float(float_info(FLOAT32).max)


def _widened(tensor: Tensor) -> Tensor:
    wide: Tensor = tensor.astype(compute_dtype(tensor.dtype))
    return wide


def _count(name: str, value: int) -> int:
    if not value >= 1 or value != int(value):
        raise ValueError(f"{name} must be a positive integer, but got {value}")
    return int(value)


class GradScaler:
    """Multiplies the loss so that float16 gradients do not vanish, and divides the gradients again before a step.

    A step whose gradients are not finite is skipped. The scale shrinks after `decr_every_n_nan_or_inf` such steps in
    a row, and grows after `incr_every_n_steps` others. Without `enable`, it only passes calls on to the optimizer.
    """

    _varying_numbers = ("_scale", "_incr_count", "_decr_count")
    _scale: float

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        self._enable, self._is_dynamic = bool(enable), bool(enable and use_dynamic_loss_scaling)
        self.set_init_loss_scaling(init_loss_scaling)
        self.set_incr_ratio(incr_ratio)
        self.set_decr_ratio(decr_ratio)
        self.set_incr_every_n_steps(incr_every_n_steps)
        self.set_decr_every_n_nan_or_inf(decr_every_n_nan_or_inf)
        self._incr_count = self._decr_count = 0
        # Since the last update: whether each unscaled optimizer's gradients were finite, and which have stepped.
        self._finite: dict[Optimizer, bool] = {}
        self._stepped: tuple[Optimizer, ...] = ()

    def scale(self, var: Tensor) -> Tensor:
        """`var` times the scale, in float32 at least."""
        if not isinstance(var, Tensor):
            raise TypeError(f"the loss must be a tensor, but got a {type(var).__name__}")
        if not self._enable:
            return var
        if is_building_by_hand():
            raise RuntimeError("a static program has no `.grad` to unscale; convert the step with `to_static`")
        with without_casting():
            return _widened(var) * self._scale

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, as for clipping them. `step` then does not."""
        if not self._enable:
            return
        if optimizer in self._finite:
            done = "step" if optimizer in self._stepped else "unscale_"
            raise RuntimeError(f"{done}() has already been called for this optimizer since the last update()")
        finite: Any = True
        with no_grad(), without_casting():
            for group in optimizer._groups:
                for parameter in group.parameters:
                    if not parameter.stop_gradient and parameter.grad is not None:
                        parameter.grad = (_widened(parameter.grad) / self._scale).astype(parameter.grad.dtype)
                        finite = parameter.grad.isfinite().all() & finite
        self._finite[optimizer] = bool(finite)

    def _may_step(self, optimizer: Optimizer) -> bool:
        if not self._enable:
            return True
        if optimizer not in self._finite or optimizer in self._stepped:
            self.unscale_(optimizer)
        if not self._is_dynamic:  # No update need follow.
            return self._finite.pop(optimizer)
        self._stepped += (optimizer,)
        return self._finite[optimizer]

    def step(self, optimizer: Optimizer) -> None:
        """Unscale the gradients, and step if they are all finite."""
        if self._may_step(optimizer):
            optimizer.step()

    def minimize(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """`step` by way of `optimizer.minimize`, and then `update`. A step that is skipped returns two Nones."""
        result = optimizer.minimize(*args, **kwargs) if self._may_step(optimizer) else (None, None)
        self.update()
        return result

    def update(self) -> None:
        """Adjust the scale, once every optimizer has stepped."""
        if self._is_dynamic and self._finite:
            if all(self._finite.values()):
                self._incr_count, self._decr_count = self._incr_count + 1, 0
                if self._incr_count >= self._incr_every_n_steps:
                    self._scale, self._incr_count = min(self._scale * self._incr_ratio, _MOST), 0
            else:
                self._incr_count, self._decr_count = 0, self._decr_count + 1
                if self._decr_count >= self._decr_every_n_nan_or_inf:
                    self._scale, self._decr_count = max(self._scale * self._decr_ratio, _LEAST), 0
        self._finite, self._stepped = {}, ()

    def is_enable(self) -> bool:
        """Whether it scales at all."""
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Whether `update` changes the scale."""
        return self._is_dynamic

    def get_init_loss_scaling(self) -> float:
        """The scale that it started from. `state_dict` has the present one."""
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Start again from this scale."""
        if not _LEAST <= new_init_loss_scaling <= _MOST:
            raise ValueError(f"the scale must be a positive float32, but got {new_init_loss_scaling}")
        self._scale = self._init_loss_scaling = float(new_init_loss_scaling)

    def get_incr_ratio(self) -> float:
        """The factor by which the scale grows."""
        return self._incr_ratio

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        """It must be above 1."""
        if not new_incr_ratio > 1:
            raise ValueError(f"incr_ratio must be above 1, but got {new_incr_ratio}")
        self._incr_ratio = float(new_incr_ratio)

    def get_decr_ratio(self) -> float:
        """The factor by which the scale shrinks."""
        return self._decr_ratio

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        """It must be between 0 and 1."""
        if not 0 < new_decr_ratio < 1:
            raise ValueError(f"decr_ratio must be between 0 and 1, but got {new_decr_ratio}")
        self._decr_ratio = float(new_decr_ratio)

    def get_incr_every_n_steps(self) -> int:
        """How many finite steps in a row make the scale grow."""
        return self._incr_every_n_steps

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        """It must be at least 1."""
        self._incr_every_n_steps = _count("incr_every_n_steps", new_incr_every_n_steps)

    def get_decr_every_n_nan_or_inf(self) -> int:
        """How many skipped steps in a row make the scale shrink."""
        return self._decr_every_n_nan_or_inf

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        """It must be at least 1."""
        self._decr_every_n_nan_or_inf = _count("decr_every_n_nan_or_inf", new_decr_every_n_nan_or_inf)

    def state_dict(self) -> dict[str, Any]:
        """The scale, its counters and the settings, under Paddle's keys. Empty without `enable`."""
        if not self._enable:
            return {}
        return {
            "scale": np.array([self._scale]),
            "incr_ratio": self._incr_ratio,
            "decr_ratio": self._decr_ratio,
            "incr_every_n_steps": self._incr_every_n_steps,
            "decr_every_n_nan_or_inf": self._decr_every_n_nan_or_inf,
            "incr_count": self._incr_count,
            "decr_count": self._decr_count,
            "use_dynamic_loss_scaling": self._is_dynamic,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`, ours or Paddle's. If it does not fit, nothing changes."""
        if not self._enable:
            return
        if missing := [key for key in self.state_dict() if key not in state_dict]:
            raise ValueError(f"the state lacks {', '.join(missing)}; that of a scaler that is not enabled is empty")
        settings = ("incr_ratio", "decr_ratio", "incr_every_n_steps", "decr_every_n_nan_or_inf")
        loaded = GradScaler(
            init_loss_scaling=np.asarray(state_dict["scale"]).item(),
            use_dynamic_loss_scaling=state_dict["use_dynamic_loss_scaling"],
            **{key: state_dict[key] for key in settings},
        )
        loaded._incr_count, loaded._decr_count = int(state_dict["incr_count"]), int(state_dict["decr_count"])
        vars(self).update(vars(loaded))

    set_state_dict = load_state_dict
