"""Composite losses."""

from __future__ import annotations

from .. import ops
from ..dispatch import Value
from ..types import INT32
from .composite import accumulating, composite
from .statistics import shifted_by_peak
from .structure import take_along_axis


def log_normalizer(logits: Value) -> tuple[Value, Value]:
    """The logits less their row's peak, and the log of the sum of their exponentials."""
    shifted, _ = shifted_by_peak(logits, (1,))
    return shifted, ops.log(ops.reduce_sum.over(ops.exp(shifted), [1], keepdim=True))


def label_mask(logits: Value, label: Value) -> Value:
    """A label is compared in 32 bits when it fits, so that the comparison is as wide as the floats."""
    classes = logits.shape[1]
    dtype = INT32 if isinstance(classes, int) and classes < 2**31 else label.dtype
    return ops.arange(logits.size(1), dtype).equals(ops.cast(label, dtype))


@composite
def cross_entropy2(probabilities: Value, label: Value) -> tuple[Value, Value]:
    """The loss [N, 1] of probabilities [N, classes] for labels [N, 1] in range, and the probability of each label."""
    match = take_along_axis(probabilities, label, 1)
    return -ops.log(match), match


@accumulating
def softmax_cross_entropy(logits: Value, label: Value) -> Value:
    """The loss [N, 1] of logits [N, classes] for labels [N, 1] that are in range."""
    shifted, log_total = log_normalizer(logits)
    # Unlike a look-up, this sum is part of the same pass over the logits.
    return log_total - ops.reduce_sum.over(ops.where(label_mask(logits, label), shifted, 0), [1], keepdim=True)
