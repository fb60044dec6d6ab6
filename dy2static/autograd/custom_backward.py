"""What a function with a backward of its own takes and gives, eagerly and in a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from dy2static.ir import ops
from dy2static.ir.dispatch import Size, Value
from dy2static.ir.errors import user_error
from dy2static.ir.types import DIFFERENTIABLE, DType

from ..core.structures import as_sequence, flattened, map_items
from ..tensor.box import Tensor, read

Gradients: TypeAlias = "Tensor | Sequence[Gradients] | None"  # What a backward that the user wrote returns.
InputType: TypeAlias = tuple[Sequence[Size], DType]


class PyLayerContext:
    """Carries what `forward` wants `backward` to have: saved tensors, and any attributes."""

    def __init__(self) -> None:
        self._saved: tuple[Tensor | None, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep the tensors as they are now, whatever is written to them later."""
        self._keep(tuple(None if each is None else Tensor._of(read(each, "a saved tensor")) for each in tensors))

    def _keep(self, saved: tuple[Tensor | None, ...]) -> None:
        self._saved = saved

    def saved_tensor(self) -> tuple[Tensor | None, ...]:
        return self._saved


def forward_outputs(layer: type, result: Any) -> list[Value]:
    """The tensors that `forward` returned. One that lies deeper would silently lose its gradient."""
    outputs = tensors_in(result)
    parts = flattened([[*each.values()] if isinstance(each, dict) else each for each in flattened(result)])
    if sum(isinstance(part, Tensor) for part in parts) != len(outputs):
        raise user_error(TypeError, f"{layer.__name__}.forward must return a tensor, or a flat tuple or list")
    return outputs


def tensors_in(result: Any) -> list[Value]:
    """The values of a tensor, or of the tensors in a list or tuple."""
    return [each._read() for each in as_sequence(result) if isinstance(each, Tensor)]


def with_values(result: Any, values: Sequence[Value]) -> Any:
    """`result`, with new tensors of these values in place of those that `tensors_in` found."""
    remaining = map(Tensor._of, values)
    replaced = map_items(lambda each: next(remaining) if isinstance(each, Tensor) else each, as_sequence(result))
    return replaced if isinstance(result, (list, tuple)) else replaced[0]


def input_gradients(layer: type, returned: Gradients, inputs: Sequence[InputType]) -> list[Value | None]:
    """What `backward` returned, checked against the sizes and dtype of each input."""
    listed = flattened(returned)
    name = f"{layer.__name__}.backward"
    if len(listed) != len(inputs):
        raise user_error(ValueError, f"{name} returned {len(listed)} gradients for {len(inputs)} tensor arguments")
    found: list[Value | None] = []
    for grad, (sizes, dtype) in zip(listed, inputs, strict=True):
        value = None if grad is None or dtype not in DIFFERENTIABLE else ops.cast(read(grad, "a gradient"), dtype)
        if value is not None:
            ops.require(value.rank == len(sizes), ValueError, f"{name} returned a gradient of the wrong rank")
            for pair in zip(value.sizes, sizes, strict=True):
                ops.require(ops.same_size(*pair), ValueError, name + " returned size {} for an input of size {}", *pair)
        found.append(value)
    return found
