"""Questions about a Python object that need no trace: is it a constant, and what does it hold?"""

from __future__ import annotations

import builtins
import enum
from collections.abc import Callable
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

import numpy as np

from .journal import Attribute, own_names
from .values import MISSING

PLAIN = (int, float, str, bytes, complex, range, frozenset, np.generic, np.dtype)
SINGLETONS = (bool, type(None), type(Ellipsis), type(NotImplemented), type(MISSING), enum.Enum)
FROZEN_DICTS: tuple[type, ...] = (vars(builtins)["frozendict"],) if "frozendict" in vars(builtins) else ()
DICT_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# Tells the numbers for which no equal one can stand, since a gradient follows them by their identity.
distinguished: ContextVar[Callable[[object], bool] | None] = ContextVar("distinguished", default=None)


_plain: tuple[type, ...] = PLAIN
_constants: tuple[type, ...] = PLAIN + SINGLETONS


def register_constants(*kinds: type) -> None:
    """For a library's classes whose objects never change, and of which any equal one will do."""
    global _plain, _constants
    _plain, _constants = _plain + kinds, _constants + kinds


def is_constant(value: Any) -> bool:
    return isinstance(value, _constants) and not isinstance(value, np.void)  # A record is a view.


def same_constant(a: Any, b: Any) -> bool:
    """1, 1.0 and True differ, as do the two zeros; NaN is itself. One with attributes is only itself."""
    if a is b:
        return True
    if type(a) is not type(b) or not isinstance(a, _plain):
        return False
    if is_python_class(type(a)) and (attribute_names(a) or attribute_names(b)):
        return False
    if (is_special := distinguished.get()) and (is_special(a) or is_special(b)):
        return False
    return repr(a) == repr(b) if isinstance(a, (float, complex, np.generic)) else bool(a == b)


def is_python_class(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def attribute_names(value: Any) -> list[str]:
    slots = [
        name
        for base in type(value).__mro__
        for name, member in vars(base).items()
        if type(member).__name__ == "member_descriptor"
    ]
    names = (name for name in (*own_names(value), *slots) if not name.startswith("__"))
    return [name for name in names if Attribute(value, name).get() is not MISSING or name not in slots]


def same_array(now: Any, then: Any) -> bool:
    return bool(now.shape == then.shape and now.dtype == then.dtype and now.tobytes() == then.tobytes())
