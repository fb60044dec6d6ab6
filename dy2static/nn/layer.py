"""`Layer`, the base of every model.

Parameters, buffers and sublayers are ordinary attributes. This module is converted like the
user's own code, so whatever a call reads here is guarded with no further help.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ParamSpec, Self, SupportsInt, TypeVar

from dy2static.ir.errors import user_error
from dy2static.ir.types import dtype_kind

from ..core.tracer import is_building_by_hand, tracer
from ..tensor.box import Tensor
from ..tensor.dtypes import as_dtype
from ..tensor.typing import DeviceLike, DTypeLike, TensorLike
from . import layer_state, names
from .initializer import Initializer
from .layer_hooks import Hook, Hooked, HookHandle, Hooks, call_with_hooks
from .layer_state import UnmatchedKeys
from .parameter import ParamAttrLike, Parameter, create_parameter

T = TypeVar("T")
P = ParamSpec("P")


class _Members(collections.OrderedDict[str, T]):
    """A layer's members of one kind. Assigning to an entry assigns to the layer."""

    def __init__(self, members: Iterable[tuple[str, T]], assign: Callable[[str, Any], T | None]) -> None:
        super().__init__()
        for name, member in members:
            super().__setitem__(name, member)
        self._assign = assign

    def __setitem__(self, name: str, member: T) -> None:
        self._assign(name, member)
        super().__setitem__(name, member)

    def __delitem__(self, name: str) -> None:
        self._assign(name, None)
        super().__delitem__(name)


class Layer:
    """A function with state. Subclasses call `super().__init__()` and define `forward`."""

    _derived: tuple[str, ...] = ()  # The attributes that a hook of ours computes before each call.

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = None) -> None:
        self.training = True
        self._dtype = as_dtype(dtype).name
        self._full_name = names.unique(name_scope or names.snake_case(type(self).__name__))
        self._parameter_counts = {"w": 0, "b": 0}
        self._persistable: dict[str, bool] = {}
        self._forward_pre_hooks: Hooks = {}
        self._forward_post_hooks: Hooks = {}

    def full_name(self) -> str:
        """A name that no other layer has, such as `linear_3`."""
        return self._full_name

    # Calling

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def __call__(self: Hooked[P, T], /, *inputs: P.args, **kwargs: P.kwargs) -> T:
        if self._forward_pre_hooks or self._forward_post_hooks:
            return call_with_hooks(self, inputs, kwargs)
        return self.forward(*inputs, **kwargs)

    def register_forward_pre_hook(self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False) -> HookHandle:
        """Call `hook(layer, inputs)` before `forward`; what it returns, unless None, replaces the inputs.

        With `with_kwargs` it is `hook(layer, inputs, kwargs)`, and returns both.
        """
        return HookHandle(self._forward_pre_hooks, hook, prepend, with_kwargs)

    def register_forward_post_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> HookHandle:
        """Call `hook(layer, inputs, output)` after `forward`; what it returns, unless None, replaces the output.

        With `with_kwargs` it is `hook(layer, inputs, kwargs, output)`.
        """
        if always_call:
            raise user_error(NotImplementedError, "a hook that runs after `forward` has raised is not supported")
        return HookHandle(self._forward_post_hooks, hook, prepend, with_kwargs)

    register_forward_hook = register_forward_post_hook

    def train(self, mode: bool = True) -> Self:
        """Make this layer and all below it behave as in training, or with False as in evaluation."""
        for layer in self.sublayers(True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        """Make this layer and all below it behave as in evaluation: no dropout, and running statistics."""
        for layer in self.sublayers(True):
            layer.training = False
        return self

    # Adding members

    def create_parameter(
        self,
        shape: Iterable[SupportsInt],
        attr: ParamAttrLike = None,
        dtype: DTypeLike = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        device: DeviceLike | None = None,
    ) -> Any:
        """A new parameter, or None if `attr` is False. It belongs to the layer once it is an attribute."""
        if attr is False:
            return None
        kind = "b" if is_bias else "w"
        name = f"{self._full_name}.{kind}_{self._parameter_counts[kind]}"
        self._parameter_counts[kind] += 1
        dtype = self._dtype if dtype is None else dtype
        made = create_parameter(shape, dtype, name, attr, is_bias, default_initializer)
        if device is not None:
            made._move(device)
        return made

    def _add(self, name: str, member: T, kind: type, what: str) -> T:
        if member is not None and not isinstance(member, kind):
            raise user_error(TypeError, f"{name!r} is for {what}, but got {type(member).__name__}")
        if not isinstance(name, str) or not name:
            raise user_error(TypeError, f"the name of {what} must be text, but got {name!r}")
        if hasattr(Layer, name) or name == "training":
            raise user_error(ValueError, f"{what} named {name!r} would hide the layer's own `{name}`")
        setattr(self, name, member)
        return member

    def add_parameter(self, name: str, parameter: Parameter) -> Parameter:
        """Make `parameter` the attribute `name`, and return it."""
        return self._add(name, parameter, Parameter, "a parameter")

    def add_sublayer(self, name: str, sublayer: Layer) -> Layer:
        """Make `sublayer` the attribute `name`, and return it."""
        return self._add(name, sublayer, Layer, "a layer")

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """State that is not learned. A persistable buffer is part of `state_dict`."""
        if tensor is not None and is_building_by_hand() and not tracer().is_outside(tensor):
            raise ValueError(f"the buffer {name} would not last between runs; make this layer outside program_guard")
        self._add(name, tensor, Tensor, "a buffer")
        self._persistable[name] = persistable

    # Finding members

    def _own_layers(self) -> list[tuple[str, Layer]]:
        return [(name, member) for name, member in vars(self).items() if isinstance(member, Layer)]

    def _own_parameters(self) -> list[tuple[str, Parameter]]:
        return [(name, member) for name, member in vars(self).items() if isinstance(member, Parameter)]

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        tensors = [(name, member) for name, member in vars(self).items() if isinstance(member, Tensor)]
        return [(name, tensor) for name, tensor in tensors if not isinstance(tensor, Parameter)]

    # Private in Paddle too, but model code reaches for them.
    _sub_layers = property(lambda self: _Members(self._own_layers(), self.add_sublayer))
    _parameters = property(lambda self: _Members(self._own_parameters(), self.add_parameter))
    _buffers = property(lambda self: _Members(self._own_buffers(), self.__setattr__))

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """The layers directly below this one, once each, with their names."""
        return iter(_unique(self._own_layers()))

    def children(self) -> Iterator[Layer]:
        """The layers directly below this one."""
        return iter([child for _, child in self.named_children()])

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Layer] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Layer]]:
        """Every layer below this one with its dotted name, parents first. Those in `layers_set` are skipped."""
        seen: set[Layer] = set() if layers_set is None else layers_set
        found = []
        pending: list[tuple[str, Layer, tuple[Layer, ...]]] = [(prefix, self, ())]
        while pending:
            path, layer, above = pending.pop()
            if layer in seen or any(layer is each for each in above):
                continue
            if remove_duplicate:
                seen.add(layer)
            if above or include_self:
                found.append((path, layer))
            below = [(_joined(path, name), child, (*above, layer)) for name, child in layer._own_layers()]
            pending.extend(reversed(below))
        return iter(found)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """Every layer below this one, once each, parents first."""
        return [layer for _, layer in self.named_sublayers("", include_self)]

    def _gathered(
        self, own: Callable[[Layer], list[tuple[str, T]]], prefix: str, deep: bool, once: bool
    ) -> list[tuple[str, T]]:
        layers = self.named_sublayers(prefix, True, None, once) if deep else [(prefix, self)]
        found = [(_joined(path, name), member) for path, layer in layers for name, member in own(layer)]
        return _unique(found) if once else found

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, under the first name that leads to it."""
        return iter(self._gathered(Layer._own_parameters, prefix, include_sublayers, remove_duplicate))

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """Each parameter once, trainable or not."""
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each tensor attribute that is not a parameter, once, under the first name that leads to it."""
        return iter(self._gathered(Layer._own_buffers, prefix, include_sublayers, remove_duplicate))

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """Each tensor attribute that is not a parameter, once."""
        return [buffer for _, buffer in self.named_buffers("", include_sublayers)]

    def get_sublayer(self, target: str) -> Layer:
        """The layer with this dotted name."""
        found = dict(self.named_sublayers("", True, None, False))
        if target not in found:
            raise user_error(AttributeError, f"{type(self).__name__} has no sublayer {target!r}")
        return found[target]

    def apply(self, fn: Callable[[Layer], Any]) -> Self:
        """Call `fn` on every sublayer, children first, and then on this layer."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # State

    def _own_state(self) -> list[tuple[str, Tensor]]:
        kept = [(name, buffer) for name, buffer in self._own_buffers() if self._persistable.get(name, False)]
        return [*self._own_parameters(), *kept]

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Tensor]:
        """The parameters and persistable buffers, under every name that leads to them."""
        state = collections.OrderedDict() if destination is None else destination
        for name, tensor in self._gathered(Layer._own_state, "", include_sublayers, False):
            state[structured_name_prefix + name] = tensor
        return state

    def set_state_dict(self, state_dict: Mapping[str, TensorLike], use_structured_name: bool = True) -> UnmatchedKeys:
        """Load values by name; warn of missing ones, and return the missing and the surplus names.

        A value of the wrong shape or dtype, or two different ones for a tied tensor, raise `ValueError`, and
        then nothing has changed. With `use_structured_name=False`, the keys are the parameters' own `name`s.
        """
        own = list(self.state_dict().items())
        if not use_structured_name:
            own = [(each.name if isinstance(each, Parameter) else key, each) for key, each in own]
        return layer_state.load(own, state_dict, strict=False)

    set_dict = load_dict = set_state_dict

    def load_state_dict(self, state_dict: Mapping[str, TensorLike], strict: bool = True) -> UnmatchedKeys:
        """`set_state_dict`, but with `strict` a missing or surplus name raises too."""
        return layer_state.load(list(self.state_dict().items()), state_dict, strict)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Zero the gradient of every parameter, or else drop it."""
        for parameter in self.parameters():
            parameter.clear_gradient(set_to_zero)

    def to(
        self,
        device: DeviceLike | None = None,
        dtype: DTypeLike = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Move the parameters and buffers in place to a device, and cast the floating-point ones.

        The move is complete before anything reads them, whether or not it is asked to block.
        """
        if dtype is not None and dtype_kind(as_dtype(dtype)) != "f":
            raise user_error(TypeError, f"a layer's dtype must be a floating-point one, but got {dtype}")
        for tensor in (*self.parameters(), *self.buffers()):
            tensor._move(device, dtype if dtype_kind(tensor.dtype) == "f" else None)
        if dtype is not None:
            for layer in self.sublayers(True):
                layer._dtype = as_dtype(dtype).name
        return self

    def astype(self, dtype: DTypeLike = None) -> Self:
        """Cast the floating-point parameters and buffers in place."""
        return self.to(dtype=dtype)

    # Printing

    def extra_repr(self) -> str:
        """The settings that `repr` shows. Subclasses may override it."""
        return ""

    def __repr__(self) -> str:
        lines = [*self.extra_repr().splitlines(), *(f"({name}): {child!r}" for name, child in self._own_layers())]
        if len(lines) < 2 and not self._own_layers():
            return f"{type(self).__name__}({''.join(lines)})"
        body = "\n".join(lines).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _unique(named: list[tuple[str, T]]) -> list[tuple[str, T]]:
    first_names: dict[T, str] = {}
    for name, member in named:
        first_names.setdefault(member, name)
    return [(name, member) for member, name in first_names.items()]
