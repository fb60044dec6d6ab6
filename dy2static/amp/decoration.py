"""Narrowing a model's parameters, for the level O2."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

from dy2static.ir.errors import user_error
from dy2static.ir.types import FLOAT16, FLOATS, DType

from .. import nn
from ..core.tracer import is_tracing
from ..nn.layers.normalization import _BatchNorm
from ..optimizer import Optimizer
from ..runtime.objects.purity import untraceable
from ..tensor.box import Tensor
from ..tensor.typing import DTypeLike
from .modes import as_level, as_narrow_dtype

T = TypeVar("T")
Excluded: TypeAlias = nn.Layer | type[nn.Layer]


def _listed(given: Any, kind: type[T], name: str) -> list[T]:
    items = [] if given is None else list(given) if isinstance(given, (list, tuple)) else [given]
    if not all(isinstance(each, kind) for each in items):
        raise user_error(TypeError, f"`{name}` must be one {kind.__name__} or a list of them, but got {given!r:.80}")
    return items


def _own_floats(layer: nn.Layer) -> list[Tensor]:
    return [each for _, each in (*layer._own_parameters(), *layer._own_buffers()) if each.dtype in FLOATS]


def _narrow(models: Sequence[nn.Layer], dtype: DType, excluded: Any) -> None:
    given = _listed(excluded, object, "excluded_layers")
    classes = [each for each in given if isinstance(each, type) and issubclass(each, nn.Layer)]
    roots = _listed([each for each in given if each not in classes], nn.Layer, "excluded_layers")
    layers = [layer for model in models for layer in model.sublayers(include_self=True)]
    roots += [layer for layer in layers if isinstance(layer, tuple(classes))]
    norms = (_BatchNorm, nn.InstanceNorm2D, nn.LayerNorm) if dtype == FLOAT16 else (_BatchNorm,)
    kept = {layer for root in roots for layer in root.sublayers(include_self=True)}
    kept |= {layer for layer in layers if isinstance(layer, norms)}
    wide = {tensor for layer in kept for tensor in _own_floats(layer)}  # Even if another layer shares it.
    for layer in layers:
        if layer not in kept:
            layer._dtype = dtype.name
            for tensor in _own_floats(layer):
                tensor._move(dtype=None if tensor in wide else dtype)


def decorate(
    models: nn.Layer | Sequence[nn.Layer],
    optimizers: Optimizer | Sequence[Optimizer] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike = None,
    master_grad: bool = False,
    excluded_layers: Excluded | Sequence[Excluded] | None = None,
) -> Any:
    """At the level "O2", cast the models in place. Returns them, and the optimizers if any are given.

    Batch norms and `excluded_layers` stay as they are, and so with float16 do layer and instance norms.
    The optimizers update float32 copies of the parameters, unless `master_weight` is False.
    """
    if is_tracing():
        raise untraceable("`amp.decorate`", "Call it outside the converted function.")
    narrow, layers = as_narrow_dtype(dtype), _listed(models, nn.Layer, "models")
    updaters = _listed(optimizers, Optimizer, "optimizers")
    if as_level(level) == "O2":
        if master_grad:
            raise user_error(
                NotImplementedError, "`master_grad` is not supported: a gradient has its parameter's dtype"
            )
        if save_dtype is not None:
            raise user_error(NotImplementedError, "`save_dtype` is not supported: cast the tensors of the state_dict")
        _narrow(layers, narrow, excluded_layers)
        for optimizer in updaters:
            optimizer._use_master_weights(master_weight is not False)
    return models if optimizers is None else (models, optimizers)
