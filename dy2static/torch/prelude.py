"""Python that is converted in place of PyTorch's own, which does more than a trace can follow or needs to guard."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules.module import _global_buffer_registration_hooks


def module_member(module: Any, name: str) -> Any:
    """`Module.__getattr__`, without a guard on everything else in the module's `__dict__`."""
    if name not in ("_parameters", "_buffers", "_modules"):
        for members in (module._parameters, module._buffers, module._modules):
            if name in members:
                return members[name]
    raise AttributeError(f"'{type(module).__name__}' object has no attribute '{name}'")


def set_module_member(module: Any, name: str, value: Any, original: Callable[..., None]) -> None:
    """`Module.__setattr__`, likewise, unless the value is to be registered."""
    if hasattr(module, "_modules") and not isinstance(value, (Parameter, Module)) and not hasattr(value, "_is_buffer"):
        if name in module._buffers:
            if isinstance(value, Tensor) and not _global_buffer_registration_hooks:
                module._buffers[name] = value
                return
        elif name not in module._parameters and name not in module._modules:
            object.__setattr__(module, name, value)
            return
    original(module, name, value)


def within(manager: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    def decorated(*args: Any, **kwargs: Any) -> Any:
        with manager:
            return function(*args, **kwargs)

    return decorated


def rows_as_lists(tensor: Any) -> list[Any]:
    return [row.tolist() for row in tensor]


class Context:
    """The `ctx` of an `autograd.Function`."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.materializes = True
        self.saved_tensors: tuple[Any, ...] = ()
        self.non_differentiable: tuple[Any, ...] = ()
        self.dirty_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        """Forward mode transposes `backward` instead."""

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self.dirty_tensors = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self.materializes = value
