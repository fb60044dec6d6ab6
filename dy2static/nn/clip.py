"""Limiting gradients before an optimizer applies them. A parameter whose `need_clip` is False takes no part."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from ..tensor import elementwise, reductions
from ..tensor.box import Tensor

ParamsGrads: TypeAlias = Sequence[tuple[Tensor, Any]]


def _needs_clip(parameter: Tensor, grad: Any) -> bool:
    return grad is not None and getattr(parameter, "need_clip", True)


def _positive(clip_norm: float) -> float:
    if not clip_norm > 0:
        raise ValueError(f"clip_norm must be positive, but got {clip_norm}")
    return float(clip_norm)


def _widened(grad: Tensor) -> Any:
    """Squares of float16 gradients overflow early."""
    return grad.astype("float32") if grad.dtype == "float16" else grad


def _squared_norm(grad: Tensor) -> Tensor:
    wide = _widened(grad)
    return reductions.sum(wide * wide)


def _shrinkage(squared_norm: Any, limit: float) -> Any:
    return limit / elementwise.maximum(squared_norm**0.5, limit)


def _scaled(grad: Tensor, scale: Any) -> Any:
    scaled = _widened(grad) * scale
    return scaled if scaled.dtype == grad.dtype else scaled.astype(grad.dtype)


class ClipGradByGlobalNorm:
    """Scales all gradients alike, so that the norm of them all together is at most `clip_norm`."""

    def __init__(self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False) -> None:
        # Skipping a scaling by 1 changes no number, so `auto_skip_clip` has nothing to decide.
        self.clip_norm, self.group_name, self.auto_skip_clip = _positive(clip_norm), group_name, auto_skip_clip

    def __call__(self, params_grads: ParamsGrads) -> ParamsGrads:
        squares: Any = 0.0
        for parameter, grad in params_grads:
            if _needs_clip(parameter, grad):
                squares = squares + _squared_norm(grad)
        scale = _shrinkage(squares, self.clip_norm)
        return [(each, _scaled(grad, scale) if _needs_clip(each, grad) else grad) for each, grad in params_grads]


class ClipGradByNorm:
    """Scales each gradient on its own, so that its norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = _positive(clip_norm)

    def __call__(self, params_grads: ParamsGrads) -> ParamsGrads:
        return [(each, self._clipped(grad) if _needs_clip(each, grad) else grad) for each, grad in params_grads]

    def _clipped(self, grad: Tensor) -> Any:
        return _scaled(grad, _shrinkage(_squared_norm(grad), self.clip_norm))


class ClipGradByValue:
    """Limits each element of each gradient to [min, max]; `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if not self.min <= self.max:
            raise ValueError(f"min must not exceed max, but got {self.min} and {self.max}")

    def __call__(self, params_grads: ParamsGrads) -> ParamsGrads:
        return [
            (each, elementwise.clip(grad, self.min, self.max) if _needs_clip(each, grad) else grad)
            for each, grad in params_grads
        ]
