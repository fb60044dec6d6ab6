"""`PyLayer`: a function whose gradient the user writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2static.ir import ops
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.types import DIFFERENTIABLE

from ..core.eager.tape import Node, released_error
from ..core.eager.values import EagerValue
from ..core.precision import precision
from ..core.structures import flattened
from ..core.tracer import is_tracing
from ..runtime.trace import current
from ..tensor.box import Tensor
from .custom_backward import (
    Gradients,
    PyLayerContext,
    forward_outputs,
    input_gradients,
    tensors_in,
    with_values,
)
from .traced import custom_gradients


class PyLayer:
    """Subclass it with static methods `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply`.

    `backward` gets a gradient for each tensor that `forward` returned, and returns one, or None,
    for each tensor argument, and a list of them for a list of tensors.
    """

    @staticmethod
    def forward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer needs a static method `forward`")

    @staticmethod
    def backward(ctx: PyLayerContext, *grads: Tensor) -> Gradients:
        raise NotImplementedError("a PyLayer needs a static method `backward`")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        inputs = tensors_in(flattened([*args, *kwargs.values()]))
        if is_tracing():
            return custom_gradients.apply_py_layer(current(), cls, inputs, args, kwargs)
        context = PyLayerContext()
        with setting(grad_enabled, False):
            result = cls.forward(context, *args, **kwargs)
        outputs = forward_outputs(cls, result)
        if not (grad_enabled.get() and any(value.requires_grad for value in inputs)):
            return with_values(result, [ops.detach(value) for value in outputs])
        return with_values(result, _PyLayerNode(cls, context, inputs, outputs).results(outputs))


class _PyLayerNode(Node):
    __slots__ = ("casting", "context", "input_types", "layer", "output_types")

    def __init__(
        self, layer: type[PyLayer], context: PyLayerContext, inputs: Sequence[Any], outputs: Sequence[Value]
    ) -> None:
        super().__init__([value.origin for value in inputs])
        self.layer, self.casting = layer, precision.get()
        self.context: PyLayerContext | None = context
        self.input_types, self.output_types = ([(v.sizes, v.dtype) for v in values] for values in (inputs, outputs))

    def results(self, outputs: Sequence[Any]) -> list[Value]:
        return [EagerValue(v.array, (self, i) if v.dtype in DIFFERENTIABLE else None) for i, v in enumerate(outputs)]

    def backward(self, grads: dict[int, Value], retain: bool) -> Sequence[Value | None]:
        context = self.context
        if context is None:
            raise released_error()
        self.context = context if retain else None
        given = [
            grads[i] if i in grads else ops.full(sizes, 0, dtype) for i, (sizes, dtype) in enumerate(self.output_types)
        ]
        with setting(precision, self.casting):
            return input_gradients(self.layer, self.layer.backward(context, *map(Tensor._of, given)), self.input_types)
