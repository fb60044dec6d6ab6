"""`Layer`, the base of every model.

Parameters, buffers and sublayers are ordinary attributes. This module is converted like the
user's own code, so whatever a call reads here is guarded with no further help.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from dy2static.ir.dispatch import handler

from ..tensor.box import Tensor, is_building_by_hand
from ..tensor.creation import to_tensor
from .parameter import Parameter, create_parameter

_hook_numbers = itertools.count()


class HookHandle:
    """Returned when a hook is registered."""

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks, self._number = hooks, next(_hook_numbers)
        hooks[self._number] = hook

    def remove(self) -> None:
        self._hooks.pop(self._number, None)


class Layer:
    """A function with state. Subclasses call `super().__init__()` and define `forward`."""

    def __init__(self, name_scope: str | None = None, dtype: Any = None) -> None:
        self.training = True
        self._dtype = dtype
        self._persistable: dict[str, bool] = {}
        self._pre_hooks: dict[int, Any] = {}
        self._post_hooks: dict[int, Any] = {}

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        for hook in list(self._pre_hooks.values()):
            changed = hook(self, inputs)
            if changed is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*inputs, **keywords)
        for hook in list(self._post_hooks.values()):
            changed = hook(self, inputs, output)
            if changed is not None:
                output = changed
        return output

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(layer, inputs)` before `forward`; what it returns, unless None, replaces the inputs."""
        return HookHandle(self._pre_hooks, hook)

    def register_forward_post_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(layer, inputs, output)` after `forward`; what it returns, unless None, replaces the output."""
        return HookHandle(self._post_hooks, hook)

    def create_parameter(
        self, shape: Any, attr: Any = None, dtype: Any = None, is_bias: bool = False, default_initializer: Any = None
    ) -> Any:
        """A new parameter, or None if `attr` is False. It belongs to the layer once it is an attribute."""
        if attr is False:
            return None
        return create_parameter(
            shape, self._dtype if dtype is None else dtype, None, attr, is_bias, default_initializer
        )

    def add_parameter(self, name: str, parameter: Parameter) -> Parameter:
        setattr(self, name, parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: Layer) -> Layer:
        setattr(self, name, sublayer)
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """State that is not learned. A persistable buffer is part of `state_dict`."""
        if tensor is not None and is_building_by_hand() and not handler.get().is_outside(tensor):
            raise ValueError(f"the buffer {name} would not last between runs; make this layer outside program_guard")
        self._persistable[name] = persistable
        setattr(self, name, tensor)

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        return iter([(name, member) for name, member in vars(self).items() if isinstance(member, Layer)])

    def children(self) -> Iterator[Layer]:
        return iter([child for _, child in self.named_children()])

    def named_sublayers(self, prefix: str = "", include_self: bool = False) -> Iterator[tuple[str, Layer]]:
        """Every layer below this one, once each, parents first."""
        found, seen, pending = [], set(), [(prefix, self)]
        while pending:
            path, layer = pending.pop()
            if layer not in seen:
                seen.add(layer)
                found.append((path, layer))
                pending.extend(reversed([(_joined(path, name), child) for name, child in layer.named_children()]))
        return iter(found if include_self else found[1:])

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        return [layer for _, layer in self.named_sublayers("", include_self)]

    def _named_tensors(self, wanted: Callable[[Layer, str, Any], bool], prefix: str, deep: bool) -> dict[str, Any]:
        layers = self.named_sublayers(prefix, True) if deep else [(prefix, self)]
        return {
            _joined(path, name): member
            for path, layer in layers
            for name, member in vars(layer).items()
            if isinstance(member, Tensor) and wanted(layer, name, member)
        }

    def named_parameters(self, prefix: str = "", include_sublayers: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, under the first name that leads to it."""
        names: dict[Parameter, str] = {}
        for name, parameter in self._named_tensors(_is_parameter, prefix, include_sublayers).items():
            names.setdefault(parameter, name)
        return iter([(name, parameter) for parameter, name in names.items()])

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def named_buffers(self, prefix: str = "", include_sublayers: bool = True) -> Iterator[tuple[str, Tensor]]:
        return iter(self._named_tensors(_is_buffer, prefix, include_sublayers).items())

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        return [buffer for _, buffer in self.named_buffers("", include_sublayers)]

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and persistable buffers, by name."""
        return self._named_tensors(_is_state, "", True)

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """Load values by name; return the missing and the surplus names. A misfit changes nothing."""
        own = self.state_dict()
        given = {name: to_tensor(value) for name, value in state_dict.items() if name in own}
        for name, value in given.items():
            if (value.shape, value.dtype) != (own[name].shape, own[name].dtype):
                raise ValueError(f"{name} is {own[name].dtype}{own[name].shape}, but got {value.dtype}{value.shape}")
        for name, value in given.items():
            own[name].set_value(value)
        return [name for name in own if name not in given], [name for name in state_dict if name not in own]

    def _set_training(self, training: bool) -> Self:
        for layer in self.sublayers(True):
            layer.training = training
        return self

    def train(self) -> Self:
        return self._set_training(True)

    def eval(self) -> Self:
        return self._set_training(False)

    def apply(self, fn: Callable[[Layer], Any]) -> Self:
        """Call `fn` on every sublayer, children first, and then on this layer."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        for parameter in self.parameters():
            parameter.clear_gradient(set_to_zero)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _is_parameter(layer: Layer, name: str, tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter)


def _is_buffer(layer: Layer, name: str, tensor: Tensor) -> bool:
    return not isinstance(tensor, Parameter)


def _is_state(layer: Layer, name: str, tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter) or layer._persistable.get(name, False)
