"""Limiting gradients before an optimizer applies them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..tensor import elementwise, reductions
from ..tensor.box import Tensor


class ClipGradByGlobalNorm:
    """Scales all gradients alike, so that the norm of them all together is at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        if not clip_norm > 0:
            raise ValueError(f"clip_norm must be positive, but got {clip_norm}")
        self.clip_norm = float(clip_norm)

    def __call__(self, params_grads: Sequence[tuple[Tensor, Any]]) -> list[tuple[Tensor, Any]]:
        squares: Any = 0.0
        for _, grad in params_grads:
            if grad is not None:
                squares = squares + reductions.sum(grad * grad)
        scale = self.clip_norm / elementwise.maximum(squares**0.5, self.clip_norm)
        return [
            (parameter, None if grad is None else grad * scale.astype(grad.dtype)) for parameter, grad in params_grads
        ]
