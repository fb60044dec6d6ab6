"""The functions that run before and after a layer's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from . import names

# Each hook, with whether it takes the keywords too.
Hooks: TypeAlias = dict[int, tuple[Callable[..., Any], bool]]


class HookHandle:
    """Returned when a hook is registered."""

    def __init__(self, hooks: Hooks, hook: Callable[..., Any], prepend: bool, with_kwargs: bool) -> None:
        self._hooks, self._hook_id = hooks, names.serial()
        later = list(hooks) if prepend else []
        hooks[self._hook_id] = hook, with_kwargs
        for number in later:
            hooks[number] = hooks.pop(number)

    def remove(self) -> None:
        self._hooks.pop(self._hook_id, None)


def call_with_hooks(layer: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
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
