"""How often a classifier is right."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .tensor import elementwise, reductions
from .tensor.box import Tensor
from .tensor.typing import NumPyArray

__all__ = ["Accuracy", "accuracy"]


def _hits(scores: Tensor, label: Tensor, k: int) -> Tensor:
    """For each sample, which of its `k` best classes is the label: one at most."""
    if label.ndim < scores.ndim:
        label = label.unsqueeze(-1)
    best = reductions.topk(scores.detach(), k)[1]
    return elementwise.cast(elementwise.equal(best, label.astype(best.dtype)), "float32")


def accuracy(input: Tensor, label: Tensor, k: int = 1, *, name: str | None = None) -> Tensor:
    """The share of the rows of scores whose label is among the `k` highest."""
    return reductions.mean(reductions.sum(_hits(input, label, k), -1))


class Accuracy:
    """`accuracy` over many batches, for each `k` of `topk`: call `update(compute(scores, label))` on each."""

    _varying_numbers = ("_samples", "_rights")
    _rights: list[float]  # For each of `topk`.

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        self.topk, self._name = tuple(topk), name or "acc"
        self.reset()

    def compute(self, pred: Tensor, label: Tensor) -> Tensor:
        """1 where one of a sample's best classes is its label, which may be one-hot, and otherwise 0."""
        if label.ndim == pred.ndim and label.shape[-1] != 1:
            label = label.argmax(-1)
        return _hits(pred, label, min(max(self.topk), pred.shape[-1]))

    def update(self, correct: Tensor | NumPyArray) -> float | list[float]:
        """Count a result of `compute`, and return that batch's own accuracy."""
        hits = correct.detach().astype("float64") if isinstance(correct, Tensor) else np.asarray(correct)
        samples, counts = hits[..., 0].size, [float(hits[..., :k].sum()) for k in self.topk]
        self._samples += samples
        self._rights = [before + more for before, more in zip(self._rights, counts, strict=True)]
        return _accuracies(counts, samples)

    def accumulate(self) -> float | list[float]:
        """The accuracy since `reset`: a number, or a list if `topk` has several entries."""
        return _accuracies(self._rights, self._samples)

    def reset(self) -> None:
        """Forget all that was counted."""
        self._samples, self._rights = 0, [0.0] * len(self.topk)

    def name(self) -> list[str]:
        """A name for each result."""
        return [f"{self._name}_top{k}" for k in self.topk] if max(self.topk) > 1 else [self._name]


def _accuracies(counts: list[float], samples: int) -> float | list[float]:
    accuracies = [count / max(samples, 1) for count in counts]
    return accuracies if len(accuracies) > 1 else accuracies[0]
