"""Folding batch norm into the convolution before it, for inference."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from dy2static.ir.errors import user_error

from ..tensor.box import Tensor
from ..tensor.elementwise import cast, sqrt
from ..tensor.manipulation import reshape
from .containers import Sequential
from .layer import Layer
from .layers.basic import Identity
from .layers.convolution import Conv1D, Conv1DTranspose, Conv2D, Conv2DTranspose
from .layers.normalization import BatchNorm, BatchNorm1D, BatchNorm2D
from .parameter import ParamAttr, Parameter, as_parameter

L = TypeVar("L", bound=Layer)

_TRANSPOSED = (Conv1DTranspose, Conv2DTranspose)


class _Slot(NamedTuple):
    """Where a layer is held. Folding refills slots, so a layer that is also held elsewhere stays as it is there."""

    parent: Layer
    name: str

    @property
    def layer(self) -> Any:
        return getattr(self.parent, self.name)


def fold_batch_norm(layer: L, pairs: Iterable[tuple[str, str]] = ()) -> L:
    """A copy of `layer` in which convolutions do the work of the batch norms after them, which become `Identity`.

    It folds the neighbours in each `Sequential`, unless a hook or a `forward` of your own could tell. `pairs`
    names other (convolution, batch norm) sublayers, such as ("stem.conv", "stem.bn"): there you vouch that the
    batch norm reads that convolution's result, always, and that nothing else does. `layer` must be in eval mode.
    """
    if not isinstance(layer, Layer):
        raise user_error(TypeError, f"expected a Layer object, but got {type(layer).__name__}")
    if layer.training:
        raise user_error(ValueError, "batch norm can be folded only in eval mode; call .eval() first")
    folded, pairs = copy.deepcopy(layer), list(pairs)
    named = {path: _named_slot(folded, path) for pair in pairs for path in _checked(pair)}
    if len(set(named.values())) < 2 * len(pairs):
        raise user_error(ValueError, "a sublayer can be in only one of the pairs")
    for first, second in pairs:
        if obstacle := _obstacle(named[first].layer, named[second].layer):
            raise user_error(ValueError, f"{second} cannot be folded into {first}: {obstacle}")
        _fold(named[first], named[second])
    for parent in folded.sublayers(include_self=True):
        if isinstance(parent, Sequential) and _behaves_as(parent, Sequential):
            for conv, norm in itertools.pairwise(_Slot(parent, name) for name in parent._names):
                if not _obstacle(conv.layer, norm.layer):
                    _fold(conv, norm)
    return folded


def _checked(pair: tuple[str, str]) -> tuple[str, str]:
    if not isinstance(pair, (tuple, list)) or len(pair) != 2 or not all(isinstance(path, str) for path in pair):
        raise user_error(TypeError, f"each of the pairs must be two names of sublayers, but got {pair!r}")
    return pair


def _named_slot(root: Layer, path: str) -> _Slot:
    layer = root
    for name in path.split("."):
        if not isinstance(child := getattr(layer, name, None), Layer):
            raise user_error(ValueError, f"there is no sublayer named {path!r}")
        slot, layer = _Slot(layer, name), child
    return slot


def _behaves_as(layer: Layer, *kinds: type[Layer]) -> bool:
    forward = getattr(layer.forward, "dygraph_function", layer.forward)
    own = forward.__func__ if inspect.ismethod(forward) else None
    return type(layer).__call__ is Layer.__call__ and any(
        isinstance(layer, kind) and own is kind.forward for kind in kinds
    )


def _obstacle(conv: Any, norm: Any) -> str | None:
    """Why the two cannot be folded, if they cannot."""
    if not _behaves_as(conv, Conv1D, Conv2D, *_TRANSPOSED):
        return f"{type(conv).__name__} is not a plain convolution"
    if not _behaves_as(norm, BatchNorm, BatchNorm1D, BatchNorm2D) or getattr(norm, "_act", None):
        return f"{type(norm).__name__} is not a plain batch norm"
    if any(each._forward_pre_hooks or each._forward_post_hooks for each in (conv, norm)):
        return "one of them has a hook"
    if _uses_batch_statistics(norm):
        return "it uses the statistics of each batch"
    same_format = conv._data_format.startswith("NC") == norm._data_format.startswith("NC")
    if not same_format or conv._out_channels != len(norm._mean):
        return "their channels differ"
    return None


def _uses_batch_statistics(norm: BatchNorm | BatchNorm1D | BatchNorm2D) -> bool:
    if isinstance(norm, BatchNorm):
        return not norm._use_global_stats and (norm._trainable_statistics or (norm.training and not norm._is_test))
    return norm.training if norm._use_global_stats is None else not norm._use_global_stats


def _fold(conv_slot: _Slot, norm_slot: _Slot) -> None:
    conv, norm = conv_slot.layer, norm_slot.layer
    mean, variance = cast(norm._mean, "float64"), cast(norm._variance, "float64")  # So that weights round only once.
    scale = (1 if norm.weight is None else norm.weight) / sqrt(variance + norm._epsilon)
    bias = ((0 if conv.bias is None else conv.bias) - mean) * scale
    bias = bias if norm.bias is None else bias + norm.bias
    first, second, *window = conv.weight.shape
    if isinstance(conv, _TRANSPOSED):  # Its weight is [inputs, outputs of the input's group, *window].
        groups = conv._groups
        weight = reshape(conv.weight, [groups, first // groups, second, -1]) * reshape(scale, [groups, 1, second, 1])
    else:
        weight = reshape(conv.weight, [first, -1]) * reshape(scale, [first, 1])
    twin = copy.deepcopy(conv)
    twin.weight, twin.bias = _like(conv.weight, reshape(weight, [first, second, *window])), _like(conv.weight, bias)
    setattr(conv_slot.parent, conv_slot.name, twin)
    setattr(norm_slot.parent, norm_slot.name, Identity().eval())


def _like(parameter: Parameter, value: Tensor) -> Parameter:
    return as_parameter(cast(value, parameter.dtype), ParamAttr(trainable=parameter.trainable), None, value.ndim == 1)
