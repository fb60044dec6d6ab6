"""The functions that run before and after a layer's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar

from . import names

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
Hook: TypeAlias = Callable[..., Any]
Hooks: TypeAlias = dict[int, tuple[Hook, bool]]  # Each with whether it takes the keywords too.


class Hooked(Protocol[P, R]):
    """A layer, whose call has the signature of its `forward`."""

    _forward_pre_hooks: Hooks
    _forward_post_hooks: Hooks

    def forward(self, *inputs: P.args, **kwargs: P.kwargs) -> R: ...


class HookHandle:
    """Returned when a hook is registered."""

    def __init__(self, hooks: Hooks, hook: Hook, prepend: bool, with_kwargs: bool) -> None:
        self._hooks, self._hook_id = hooks, names.serial()
        later = list(hooks) if prepend else []
        hooks[self._hook_id] = hook, with_kwargs
        for number in later:
            hooks[number] = hooks.pop(number)

    def remove(self) -> None:
        self._hooks.pop(self._hook_id, None)


def call_with_hooks(layer: Hooked[..., R], inputs: tuple[Any, ...], keywords: dict[str, Any]) -> R:
    for hook, with_kwargs in list(layer._forward_pre_hooks.values()):
        changed = hook(layer, inputs, keywords) if with_kwargs else hook(layer, inputs)
        if changed is not None and with_kwargs:
            inputs, keywords = changed
        elif changed is not None:
            inputs = changed if isinstance(changed, tuple) else (changed,)
    output = layer.forward(*inputs, **keywords)
    for hook, with_kwargs in list(layer._forward_post_hooks.values()):
        changed = hook(layer, inputs, keywords, output) if with_kwargs else hook(layer, inputs, output)
        if changed is not None:
            output = changed
    return output
