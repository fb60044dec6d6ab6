"""A container that a host call changes. The trace cannot know its contents, so Python does each thing with it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import MethodType
from typing import Any

from dy2static.ir.types import INDEX

from ...core.number import Number
from ..control import effects, refreshing
from ..objects.kinds import is_constant
from ..objects.values import SharedContainer
from ..trace import current
from . import opaque_objects

_ACTIONS = ("append", "appendleft", "add", "clear", "discard", "insert", "__setitem__", "__delitem__")


def _asked(function: Callable[..., int], container: SharedContainer, *args: Any) -> Number:
    (answer,) = effects.on_host(lambda given: [INDEX.dtype.type(function(*given))], (container, *args), [INDEX], True)
    return Number(answer)


def _item(container: SharedContainer, key: Any) -> Any:
    """It is taken to stay a number, if it is one now."""
    real = current().guards.real[id(container)]
    is_key = isinstance(real, dict) and is_constant(key)
    examples = [real.get(key)] if is_key else real if isinstance(real, list) and not isinstance(key, slice) else []
    if not examples or not all(map(refreshing.is_number, examples)):
        raise container.refusal()
    example = examples[0]
    return refreshing.number_from(lambda given: operator.getitem(*given), (container, key), example, "An item")


def _method(container: SharedContainer, name: str) -> Callable[..., None]:
    """Any method may be handed to a host call."""
    if not callable(getattr(container.kind, name, None)):
        raise container.refusal()

    def method(self: SharedContainer, /, *args: object, **kwargs: object) -> None:
        if name not in _ACTIONS:
            raise self.refusal()
        opaque_objects.act(getattr(self.kind, name), self, *args, **kwargs)

    method.__name__ = name
    return MethodType(method, container)


def special_method_of(container: SharedContainer, name: str) -> Callable[..., Any] | None:
    if name in _ACTIONS:
        return _method(container, name)
    methods: dict[str, Callable[..., Any]] = {
        "__getattribute__": _method,
        "__getitem__": _item,
        "__len__": functools.partial(_asked, len),
        "__contains__": functools.partial(_asked, operator.contains),
    }
    return functools.partial(methods[name], container) if name in methods else None
