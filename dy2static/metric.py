"""How often a classifier is right."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .tensor import creation, elementwise, reductions
from .tensor.box import Tensor
from .tensor.typing import NumPyArray

__all__ = ["Accuracy", "Auc", "accuracy"]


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


class Auc:
    """The area under the ROC curve of a binary classifier, whose chances are counted in `num_thresholds` + 1 bins."""

    _counts: Tensor  # The negatives and the positives in each bin.

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        if curve != "ROC":
            raise NotImplementedError(f'the only `curve` is "ROC", but got {curve!r}')
        self._steps, self._name = num_thresholds, name
        self.reset()

    def update(self, preds: Tensor | NumPyArray, labels: Tensor | NumPyArray) -> None:
        """Count a batch: `preds[:, 1]` is the chance of a positive, and a label that is not 0 is one."""
        chances, is_positive = creation.to_tensor(preds)[:, 1], creation.to_tensor(labels).flatten().astype("bool")
        if not chances.equal(chances.clip(0, 1)).all():
            raise ValueError("the chances must lie in [0, 1]")
        bins = (chances * self._steps).astype("int64") * 2 + is_positive.astype("int64")
        self._counts = self._counts + bins.bincount(minlength=self._counts.size).reshape([-1, 2])

    def accumulate(self) -> float:
        """The area since `reset`, or 0 if either class has not been seen."""
        negatives, positives = self._counts.astype("float64").unbind(1)
        pairs = float(negatives.sum() * positives.sum())
        return float((positives * (negatives.cumsum(0) - negatives / 2)).sum()) / max(pairs, 1.0)

    def reset(self) -> None:
        """Forget all that was counted."""
        self._counts = creation.zeros([self._steps + 1, 2], "int64")

    def name(self) -> str:
        """The name of its result."""
        return self._name
