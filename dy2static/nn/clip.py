"""Limiting gradients before an optimizer applies them. A parameter whose `need_clip` is False takes no part."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from dy2static.ir.types import WIDENED

from ..core.precision import without_casting
from ..tensor import creation, elementwise, manipulation, norms, reductions
from ..tensor.box import Tensor

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]


ParamsGrads: TypeAlias = Sequence[tuple[Tensor, Any]]  # A gradient may be None.


def _needs_clip(parameter: Tensor, grad: Tensor | None) -> bool:
    return grad is not None and getattr(parameter, "need_clip", True)


def _clip_each(params_grads: ParamsGrads, clip: Callable[[Tensor], Tensor]) -> ParamsGrads:
    return [(each, clip(grad) if _needs_clip(each, grad) else grad) for each, grad in params_grads]


def _positive(clip_norm: float) -> float:
    if not clip_norm > 0:
        raise ValueError(f"clip_norm must be positive, but got {clip_norm}")
    return float(clip_norm)


def _widened(grad: Tensor) -> Tensor:
    """Squares of float16 gradients overflow early."""
    return grad.astype(WIDENED[grad.dtype]) if grad.dtype in WIDENED else grad


def _squared_norm(grad: Tensor) -> Tensor:
    wide = _widened(grad)
    return reductions.sum(wide * wide)


def _clip_scale(squared_norm: Any, limit: float) -> Tensor:
    return limit / elementwise.maximum(squared_norm**0.5, limit)


def _scaled(grad: Tensor, scale: Tensor) -> Tensor:
    scaled = _widened(grad) * scale
    return scaled if scaled.dtype == grad.dtype else scaled.astype(grad.dtype)


class ClipGradByGlobalNorm:
    """Scales all gradients alike, so that the norm of them all together is at most `clip_norm`."""

    def __init__(self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False) -> None:
        # Skipping a scaling by 1 changes no number, so `auto_skip_clip` has nothing to decide.
        self.clip_norm, self.group_name, self.auto_skip_clip = _positive(clip_norm), group_name, auto_skip_clip

    def __call__(self, params_grads: ParamsGrads) -> ParamsGrads:
        squares: Tensor | float = 0.0
        for parameter, grad in params_grads:
            if _needs_clip(parameter, grad):
                squares = squares + _squared_norm(grad)
        scale = _clip_scale(squares, self.clip_norm)
        return _clip_each(params_grads, lambda grad: _scaled(grad, scale))


class ClipGradByNorm:
    """Scales each gradient on its own, so that its norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = _positive(clip_norm)

    def __call__(self, params_grads: ParamsGrads) -> ParamsGrads:
        return _clip_each(params_grads, lambda grad: _scaled(grad, _clip_scale(_squared_norm(grad), self.clip_norm)))


class ClipGradByValue:
    """Limits each element of each gradient to [min, max]; `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if not self.min <= self.max:
            raise ValueError(f"min must not exceed max, but got {self.min} and {self.max}")

    def __call__(self, params_grads: ParamsGrads) -> ParamsGrads:
        return _clip_each(params_grads, lambda grad: elementwise.clip(grad, self.min, self.max))


def _with_gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [each for each in ([parameters] if isinstance(parameters, Tensor) else parameters) if each.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale every `.grad`, whatever `need_clip` says, to a joint norm of at most `max_norm`. Returns the old norm."""
    chosen = _with_gradients(parameters)
    if not chosen:
        return creation.to_tensor(0.0)
    with without_casting():
        each_norm = [norms.norm(_widened(each.grad).flatten(), norm_type) for each in chosen]
        total: Tensor = norms.norm(manipulation.stack(each_norm), norm_type)
        if error_if_nonfinite and not total.isfinite():
            raise RuntimeError("the norm of the gradients is not finite, so they cannot be clipped")
        scale = elementwise.clip(max_norm / (total + 1e-6), max=1.0)
        for each in chosen:
            each.grad = _scaled(each.grad, scale)
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of every `.grad`, whatever `need_clip` says, to [-clip_value, clip_value]."""
    with without_casting():
        for each in _with_gradients(parameters):
            each.grad = elementwise.clip(each.grad, -clip_value, clip_value)
