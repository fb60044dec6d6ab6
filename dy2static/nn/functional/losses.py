"""Losses that compare tensors element by element."""

from __future__ import annotations

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import user_error
from dy2static.ir.types import INT32

from ...tensor import reductions
from ...tensor.arguments import operands
from ...tensor.box import Tensor, read, wrap
from .activations import stable_softplus
from .arguments import choice, floating, require_sizes, widened

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "square_error_cost",
]


REDUCTIONS = ("mean", "sum", "none")
_IGNORED_LABEL = -100
_LEAST_LOG = -100
_LEAST_DIVISOR = 1e-12


def reduced(losses: Tensor, reduction: str) -> Tensor:
    choice(reduction, "reduction", REDUCTIONS)
    return losses if reduction == "none" else reductions.mean(losses) if reduction == "mean" else reductions.sum(losses)


def _matched(input: Tensor, label: Tensor) -> tuple[Value, Value]:
    """The two, of one shape: broadcasting [N, 1] against [N] would give a wrong loss without a word."""
    value, target = floating(input, "input"), floating(label, "label")
    if value.rank != target.rank:
        raise user_error(ValueError, f"the input has shape {list(value.shape)}, but the label {list(target.shape)}")
    require_sizes(value.sizes, target.sizes, "the input has size {} where the label has {}")
    return value, ops.reshape(target, value.sizes)


def _weighted(losses: Value, weight: Tensor | None, reduction: str) -> Tensor:
    return reduced(wrap(losses) if weight is None else wrap(losses) * weight, reduction)


def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The squared difference."""
    difference = input - label
    return reduced(difference * difference, reduction)


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """The squared difference of each element."""
    return mse_loss(input, label, "none")


def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The absolute difference."""
    return reduced(wrap(ops.absolute(read(input - label))), reduction)


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Half the squared difference up to `delta`, and linear beyond. Without `is_huber`, that over `delta`."""
    if not delta > 0:
        raise user_error(ValueError, f"`delta` must be positive, but got {delta}")
    value, target = _matched(input, label)
    difference, delta = value - target, float(delta)
    size = ops.absolute(difference)
    losses = ops.where(size <= delta, 0.5 * difference * difference, delta * (size - 0.5 * delta))
    return reduced(wrap(losses if is_huber else losses / delta), reduction)


def kl_div(
    input: Tensor, label: Tensor, reduction: str = "mean", log_target: bool = False, name: str | None = None
) -> Tensor:
    """label * (log(label) - input), for log-probabilities `input`. "batchmean" divides the sum by the batch size."""
    choice(reduction, "reduction", (*REDUCTIONS, "batchmean"))
    logs, target = operands(*map(wrap, _matched(input, label)))
    if log_target:
        losses = ops.exp(target) * (target - logs)
    else:
        impossible = target <= 0
        losses = ops.where(impossible, 0, target * (ops.log(ops.where(impossible, 1, target)) - logs))
    if reduction != "batchmean":
        return reduced(wrap(losses), reduction)
    return wrap(
        ops.reduce_sum.over(losses) / ops.cast(ops.as_index(losses.size(0) if losses.rank else 1), losses.dtype)
    )


def _entropy_term(probability: Value, target: Value) -> Value:
    """-target * log(probability). Near a probability of 0, the value and the slope stay finite, as Paddle's do."""
    log = ops.log(ops.maximum(probability, probability.like(_LEAST_DIVISOR)))
    is_tiny = probability <= _LEAST_DIVISOR
    bounded = ops.detach(ops.maximum(ops.log(probability), probability.like(_LEAST_LOG)))
    steepest = bounded + (probability - ops.detach(probability)) / _LEAST_DIVISOR
    return -target * ops.where(is_tiny, steepest, log)


def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """-label * log(input) - (1 - label) * log(1 - input), for probabilities `input`. No log falls below -100."""
    probability, target = map(widened, _matched(input, label))
    outside = ops.reduce_sum.over(ops.cast((probability < 0) | (probability > 1), INT32))
    ops.require(outside.equals(0), ValueError, "the input must lie in [0, 1]; for logits use the loss `with_logits`")
    losses = _entropy_term(probability, target) + _entropy_term(1 - probability, 1 - target)
    return _weighted(ops.cast(losses, input.dtype), weight, reduction)


def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(logit). `pos_weight` scales the term of `label`; a label of -100 adds 0."""
    value, target = _matched(logit, label)
    positive_loss = stable_softplus(-value)
    if pos_weight is not None:
        positive_loss = read(wrap(positive_loss) * (1 + (pos_weight - 1) * wrap(target)))
    losses = read(wrap((1 - target) * value) + wrap(positive_loss))
    return _weighted(ops.where(target.equals(_IGNORED_LABEL), 0, losses), weight, reduction)


def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """Cross entropy times the chance of a miss to the power `gamma`; positives weigh `alpha` (Lin et al., 2017)."""
    value, target = _matched(logit, label)
    chance = prim.sigmoid(value)
    miss = wrap(chance * (1 - target) + (1 - chance) * target)
    weight = wrap(alpha * target + (1 - alpha) * (1 - target)) * miss.pow(gamma)
    return binary_cross_entropy_with_logits(
        logit, label, weight if normalizer is None else weight / normalizer, reduction
    )
