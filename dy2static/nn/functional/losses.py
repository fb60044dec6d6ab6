"""Losses."""

from __future__ import annotations

from dy2static.ir import ops, prim
from dy2static.ir.errors import user_error
from dy2static.ir.types import INT64

from ...tensor import reductions
from ...tensor.arguments import as_axis
from ...tensor.box import Tensor, read, wrap
from .activations import log_softmax
from .arguments import floating


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise user_error(ValueError, f"reduction must be mean, sum or none, but got {reduction!r}")
    return losses if reduction == "none" else reductions.mean(losses) if reduction == "mean" else reductions.sum(losses)


def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The squared difference."""
    difference = input - label
    return _reduced(difference * difference, reduction)


def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    *,
    name: str | None = None,
) -> Tensor:
    """Softmax cross-entropy of logits, against class indices or, with `soft_label`, probabilities.

    With `use_softmax=False` the input holds probabilities, of which backward keeps only the labels' own.
    The mean is over the labels that are not `ignore_index`, weighted by their class's `weight`.
    As in Paddle, with a negative `ignore_index` and no `weight` the ignored labels count too, as zeros.
    """
    logits, target = floating(input, "input"), read(label, "label")
    if not logits.rank:
        raise user_error(ValueError, "the input needs an axis of classes")
    along = as_axis(axis, logits.rank)
    if soft_label:
        if weight is not None:
            raise user_error(NotImplementedError, "class weights cannot be combined with soft labels")
        if use_softmax:
            logs = log_softmax(input, along)
        else:  # A class that both rule out adds nothing, where 0 * log(0) would be NaN.
            logs = wrap(ops.log(ops.where(logits.equals(0) & target.equals(0), 1, logits)))
        return _reduced(-reductions.sum(label * logs, along, keepdim=True), reduction)
    if target.dtype.kind not in "iu":
        raise user_error(TypeError, f"the labels must be integers, but got {target.dtype}")
    *outer, classes = (logits := ops.move_axis(logits, along, logits.rank - 1)).sizes
    given = target.sizes
    if target.rank == logits.rank and target.shape[along] == 1:
        target = ops.squeeze(target, [along])
    if target.rank != len(outer):
        raise user_error(
            ValueError, f"labels of shape {list(target.shape)} do not fit logits of shape {list(read(input).shape)}"
        )
    for both in zip(target.sizes, outer, strict=True):
        ops.require(ops.same_size(*both), ValueError, "the labels have size {} where the logits have {}", *both)
    rows = ops.size_product(outer)
    target = ops.reshape(ops.cast(target, INT64), [rows, 1])
    counted = target.differs(ignore_index)
    target = ops.checked_index(ops.where(counted, target, 0), classes, wrap=False)
    table = ops.reshape(logits, [rows, classes])
    losses = prim.softmax_cross_entropy(table, target) if use_softmax else prim.cross_entropy2(table, target)
    shares = ops.cast(counted, logits.dtype)
    if weight is not None:
        weights = read(weight, "weight")
        if weights.rank != 1:
            raise user_error(ValueError, f"the weight must be a vector, but has shape {list(weights.shape)}")
        counts = weights.size(0), classes
        ops.require(ops.same_size(*counts), ValueError, "there are {} weights for {} classes", *counts)
        shares = shares * ops.take(weights, target, axis=0)
        losses = losses * shares
    losses = ops.where(counted, losses, 0)
    if reduction != "mean" or (weight is None and ignore_index < 0):
        return _reduced(wrap(ops.reshape(losses, given)), reduction)
    total = ops.reduce_sum.over(shares)
    return wrap(ops.reduce_sum.over(losses) / ops.where(total.equals(0), 1, total))
