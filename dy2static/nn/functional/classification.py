"""Losses over an axis of classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.types import INT64, dtype_kind

from ...tensor.arguments import as_axis
from ...tensor.box import Tensor, read, wrap
from .activations import softmax
from .arguments import choice, floating, require_sizes
from .losses import REDUCTIONS, reduced

__all__ = ["cross_entropy", "label_smooth", "nll_loss", "softmax_with_cross_entropy"]


class _Rows:
    """Scores as a table [rows, classes], and labels to match."""

    def __init__(self, input: Tensor, axis: int, weight: Tensor | None) -> None:
        self.scores = floating(input, "input")
        if not self.scores.rank:
            raise user_error(ValueError, "the input needs an axis of classes")
        self.axis = as_axis(axis, self.scores.rank)
        self.outer = [size for other, size in enumerate(self.scores.sizes) if other != self.axis]
        self.count, self.classes = ops.size_product(self.outer), self.scores.size(self.axis)
        self.table = self._as_table(self.scores)
        self.weights = None if weight is None else self._class_weights(read(weight, "weight"))

    def _as_table(self, value: Value) -> Value:
        return ops.reshape(ops.move_axis(value, self.axis, value.rank - 1), [self.count, self.classes])

    def _class_weights(self, weights: Value) -> Value:
        if weights.rank != 1:
            raise user_error(ValueError, f"the weight must be a vector, but has shape {list(weights.shape)}")
        require_sizes(weights.sizes, [self.classes], "there are {} weights for {} classes")
        return ops.reshape(weights, [self.classes])

    def _require_sizes(self, label: Value, sizes: list[Size]) -> None:
        if label.rank != len(sizes):
            shapes = f"shape {list(label.shape)} do not fit logits of shape {list(self.scores.shape)}"
            raise user_error(ValueError, f"labels of {shapes}")
        require_sizes(label.sizes, sizes, "the labels have size {} where the logits have {}")

    def indices(self, label: Value, ignore_index: int) -> tuple[Value, Value]:
        """Columns of each row's class, 0 if it is ignored, and of whether it counts."""
        if label.dtype.kind not in "iu":
            raise user_error(TypeError, f"the labels must be integers, but got {label.dtype}")
        if label.rank == self.scores.rank and label.shape[self.axis] == 1:
            label = ops.squeeze(label, [self.axis])
        self._require_sizes(label, self.outer)
        column = ops.reshape(ops.cast(label, INT64), [self.count, 1])
        mask = column.differs(int(ignore_index))
        return ops.checked_index(ops.where(mask, column, 0), self.classes, wrap=False), mask

    def distributions(self, label: Value) -> Value:
        self._require_sizes(label, list(self.scores.sizes))
        return self._as_table(ops.cast(label, self.scores.dtype))

    def row_weights(self, index: Value) -> Value | None:
        return None if self.weights is None else ops.take(self.weights, index, axis=0)

    def kept_sizes(self) -> list[Size]:
        return [1 if axis == self.axis else size for axis, size in enumerate(self.scores.sizes)]


def _reduce_rows(
    losses: Value, weights: Value | None, mask: Value | None, sizes: Sequence[Size], reduction: str, counts_all: bool
) -> Tensor:
    """Reduce a column of losses. The mean divides by the weights of the rows that count."""
    choice(reduction, "reduction", REDUCTIONS)
    losses = losses if weights is None else losses * weights
    losses = losses if mask is None else ops.where(mask, losses, 0)
    if reduction != "mean" or (weights is None and counts_all):
        return reduced(wrap(ops.reshape(losses, sizes) if reduction == "none" else losses), reduction)
    weights = losses.like(1) if weights is None else weights
    total = ops.reduce_sum.over(weights if mask is None else ops.where(mask, weights, 0))
    return wrap(ops.reduce_sum.over(losses) / ops.where(total.equals(0), 1, total))


def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """Softmax cross-entropy of logits, against class indices or, with `soft_label`, probabilities.

    With `use_softmax=False` the input holds probabilities, of which backward keeps only the labels' own.
    `label_smoothing` spreads that much of each label evenly over the classes.
    The mean is over the labels that are not `ignore_index`, weighted by their class's `weight`.
    As in Paddle, with a negative `ignore_index` and no `weight` the ignored labels count too, as zeros.
    """
    rows, target = _Rows(input, axis, weight), read(label, "label")
    if not 0 <= label_smoothing <= 1:
        raise user_error(ValueError, f"`label_smoothing` must lie in [0, 1], but got {label_smoothing}")
    if soft_label or (label_smoothing and dtype_kind(target.dtype) == "f"):
        if ignore_index >= 0:
            raise user_error(ValueError, "soft labels have no index to ignore")
        wanted, mask = rows.distributions(target), None
    else:
        index, mask = rows.indices(target, ignore_index)
        if not label_smoothing:
            losses = (prim.softmax_cross_entropy if use_softmax else prim.cross_entropy2)(rows.table, index)
            return _reduce_rows(losses, rows.row_weights(index), mask, target.sizes, reduction, ignore_index < 0)
        wanted = ops.cast(index.equals(ops.arange(rows.classes)), rows.table.dtype)
    if label_smoothing:
        wanted = read(label_smooth(wrap(wanted), epsilon=label_smoothing))
    if use_softmax:
        logs = prim.log_softmax(rows.table, axis=1)
    else:  # A class that both rule out adds nothing, where 0 * log(0) would be NaN.
        logs = ops.log(ops.where(rows.table.equals(0) & wanted.equals(0), 1, rows.table))
    losses = -ops.reduce_sum.over(wanted * logs, [1], keepdim=True)
    weights = None if rows.weights is None else ops.reduce_sum.over(wanted * rows.weights, [1], keepdim=True)
    return _reduce_rows(losses, weights, mask, rows.kept_sizes(), reduction, ignore_index < 0)


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """`cross_entropy` of each row, and with `return_softmax` the probabilities. It is stable in either mode."""
    losses = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    losses = losses if losses.ndim == logits.ndim else losses.unsqueeze(axis)
    return (losses, softmax(logits, axis)) if return_softmax else losses


def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log-probability that `input` [N, classes, ...] gives each label.

    The mean is over the labels that are not `ignore_index`, weighted by their class's `weight`.
    """
    rows = _Rows(input, 1, weight)
    index, mask = rows.indices(read(label, "label"), ignore_index)
    losses = -prim.take_along_axis(rows.table, index, 1)
    return _reduce_rows(losses, rows.row_weights(index), mask, rows.outer, reduction, counts_all=False)


def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """Move `epsilon` of each distribution along the last axis to `prior_dist`, by default the uniform one."""
    floating(label, "label")
    return label * (1 - epsilon) + (epsilon / label.shape[-1] if prior_dist is None else prior_dist * epsilon)
