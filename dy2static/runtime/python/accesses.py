"""Reading and writing attributes, items, globals and closure variables."""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import inspect
import operator
import sys
import threading
import weakref
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from dy2static import transformers
from dy2static.ir import ops
from dy2static.ir.dispatch import default_handler, grad_enabled, handler, setting
from dy2static.ir.errors import is_library_module
from dy2static.ir.types import INDEX

from ...core.box import Box, is_scalar_box
from ...core.eager.values import EagerValue
from ...core.number import DTYPE_OF, Number
from ...core.stand_ins import Opaque, StandIn
from ...core.structures import SEQUENCES
from ..control import branches, lists, rows, safepoints
from ..control.choices import with_choices_decided
from ..evaluation import call, new, noting_birth, prelude, require_private, special_method, usable
from ..merging import widening
from ..objects import patterns
from ..objects.callees import is_static_function
from ..objects.journal import CONTAINERS, Attribute, Contents, Entry, Location, class_member, own_names, variables
from ..objects.kinds import is_constant, is_python_class
from ..objects.opacity import is_opaque
from ..objects.purity import untraceable
from ..objects.values import MISSING, Choice, Deferred, Row, has_optional_keys, is_traced, is_unknown
from ..trace import current
from . import opaque_objects, operators, optional_keys, untransformed

_TEXT_METHODS = ("format", "join", "strip", "lstrip", "rstrip", "upper", "lower", "ljust", "rjust", "center", "replace")


class _Target:
    """Stands for an object in `target.name` or `target[key]`, whether that is read, assigned or deleted.

    `mode` is "update" for the target of `+=`, and "append" for a container that is only appended to, or stored into.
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


def on(owner: Any, mode: str | None = None) -> _Target:
    return _Target(get_attribute, set_attribute, owner, mode)


def items(owner: Any, mode: str | None = None) -> _Target:
    return _Target(get_item, set_item, owner, mode)


def globals_(mode: str | None = None) -> _Target:
    return _Target(_read_name, _write_name, functools.partial(Entry, sys._getframe(1).f_globals), mode)


def closure(cells: FunctionType, mode: str | None = None) -> _Target:
    (variable,) = variables(cells)
    return _Target(_read_name, _write_name, lambda name: variable, mode)


def assign(namespace: Any, name: str, value: Any) -> Any:
    setattr(namespace, name, value)
    return value


def imported(name: str, level: int, members: tuple[str, ...]) -> Any:
    """A module's own code is no part of the function that is the first to import it."""
    with setting(handler, default_handler), setting(grad_enabled, True):
        return __import__(name, sys._getframe(1).f_globals, None, members, level)


def member_of(module: ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        raise ImportError(f"cannot import name '{name}' from '{module.__name__}'")
    return get_attribute(module, name)


def mapping(value: Any) -> Any:
    """The entries of `**value`."""
    if isinstance(usable(value), Choice):
        return branches.decide(mapping, value)
    if has_optional_keys(value):
        raise next(iter(value.values())).refusal()
    return value if special_method(value, "__getitem__") is None else prelude("entries")(value)


def _read_name(location_of: Callable[[str], Location], name: str, shallow: bool = False) -> Any:
    location = location_of(name)
    current().observe(location, shallow)
    if location.get() is MISSING:
        if isinstance(location, Entry) and location.owner is not vars(builtins):
            if is_library_module(location.owner.get("__name__")) and hasattr(builtins, name):
                return getattr(builtins, name)  # Guards for our own code would only slow each call.
            return _read_name(functools.partial(Entry, vars(builtins)), name, shallow)
        raise NameError(f"name '{name}' is not defined")
    return branches.bound(location.get(), name)


def _write_name(location_of: Callable[[str], Location], name: str, value: Any) -> None:
    trace = current()
    trace.effect_count += 1
    trace.write(location_of(name), value)


def get_attribute(owner: Any, name: str, shallow: bool = False) -> Any:
    trace = current()
    if isinstance(usable(owner), Choice):
        return branches.decide(get_attribute, owner, name)
    if isinstance(owner, (Number, Deferred)):
        return _of_traced_value(owner, name)
    if isinstance(owner, Row) and (method := special_method(owner, name)) is not None:
        return method
    if isinstance(owner, (Box, Row)) and name == "__class__":
        return call(type)(owner)
    front = trace.front_of(owner := trace.adopt(owner))
    if front is not None and (found := front.get_attribute(owner, name)) is not NotImplemented:
        return found
    _reach(owner)
    if isinstance(owner, threading.local) and class_member(type(owner), name) is MISSING:
        trace.observe(location := _entry(owner, name), shallow)
        return _missing(owner, name) if location.get() is MISSING else location.get()
    if isinstance(owner, ModuleType):
        if name not in vars(owner) and Entry(vars(owner), name).get() is MISSING:
            return getattr(owner, name)
        return _read_name(functools.partial(Entry, vars(owner)), name, shallow)
    if opaque_objects.hides(owner, name) and not callable(class_member(type(owner), name)):
        return opaque_objects.attribute(owner, name)
    if isinstance(owner, super):
        return _inherited(owner, name)
    if not is_python_class(owner if isinstance(owner, type) else type(owner)) and not hasattr(owner, "__dict__"):
        return getattr(owner, name)
    if name == "__dict__" and trace.is_outside(owner):
        return _attributes_of(owner)
    if (hook := special_method(owner, "__getattribute__")) is not None:
        return hook(name)
    return plain_attribute(owner, name, shallow)


def _reach(owner: Any) -> None:
    if type(owner) in weakref.ProxyTypes:
        raise untraceable("Going through a `weakref.proxy`", "Pass the object itself.")
    is_subclass = is_constant(owner) and is_python_class(type(owner)) and current().journal.birth(owner) < 0
    if is_subclass or isinstance(owner, enum.Enum):  # It is guarded as a constant, but may have attributes.
        current().guards.pin(owner)


def _entry(owner: Any, name: str) -> Entry:
    """An attribute of a module, or of a `threading.local`, which has another dict in each thread."""
    guards = current().guards
    if not isinstance(owner, ModuleType):
        guards.require(f"{guards.pin(owner).name}.__dict__ is {guards.constant(vars(owner))}")
    return Entry(vars(owner), name)


def _of_traced_value(owner: Any, name: str) -> Any:
    """What a Python number or string has, and nothing of the object that stands for it."""
    if is_unknown(owner):
        is_name = owner.kind is type and name == "__name__"
        return Deferred(getattr, [owner, name], type if name == "__class__" else str if is_name else object)
    if name == "__class__":
        return owner.kind
    if not hasattr(owner.kind, name):
        raise AttributeError(f"'{owner.kind.__name__}' object has no attribute '{name}'")
    if isinstance(owner, Deferred):
        return functools.partial(deferred_method, getattr(owner.kind, name), owner)
    if owner.kind is complex and name in ("real", "imag", "conjugate"):
        parts = {"real": ops.real_part, "imag": ops.imaginary_part}
        return Number(parts[name](owner.value)) if name in parts else lambda: Number(ops.conj(owner.value))
    if name in ("real", "numerator"):
        return +owner
    if name in ("imag", "denominator"):
        return getattr(owner.kind(), name)
    methods = {"conjugate": lambda: +owner, "is_integer": lambda: owner % 1 == 0}
    return methods.get(name) or getattr(owner, name if name.startswith("__") else "_refuse")


def plain_attribute(owner: Any, name: str, shallow: bool = False) -> Any:
    """What `object.__getattribute__` and then `__getattr__` give."""
    trace, is_class = current(), isinstance(owner, type)
    kind, location = owner if is_class else type(owner), Attribute(owner, name)
    member = class_member(kind, name)
    is_slot = isinstance(member, MemberDescriptorType) and not is_class
    overrides = hasattr(type(member), "__set__") and not is_slot
    if not is_class and not overrides:
        trace.observe(location, shallow)
    if is_class or overrides or location.get() is MISSING:
        member = trace.member(kind.__mro__, name, shallow)
        if is_class and hasattr(type(class_member(type(owner), name)), "__set__"):
            return _through_descriptor(class_member(type(owner), name), owner, type(owner), name)
        if hasattr(type(member), "__get__") and not is_slot:
            return _through_descriptor(member, None if is_class else owner, kind, name)
    value = location.visible()
    if isinstance(value, Choice) and any(each is MISSING for each in value.alternatives):
        return branches.select(
            value.tag, value.alternatives, lambda each: _missing(owner, name) if each is MISSING else each
        )
    return _missing(owner, name) if value is MISSING else value


def _missing(owner: Any, name: str) -> Any:
    if (hook := special_method(owner, "__getattr__")) is not None:
        return hook(name)
    if isinstance(owner, type) and hasattr(type(owner), name):
        return getattr(owner, name)
    raise AttributeError(f"'{type(owner).__name__}' object has no attribute '{name}'")


def _through_descriptor(member: Any, instance: Any, kind: type, name: str) -> Any:
    if instance is not None and isinstance(member, property) and member.fget:
        try:
            return call(member.fget)(instance)
        except AttributeError:
            if (hook := special_method(instance, "__getattr__")) is None:
                raise
        return hook(name)
    if instance is not None and isinstance(member, functools.cached_property):
        current().observe(Attribute(instance, name))
        store_attribute(instance, name, value := call(member.func)(instance))
        return value
    if not is_static_function(member) and (getter := special_method(member, "__get__")) is not None:
        return getter(instance, kind)
    if (
        current().is_outside(instance)
        and not isinstance(instance, tuple)
        and not callable(member)
        and is_opaque(member)
    ):
        raise opaque_objects.refusal(instance)
    if isinstance(instance, BaseException) and name == "args" and current().is_outside(instance):
        slot = current().guards.pin(instance)
        return current().guards.watch(instance.args, f"{slot.name}.args", f"{slot.path}.args")
    return member.__get__(instance, kind)


def _inherited(parent: Any, name: str) -> Any:
    order = parent.__self_class__.__mro__
    member = current().member(order[order.index(parent.__thisclass__) + 1 :], name)
    if isinstance(member, property):
        return _through_descriptor(member, parent.__self__, parent.__self_class__, name)
    return getattr(parent, name) if member is MISSING or hasattr(type(member), "__get__") else member


def _attributes_of(owner: Any) -> Any:
    """`vars(owner)`, as a copy that may not be written to."""
    trace = current()
    trace.guard_attribute_names(owner)
    locations = [Attribute(owner, name) for name in own_names(owner)]
    for location in locations:
        trace.observe(location)
    attributes = new({location.key: location.get() for location in locations})
    return trace.attribute_dicts.setdefault(id(attributes), attributes)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    """With `MISSING`, delete it."""
    _reach(owner)
    if isinstance(usable(owner), Choice):
        branches.decide(lambda chosen: set_attribute(chosen, name, value), owner)
    elif isinstance(owner, StandIn) and owner.kind is not None and not isinstance(owner, Opaque):
        raise untraceable(f"Setting `{owner.kind.__name__}.{name}`")
    elif opaque_objects.hides(owner, name):
        opaque_objects.set_attribute(owner, name, value)
    elif (hook := special_method(owner, "__delattr__" if value is MISSING else "__setattr__")) is not None:
        hook(name) if value is MISSING else hook(name, value)
    elif not (isinstance(owner, Box) and current().fronts[owner._front].set_attribute(owner, name, value)):
        plain_set_attribute(owner, name, value)


def plain_set_attribute(owner: Any, name: str, value: Any = MISSING) -> None:
    member = class_member(type(owner), name)
    if isinstance(member, property) and (accessor := member.fdel if value is MISSING else member.fset):
        call(accessor)(owner, *([] if value is MISSING else [value]))
    elif (setter := special_method(member, "__set__")) is not None and value is not MISSING:
        setter(owner, value)
    elif hasattr(type(member), "__set__") and not isinstance(member, MemberDescriptorType):
        is_defined_inside = isinstance(owner, FunctionType) and transformers.is_converted(owner.__code__)
        # As `contextlib` does while it passes an error on.
        is_chaining = name in ("__context__", "__traceback__") and not current().is_outside(owner)
        if not (isinstance(member, property) or is_defined_inside or is_chaining or current().journal.is_new(owner)):
            raise untraceable(f"Setting `{type(owner).__name__}.{name}`")
        setattr(owner, name, value)
    else:
        store_attribute(owner, name, value)


def store_attribute(owner: Any, name: str, value: Any) -> None:
    trace = current()
    if isinstance(owner, type):
        trace.guards.pin(owner)
    location = _entry(owner, name) if isinstance(owner, (ModuleType, threading.local)) else Attribute(owner, name)
    if isinstance(location, Attribute) and trace.is_outside(owner):
        trace.guards.pin(owner)
        _require_settable(owner, name)
    if value is MISSING:
        trace.observe(location)
        if location.get() is MISSING:
            raise AttributeError(name)
    trace.mutate(location)
    location.set(value)


def _require_settable(owner: Any, name: str) -> None:
    """The overlay would take any name."""
    is_fixed = not is_python_class(owner) if isinstance(owner, type) else not hasattr(owner, "__dict__")
    if is_fixed and not isinstance(class_member(type(owner), name), MemberDescriptorType):
        raise AttributeError(f"'{type(owner).__name__}' object has no attribute '{name}'")


def _position(owner: Any, key: Any) -> Any:
    if isinstance(owner, (Box, np.ndarray)):
        key = opaque_objects.beside(owner, key)
    if isinstance(owner, (Box, np.ndarray, list, tuple, str, bytes, range)) and not special_method(
        owner, "__getitem__"
    ):
        untransformed.expose_operands(key)
    if isinstance(owner, Box):
        return widening.for_index(current().fronts[owner._front].index(key))
    return widening.for_index(key) if type(owner) in (*SEQUENCES, collections.deque, Row) else key


def get_item(owner: Any, key: Any) -> Any:
    key = _position(owner, key)
    if isinstance(key, Choice) and optional_keys.has_factory(owner) and not widening.is_number(key):
        return optional_keys.inserting(functools.partial(get_item, owner), owner, key)
    if isinstance(usable(owner), Choice) or isinstance(usable(key), Choice):
        return branches.decide(get_item, owner, key)
    if is_unknown(owner):
        return Deferred(operator.getitem, [owner, key], object)
    if isinstance(owner := current().adopt(owner), Box):
        return with_choices_decided(owner.__getitem__, key)
    for front in current().fronts.values():
        if (subscript := front.subscript(owner)) is not None:
            return with_choices_decided(subscript, key)
    if (method := special_method(owner, "__getitem__")) is not None:
        return method(key)
    if type(owner) in (list, dict):
        safepoints.note_item(owner, key)
    if isinstance(owner, (list, tuple, collections.deque)):
        return noting_birth(lists.getitem, owner, key)
    if isinstance(owner, dict):
        return _dict_item(owner, key)
    if isinstance(owner, np.ndarray) and is_traced(key):
        raise untraceable("Indexing a NumPy array with a traced value", "Make it a tensor with ds.to_tensor.")
    return owner[key]


def _dict_item(owner: dict[Any, Any], key: Any) -> Any:
    key = key.item() if is_scalar_box(key) else key
    if isinstance(key, Number):
        keys = [each for each in owner if is_constant(each) and isinstance(each, (int, float))]
        return prelude("look_up")([(each, owner[each]) for each in keys], key)
    untransformed.expose_operands(key)
    if key not in owner and (fallback := special_method(owner, "__missing__")) is not None:
        return fallback(key)
    if key not in owner and isinstance(owner, collections.defaultdict) and owner.default_factory is not None:
        set_item(owner, key, call(owner.default_factory)())
    return owner[key]


def set_item(owner: Any, key: Any, value: Any) -> None:
    """With `MISSING`, delete it."""
    trace, deletes, key = current(), value is MISSING, _position(owner, key)
    if id(owner) in trace.guards.unopened:
        if not deletes and _store_unseen(owner, key, value):
            return
        trace.inspect(owner)
    if isinstance(usable(owner), Choice) or isinstance(key, Choice):
        branches.decide(lambda chosen, at: set_item(chosen, at, value), owner, key)
    elif isinstance(owner, Box):
        with_choices_decided(
            owner.__setitem__, key, widening.for_store(opaque_objects.beside(owner, rows.loaded(value)), owner.dtype)
        )
    elif (method := special_method(owner, "__delitem__" if deletes else "__setitem__")) is not None:
        method(key) if deletes else method(key, value)
    elif isinstance(owner, (list, collections.deque)) and not (
        deletes and isinstance(key, slice) and not lists.has_segment(owner)
    ):
        if not rows.moved(owner, key, value):
            lists.delitem(owner, key) if deletes else lists.setitem(owner, key, value)
    else:
        if isinstance(owner, CONTAINERS):
            untransformed.expose_operands(key)
            trace.mutate(Contents(owner))
        elif hasattr(owner, "__setitem__"):
            require_private(owner)
            untransformed.expose_operands((key, value))
        operator.delitem(owner, key) if deletes else operator.setitem(owner, key, value)


def _store_unseen(owner: Any, key: Any, value: Any) -> bool:
    """Into a container that is not guarded, so that threads can fill one without each tracing it again."""
    trace, key = current(), key.item() if is_scalar_box(key) else key
    is_index = (key.kind if isinstance(key, Number) else type(key)) is int
    is_plain = type(owner) is dict and (is_index or is_constant(key)) if type(owner) is not list else is_index
    if trace.is_conditional or trace.is_detached or id(owner) in trace.appended or not is_plain:
        return False
    if type(owner) is list:
        if trace.calls_out.has_begun:  # Its length may have changed.
            return False
        guards, dtype = trace.guards, DTYPE_OF[int]
        length = f"{guards.constant(EagerValue)}({guards.constant(dtype.type)}(len({guards.pin(owner).name})))"
        lists.checked_position(key, guards.add_input(length, INDEX), "list assignment index out of range")
        if trace.is_conditional:  # A handler takes that error.
            return False
    trace.stored_items.append((owner, key, value))
    trace.has_deferred_writes, trace.effect_count = True, trace.effect_count + 1
    return True


def matches(subject: Any, pattern: tuple[Any, ...], found: dict[str, Any]) -> Any:
    return call(patterns.matches)(subject, pattern, found)


def enter(cells: FunctionType) -> None:
    """A converted function starts: its variables, and its `**kwargs`, are new."""
    journal, code = current().journal, sys._getframe(1).f_code
    position = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)
    keywords = code.co_varnames[position] if code.co_flags & inspect.CO_VARKEYWORDS else None
    for variable in variables(cells):
        journal.note_birth(variable.owner)
        if variable.key == keywords:
            journal.note_birth(variable.get())


def deferred_method(method: Callable[..., Any], owner: Deferred, *args: Any) -> Any:
    if method.__name__ not in _TEXT_METHODS:
        raise owner.refusal()
    return Deferred(method, [owner, *args])
