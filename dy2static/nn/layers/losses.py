"""Loss layers. Each takes the settings of its function."""

from __future__ import annotations

from typing import Any

from ...tensor.box import Tensor
from .. import functional
from ..functional.arguments import choice
from ..functional.losses import REDUCTIONS
from .applying import Applying

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CosineSimilarity",
    "CrossEntropyLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "NLLLoss",
    "SmoothL1Loss",
]


class _Loss(Applying):
    _reductions: tuple[str, ...] = REDUCTIONS

    def __init__(self, **settings: Any) -> None:
        choice(settings["reduction"], "reduction", self._reductions)
        super().__init__(**settings)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return type(self)._function(input, label, **self._settings)


class CrossEntropyLoss(_Loss, function=functional.cross_entropy):
    """Softmax cross-entropy; see `functional.cross_entropy`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            soft_label=soft_label,
            axis=axis,
            use_softmax=use_softmax,
            label_smoothing=label_smoothing,
        )


class NLLLoss(_Loss, function=functional.nll_loss):
    """Minus the log-probability of each label."""

    def __init__(
        self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(weight=weight, ignore_index=ignore_index, reduction=reduction)


class MSELoss(_Loss, function=functional.mse_loss):
    """The squared difference."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class L1Loss(_Loss, function=functional.l1_loss):
    """The absolute difference."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)


class SmoothL1Loss(_Loss, function=functional.smooth_l1_loss):
    """Half the squared difference up to `delta`, and linear beyond."""

    def __init__(
        self, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True, name: str | None = None
    ) -> None:
        super().__init__(reduction=reduction, delta=delta, is_huber=is_huber)


class KLDivLoss(_Loss, function=functional.kl_div):
    """The Kullback-Leibler divergence of the label from log-probabilities."""

    _reductions = (*REDUCTIONS, "batchmean")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction, log_target=log_target)


class BCELoss(_Loss, function=functional.binary_cross_entropy):
    """Binary cross-entropy of probabilities."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(weight=weight, reduction=reduction)


class BCEWithLogitsLoss(_Loss):
    """Binary cross-entropy of logits."""

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(weight=weight, reduction=reduction, pos_weight=pos_weight)

    def forward(self, logit: Tensor, label: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logit, label, **self._settings)


class CosineSimilarity(Applying):
    """The cosine of the angle between vectors along an axis."""

    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__(axis=axis, eps=eps)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return functional.cosine_similarity(x1, x2, **self._settings)
