"""Changing how a layer holds its parameters, and clipping their gradients by hand."""

from __future__ import annotations

from dy2static.ir.errors import user_error

from ..tensor import elementwise, reductions
from ..tensor.box import Tensor
from .clip import clip_grad_norm_, clip_grad_value_
from .folding import fold_batch_norm
from .layer import Layer
from .parameter import ParamAttr, Parameter, as_parameter

__all__ = ["clip_grad_norm_", "clip_grad_value_", "fold_batch_norm", "remove_weight_norm", "weight_norm"]

_EPSILON = 1e-12


class _WeightNorm:
    """The hook that computes the weight before each call."""

    def __init__(self, name: str, axes: list[int]) -> None:
        self.name, self.axes = name, axes

    def lengths(self, direction: Tensor) -> Tensor:
        squares = direction * direction
        return elementwise.sqrt((reductions.sum(squares, self.axes, keepdim=True) if self.axes else squares) + _EPSILON)

    def __call__(self, layer: Layer, inputs: tuple[Tensor, ...]) -> None:
        length, direction = getattr(layer, f"{self.name}_g"), getattr(layer, f"{self.name}_v")
        norms = self.lengths(direction)
        setattr(layer, self.name, direction * (length.reshape(norms.shape) / norms))


def weight_norm(layer: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Learn a parameter as directions `name_v` and lengths `name_g`: one per index of `dim`, or with None just one."""
    weight = getattr(layer, name, None)
    if not isinstance(weight, Parameter):
        raise user_error(ValueError, f"{type(layer).__name__} has no parameter {name!r}, or it is normalised already")
    kept = None if dim is None else range(weight.ndim)[dim]
    hook = _WeightNorm(name, [axis for axis in range(weight.ndim) if axis != kept])
    lengths = hook.lengths(weight).reshape([] if kept is None else [-1])
    for suffix, values in (("v", weight), ("g", lengths)):
        layer.add_parameter(f"{name}_{suffix}", as_parameter(values, ParamAttr(), f"{weight.name}_{suffix}"))
    setattr(layer, name, weight.detach())
    layer.register_forward_pre_hook(hook)
    layer._derived += (name,)
    return layer


def remove_weight_norm(layer: Layer, name: str = "weight") -> Layer:
    """Undo `weight_norm`, keeping the weight's present value."""
    for number, (hook, _) in layer._forward_pre_hooks.items():
        if isinstance(hook, _WeightNorm) and hook.name == name:
            hook(layer, ())
            own_name = getattr(layer, f"{name}_v").name.removesuffix("_v")
            layer.add_parameter(name, as_parameter(getattr(layer, name), ParamAttr(), own_name))
            delattr(layer, f"{name}_g")
            delattr(layer, f"{name}_v")
            del layer._forward_pre_hooks[number]
            layer._derived = tuple(each for each in layer._derived if each != name)
            return layer
    raise user_error(ValueError, f"{name!r} of {type(layer).__name__} is not under weight_norm")
