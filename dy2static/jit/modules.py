"""A `Layer` of ours or a `Module` of PyTorch's, in the few ways in which the two differ."""

from __future__ import annotations

import sys
from typing import Any

from dy2static.ir.types import DIFFERENTIABLE

from ..core.eager.values import EagerValue
from ..nn.layer import Layer
from ..nn.parameter import Parameter
from ..static.input_spec import InputSpec
from ..tensor.box import Tensor

TORCH = "torch"  # The name of its front.


def is_torch_module(value: object) -> bool:
    nn = sys.modules.get("torch.nn")
    return nn is not None and isinstance(value, nn.Module)


def is_torch_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_module(value: object) -> bool:
    return isinstance(value, Layer) or is_torch_module(value)


def named_modules(module: Any) -> list[tuple[str, Any]]:
    """Itself, and all that it holds."""
    return list(module.named_sublayers("", True) if isinstance(module, Layer) else module.named_modules())


def saved_tensors(module: Any) -> dict[str, Any]:
    """Its `state_dict`, of the very tensors that it holds."""
    found = module.state_dict() if isinstance(module, Layer) else module.state_dict(keep_vars=True)
    return {name: each for name, each in found.items() if isinstance(each, Tensor) or is_torch_tensor(each)}


def is_parameter(tensor: object) -> bool:
    return isinstance(tensor, Parameter) or (is_torch_tensor(tensor) and type(tensor).__name__ == "Parameter")


def held_by(tensor: Any) -> EagerValue:
    if isinstance(tensor, Tensor):
        return tensor._eager("save")
    from ..torch.memory import Input

    return Input.of(tensor)


def torch_example(spec: InputSpec, is_tracked: bool, owner: Any) -> Any:
    """On the device of the module's weights. It is no leaf, so the function may write to it."""
    torch, weights = sys.modules["torch"], owner.parameters() if is_torch_module(owner) else ()
    device, dtype = next((each.device for each in weights), None), getattr(torch, spec.dtype.name)
    with torch.inference_mode(False), torch.enable_grad():
        zeros = torch.zeros([abs(size) for size in spec.shape], dtype=dtype, device=device)
        return zeros.requires_grad_(is_tracked and spec.dtype in DIFFERENTIABLE).clone()
