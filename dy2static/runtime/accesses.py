"""Reading and writing attributes, items, globals and closure variables."""

from __future__ import annotations

import builtins
import collections
import functools
import operator
import sys
from collections.abc import Callable
from types import FunctionType, MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError

from ..tensor.box import Tensor
from ..tensor.number import Number
from . import branches, calls, lists, operators
from .guards import is_constant, is_python_class
from .journal import CONTAINERS, Attribute, Contents, Entry, Place, class_member, own_attribute
from .trace import current
from .values import MISSING, Choice, Deferred, is_traced

_STABLE_MODULES = ("dy2static", "math", "numpy", "builtins", "functools", "itertools", "operator")


class _Target:
    """Stands for an object in `target.name` or `target[key]`, whether that is read, assigned or deleted.

    `mode` is "update" for the target of `+=`, and "append" for a list that is only appended to.
    """

    __slots__ = ("_parts",)

    def __init__(self, read: Callable[..., Any], write: Callable[..., None], owner: Any, mode: str | None) -> None:
        object.__setattr__(self, "_parts", (read, write, owner, mode))

    def __getattribute__(self, key: Any) -> Any:
        read, _, owner, mode = object.__getattribute__(self, "_parts")
        value = read(owner, key, True) if mode == "append" else read(owner, key)
        return operators.Updating(value) if mode == "update" else value

    def __setattr__(self, key: Any, value: Any) -> None:
        _, write, owner, _ = object.__getattribute__(self, "_parts")
        write(owner, key, value)

    def __delattr__(self, key: Any) -> None:
        _Target.__setattr__(self, key, MISSING)

    __getitem__, __setitem__, __delitem__ = __getattribute__, __setattr__, __delattr__


def on(owner: Any, mode: str | None = None) -> Any:
    return _Target(get_attribute, set_attribute, owner, mode)


def items(owner: Any, mode: str | None = None) -> Any:
    return _Target(get_item, set_item, owner, mode)


def globals_(mode: str | None = None) -> Any:
    return _Target(_read_name, _write_name, functools.partial(Entry, sys._getframe(1).f_globals), mode)


def closure(cells: FunctionType, mode: str | None = None) -> Any:
    (variable,) = branches.variables(cells)
    return _Target(_read_name, _write_name, lambda name: variable, mode)


def assign(namespace: Any, name: str, value: Any) -> Any:
    setattr(namespace, name, value)
    return value


def new(container: Any) -> Any:
    current().journal.note_birth(container)
    return container


def _read_name(place_of: Callable[[str], Place], name: str, shallow: bool = False) -> Any:
    place = place_of(name)
    if place.get() is MISSING:
        if isinstance(place, Entry) and hasattr(builtins, name):
            return getattr(builtins, name)
        raise NameError(f"name '{name}' is not defined")
    current().observe(place, shallow)
    return branches.bound(place.get(), name)


def _write_name(place_of: Callable[[str], Place], name: str, value: Any) -> None:
    trace = current()
    trace.effect_count += 1
    trace.write(place_of(name), value)


def get_attribute(owner: Any, name: str, shallow: bool = False) -> Any:
    trace = current()
    if isinstance(branches.usable(owner), Choice):
        return branches.decide(get_attribute, owner, name)
    if isinstance(owner, Deferred):
        return functools.partial(calls.deferred_method, getattr(owner.kind, name), owner)
    if isinstance(owner, ModuleType):
        value = getattr(owner, name)
        if owner.__name__.partition(".")[0] in _STABLE_MODULES or name not in vars(owner):
            return value
        return _read_name(functools.partial(Entry, vars(owner)), name, shallow)
    if isinstance(owner, super):
        return _inherited(owner, name)
    if not is_python_class(owner if isinstance(owner, type) else type(owner)) and not hasattr(owner, "__dict__"):
        return getattr(owner, name)
    if (isinstance(owner, Tensor) and hasattr(Tensor, name)) or isinstance(owner, Number):
        return calls.noting_birth(getattr, owner, name)
    if name == "__dict__" and trace.is_outside(owner):
        return _attributes_of(owner)
    if (hook := calls.user_method(owner, "__getattribute__")) is not None:
        return hook(name)
    return plain_attribute(owner, name, shallow)


def plain_attribute(owner: Any, name: str, shallow: bool = False) -> Any:
    """What `object.__getattribute__` and then `__getattr__` give."""
    trace, is_class = current(), isinstance(owner, type)
    member = class_member(owner if is_class else type(owner), name)
    is_descriptor = hasattr(type(member), "__get__") and not isinstance(member, MemberDescriptorType)
    if own_attribute(owner, name) is not MISSING and not is_class and not hasattr(type(member), "__set__"):
        is_descriptor = False
    if is_descriptor:
        if trace.is_outside(owner) and isinstance(member, FunctionType) and not is_class:
            trace.guard_method(owner, name, member)
        return _through_descriptor(member, None if is_class else owner, owner if is_class else type(owner), name)
    place = Attribute(owner, name)
    if is_class or (member is not MISSING and not trace.is_outside(owner) and place.get() is MISSING):
        place = Attribute(trace.guards.pin(owner if is_class else type(owner)).value, name)
    trace.observe(place, shallow)
    value = place.visible()
    if isinstance(value, Choice) and any(each is MISSING for each in value.alternatives):
        return branches.select(
            value.tag, value.alternatives, lambda each: _missing(owner, name) if each is MISSING else each
        )
    return _missing(owner, name) if value is MISSING else value


def _missing(owner: Any, name: str) -> Any:
    if (hook := calls.user_method(owner, "__getattr__")) is not None:
        return hook(name)
    if isinstance(owner, type) and hasattr(type(owner), name):
        return getattr(owner, name)
    raise AttributeError(f"'{type(owner).__name__}' object has no attribute '{name}'")


def _through_descriptor(member: Any, instance: Any, kind: type, name: str) -> Any:
    if instance is not None and isinstance(member, property) and member.fget:
        return calls.call(member.fget)(instance)
    if instance is not None and isinstance(member, functools.cached_property):
        current().observe(Attribute(instance, name))
        store_attribute(instance, name, value := calls.call(member.func)(instance))
        return value
    if not calls.is_static_function(member) and (getter := calls.user_method(member, "__get__")) is not None:
        return getter(instance, kind)
    return member.__get__(instance, kind)


def _inherited(parent: Any, name: str) -> Any:
    order = parent.__self_class__.__mro__
    member = next(
        (vars(base)[name] for base in order[order.index(parent.__thisclass__) + 1 :] if name in vars(base)), None
    )
    if isinstance(member, property):
        return _through_descriptor(member, parent.__self__, parent.__self_class__, name)
    return getattr(parent, name)


def _attributes_of(owner: Any) -> Any:
    """`vars(owner)`, read-only: a write to it would pass the journal by."""
    trace = current()
    trace.guard_attribute_names(owner)
    for name in list(vars(owner)):
        trace.observe(Attribute(owner, name))
    return MappingProxyType(dict(vars(owner)))


def set_attribute(owner: Any, name: str, value: Any) -> None:
    """With `MISSING`, delete it."""
    if isinstance(branches.usable(owner), Choice):
        branches.decide(lambda chosen: set_attribute(chosen, name, value), owner)
    elif (hook := calls.user_method(owner, "__delattr__" if value is MISSING else "__setattr__")) is not None:
        hook(name) if value is MISSING else hook(name, value)
    elif isinstance(owner, Tensor) and hasattr(Tensor, name):
        branches.decide(setattr, owner, name, value) if isinstance(value, Choice) and name != "grad" else setattr(
            owner, name, value
        )
    else:
        plain_set_attribute(owner, name, value)


def plain_set_attribute(owner: Any, name: str, value: Any = MISSING) -> None:
    member = class_member(type(owner), name)
    if isinstance(member, property) and (accessor := member.fdel if value is MISSING else member.fset):
        calls.call(accessor)(owner, *([] if value is MISSING else [value]))
    elif (setter := calls.user_method(member, "__set__")) is not None and value is not MISSING:
        setter(owner, value)
    elif hasattr(type(member), "__set__") and not isinstance(member, MemberDescriptorType):
        if not isinstance(member, property) and not current().journal.is_new(owner):
            raise calls.untraceable(f"Setting `{type(owner).__name__}.{name}`")
        setattr(owner, name, value)
    else:
        store_attribute(owner, name, value)


def store_attribute(owner: Any, name: str, value: Any) -> None:
    trace = current()
    if isinstance(owner, type):
        trace.guards.pin(owner)
    place = Entry(vars(owner), name) if isinstance(owner, ModuleType) else Attribute(owner, name)
    if value is MISSING:
        trace.observe(place)
        if place.get() is MISSING:
            raise AttributeError(name)
    trace.mutate(place)
    place.set(value)


def get_item(owner: Any, key: Any) -> Any:
    if isinstance(branches.usable(owner), Choice) or isinstance(branches.usable(key), Choice):
        return branches.decide(get_item, owner, key)
    if isinstance(owner, Tensor):
        return calls.with_choices_decided(owner.__getitem__, key)
    if (method := calls.user_method(owner, "__getitem__")) is not None:
        return method(key)
    if isinstance(owner, (list, tuple)):
        return calls.noting_birth(lists.getitem, owner, key)
    if isinstance(owner, dict):
        return _dict_item(owner, key)
    if isinstance(owner, np.ndarray) and is_traced(key):
        raise calls.untraceable("Indexing a NumPy array with a traced value", "Make it a tensor with ds.to_tensor.")
    return owner[key]


def _dict_item(owner: dict[Any, Any], key: Any) -> Any:
    if isinstance(key, Number):
        keys = [each for each in owner if is_constant(each) and isinstance(each, (int, float))]
        return calls.prelude("look_up")([(each, owner[each]) for each in keys], key)
    if key not in owner and isinstance(owner, collections.defaultdict) and owner.default_factory is not None:
        set_item(owner, key, calls.call(owner.default_factory)())
    return owner[key]


def set_item(owner: Any, key: Any, value: Any) -> None:
    """With `MISSING`, delete it."""
    trace, deletes = current(), value is MISSING
    if isinstance(branches.usable(owner), Choice) or isinstance(key, Choice):
        branches.decide(lambda chosen, at: set_item(chosen, at, value), owner, key)
    elif isinstance(owner, Tensor):
        calls.with_choices_decided(owner.__setitem__, key, value)
    elif (method := calls.user_method(owner, "__delitem__" if deletes else "__setitem__")) is not None:
        method(key) if deletes else method(key, value)
    elif isinstance(owner, list) and not (deletes and isinstance(key, slice) and not lists.has_run(owner)):
        lists.delitem(owner, key) if deletes else lists.setitem(owner, key, value)
    else:
        if isinstance(owner, CONTAINERS):
            trace.mutate(Contents(owner))
        elif isinstance(owner, MappingProxyType):
            raise calls.untraceable("Writing to an object's `__dict__`", "Use setattr.")
        elif hasattr(owner, "__setitem__"):
            calls.require_private(owner)
        operator.delitem(owner, key) if deletes else operator.setitem(owner, key, value)


def matchable(subject: Any, depth: int = 4) -> Any:
    """The subject of a structural pattern, which Python will take apart without the runtime."""
    if isinstance(branches.usable(subject), (Number, Choice, Deferred)) or lists.has_run(subject):
        raise ConversionError(
            "A structural pattern is matched against a value that depends on a tensor.",
            fix="Compare it in a guard (`case x if x == 1`), or use `if`.",
        )
    if depth and isinstance(subject, (list, tuple, dict)):
        for part in subject.values() if isinstance(subject, dict) else subject:
            matchable(part, depth - 1)
    elif depth and hasattr(subject, "__dict__") and not isinstance(subject, (type, Tensor, ModuleType)):
        for part in get_attribute(subject, "__dict__").values():
            matchable(part, depth - 1)
    return subject
