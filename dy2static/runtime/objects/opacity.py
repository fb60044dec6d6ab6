"""Which objects the tracer may look into: those whose state is all in Python, or in a container or array it knows."""

from __future__ import annotations

import datetime
import decimal
import functools
import operator
import re
import struct
import threading
import types
from typing import Any

import numpy as np

from ...core.box import Box
from ...core.number import Number
from ...core.stand_ins import StandIn
from .journal import CONTAINERS, class_member
from .kinds import DICT_VIEWS, FROZEN_DICTS, is_constant
from .values import MISSING

# Another thread or process may change their objects at any moment.
SHARED_PACKAGES = ("threading", "thread", "queue", "multiprocessing", "concurrent")
# Theirs, and those whose classes are written in Python, but only as a front for compiled code.
CLOSED_PACKAGES = (*SHARED_PACKAGES, "pandas")
MEMORY_PROTOCOLS = ("__array_interface__", "__array_struct__", "__cuda_array_interface__", "__buffer__")
_OURS = (Box, Number, StandIn)
# Written in C, but they never change, or the runtime knows how to guard what they hold.
_KNOWN = (
    *_OURS, *CONTAINERS, *FROZEN_DICTS, *DICT_VIEWS, tuple, slice, type, BaseException, property, classmethod,
    staticmethod, super, types.SimpleNamespace, types.ModuleType, types.FunctionType, types.MethodType,
    types.BuiltinFunctionType, types.MethodWrapperType, types.MethodDescriptorType, types.WrapperDescriptorType,
    types.MemberDescriptorType, types.GetSetDescriptorType, types.CodeType, types.CellType, types.GenericAlias,
    types.UnionType, functools.partial, functools._lru_cache_wrapper, operator.itemgetter, operator.attrgetter,
    operator.methodcaller, threading.local, re.Pattern, re.Match, decimal.Decimal, datetime.date, datetime.time,
    datetime.timedelta, datetime.timezone, np.ufunc, type(np.sum),
)  # fmt: skip
_POINTER = struct.calcsize("P")


def is_opaque(value: object) -> bool:
    """Whether something about it can change that no guard on its attributes would see."""
    return hidden_base(value) is not None or is_array_like(value)


def hidden_base(value: object) -> type | None:
    """The class from which it has state that is in C, or that is meant to be shared between threads."""
    kind = type(value)
    if issubclass(kind, _KNOWN) or is_constant(value) or _is_known_array(value):
        return None
    bases = reversed(kind.__mro__[:-1])
    return next((base for base in bases if home_of(base) in CLOSED_PACKAGES or _adds_c_fields(base)), None)


def is_shared(value: object) -> bool:
    return (base := hidden_base(value)) is not None and home_of(base) in SHARED_PACKAGES


def is_array_like(value: object) -> bool:
    """Whether it hands NumPy its elements by a protocol, rather than as a sequence."""
    kind = type(value)
    if issubclass(kind, (*_OURS, type)) or kind in CONTAINERS or is_constant(value) or _is_known_array(value):
        return False
    return has_any(value, "__array__", "__dlpack__", *MEMORY_PROTOCOLS) or _has_buffer(value)


def has_any(value: object, *names: str) -> bool:
    """Unlike `hasattr`, it runs none of the object's code."""
    own = object.__getattribute__(value, "__dict__") if class_member(type(value), "__dict__") is not MISSING else ()
    return any(name in own or class_member(type(value), name) is not MISSING for name in names)


def home_of(defined: object) -> str:
    """The package of a class or function. `_ctypes` counts as `ctypes`."""
    return str(getattr(defined, "__module__", "")).partition(".")[0].lstrip("_")


def _is_known_array(value: object) -> bool:
    return type(value) in (np.ndarray, np.memmap) and isinstance(value, np.ndarray) and not value.dtype.hasobject


def _adds_c_fields(kind: type) -> bool:
    """A class statement adds only its slots, a dict and a list of weak references."""
    parent = kind.__base__ or object
    added = sum(0 < getattr(kind, name) != getattr(parent, name) for name in ("__dictoffset__", "__weakrefoffset__"))
    return "__slots__" not in vars(kind) and kind.__basicsize__ > parent.__basicsize__ + added * _POINTER


def _has_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError) as error:
        return not isinstance(error, TypeError)
    return True
