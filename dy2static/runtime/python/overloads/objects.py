"""Types, identities and attributes."""

from __future__ import annotations

import collections
import copy
import inspect
from collections.abc import Sequence
from types import FunctionType, MethodType, UnionType
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import ops
from dy2static.ir.errors import ConversionError
from dy2static.ir.introspection import signature_of
from dy2static.ir.types import BOOL

from ....core.box import Box, is_scalar_box
from ....core.number import LIMITS, Condition, Number, as_number, number_value
from ....core.stand_ins import StandIn
from ...control import branches, exceptions
from ...evaluation import call, prelude, special_method
from ...merging import widening
from ...objects.journal import Attribute
from ...objects.kinds import is_constant
from ...objects.prelude import is_same_object
from ...objects.purity import untraceable
from ...objects.values import MISSING, Choice, Deferred, Row, is_traced, is_unknown
from ...trace import current
from .. import accesses, copies, operators, queries
from .table import TABLE, overload

Classes: TypeAlias = type | UnionType | tuple["Classes", ...]  # What `isinstance` takes.


def kind_of(value: Any) -> type:
    """The type that the value has in eager mode."""
    if is_unknown(value):
        raise value.refusal()
    if isinstance(value, Box):
        if len(kinds := value._classes()) > 1:
            raise _unknown_class(kinds)
        return kinds[0]
    return (value.kind if isinstance(value, (Number, StandIn)) else None) or type(value)


def _unknown_class(kinds: Sequence[type]) -> ConversionError:
    names = " or ".join(f"`{kind.__name__}`" for kind in kinds)
    return ConversionError(f"The class of this value may be {names}.", fix="Ask for the class of the argument itself.")


@overload(callable, np.isscalar)
def _by_kind(original: Any, value: Any) -> Any:
    if is_scalar_box(value):
        return original is np.isscalar
    return original(value.kind() if isinstance(value, (Number, Deferred)) else value)


def dispatch(function: Any, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call of a `functools.singledispatch` function."""
    current().guards.require_identity(function)
    return call(queries.ask(function.dispatch, kind_of(value)))(value, *args, **kwargs)


def _is_same_object(a: Any, b: Any) -> Any:
    """Numbers that are one object are equal anyway, unless they are NaN. Then the call is left to Python."""
    numbers = [_as_scalar(widening.for_float(each)) for each in (a, b)]
    if a is b or not is_traced([a, b], 1):
        return a is b
    if any(isinstance(each, Choice) for each in numbers):
        return branches.decide(_is_same_object, a, b)
    if any(each is None for each in numbers):
        is_by_items = all(isinstance(each, (tuple, list, Row)) for each in (a, b))
        return False if is_by_items or not any(map(_is_mutable, (a, b))) else operators.binary(a, "is", b)
    nans = list(map(is_nan, numbers))
    if all(each is not False for each in nans):
        ops.require(~number_value(nans[0] & nans[1], BOOL), ValueError, LIMITS.identity)
    return False


def is_nan(value: Any) -> Condition:
    number = _as_scalar(widening.for_float(value))
    return number != number if isinstance(number, (float, Number)) and kind_of(number) is float else False


def _as_scalar(value: Any) -> Any:
    """A Python number, for anything that has just one."""
    if isinstance(value, np.number) or (isinstance(value, Box) and not value.ndim):
        return value.item() if isinstance(value, np.number) else as_number(ops.detach(value._read()))
    return value if isinstance(value, (Choice, Number, int, float)) else None


def _is_mutable(value: object) -> bool:
    return not (is_constant(value) or isinstance(value, (Number, tuple)) or is_scalar_box(value))


TABLE[id(is_same_object)] = _is_same_object


@overload(id, hash)
def _identity(original: Any, value: Any) -> Any:
    if original is hash and (method := special_method(value, "__hash__")) is not None:
        return hash(method())
    for part in value if original is hash and isinstance(value, tuple) else [value]:
        if current().is_outside(part):
            current().guards.require_identity(part)
    return original(current().guards.real.get(id(value), value) if original is id else value)


@overload(isinstance)
def _isinstance(value: Any, kinds: Classes) -> bool | Number:
    if is_unknown(value):
        return exceptions.is_instance(value, kinds)
    if isinstance(value, Box) and (answer := value._is_instance(kinds)) is not None:
        return answer
    if isinstance(value, Box) and len(possible := value._classes()) > 1:
        if len(answers := {issubclass(each, kinds) for each in possible}) > 1:
            raise _unknown_class(possible)
        return answers.pop()
    return isinstance(value, kinds) if kind_of(value) is type(value) else issubclass(kind_of(value), kinds)


@overload(issubclass)
def _issubclass(kind: Any, kinds: Classes) -> bool | Number:
    return exceptions.is_instance(kind, kinds, issubclass) if is_unknown(kind) else issubclass(kind, kinds)


@overload(type)
def _type(*args: Any) -> Any:
    if len(args) == 1 and is_unknown(args[0]):
        return Deferred(type, args, type)
    return kind_of(*args) if len(args) == 1 else type(*args)


@overload(getattr)
def _getattr(owner: Any, name: str, default: Any = MISSING) -> Any:
    if is_unknown(owner) and default is not MISSING:
        raise owner.refusal()
    own = Attribute(owner, name).get() if hasattr(owner, "__dict__") and not isinstance(owner, Number) else None
    if default is not MISSING and isinstance(own, Choice):
        return branches.select(own.tag, own.alternatives, lambda each: default if each is MISSING else each)
    try:
        return accesses.get_attribute(owner, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


@overload(hasattr)
def _hasattr(owner: Any, name: str) -> Any:
    return operators.binary(_getattr(owner, name, NotImplemented), "is not", NotImplemented)


@overload(inspect.getattr_static)
def _getattr_static(obj: type, attr: str, *default: Any) -> Any:
    """With `FunctionType.__get__`, this is how `contextlib.ExitStack` finds `__enter__` from Python 3.15 on."""
    if not isinstance(obj, type):
        raise untraceable("The call to `inspect.getattr_static` on an instance", "Use `getattr`.")
    found = current().member((*obj.__mro__, *type(obj).__mro__), attr)
    return inspect.getattr_static(obj, attr, *default) if found is MISSING else found


@overload(vars(inspect)["signature"])
def _signature(obj: Any) -> inspect.Signature:
    """A function's guard covers its code and its defaults."""
    function = obj.__func__ if isinstance(obj, MethodType) else obj
    while isinstance(function, FunctionType) and _getattr(function, "__signature__", None) is None:
        current().guards.pin(function)
        if (function := _getattr(function, "__wrapped__", None)) is None:
            return signature_of(obj)
    raise untraceable("The call to `inspect.signature` on what is no plain function")


TABLE[id(FunctionType.__get__)] = FunctionType.__get__
TABLE[id(setattr)] = lambda owner, name, value: accesses.set_attribute(owner, name, value)
TABLE[id(delattr)] = lambda owner, name: accesses.set_attribute(owner, name, MISSING)
TABLE[id(super)] = super


@overload(vars)
def _vars(*owner: Any) -> Any:
    if not owner:
        raise untraceable("The call to `vars()`")
    return accesses.get_attribute(owner[0], "__dict__")


TABLE[id(vars(collections)["_count_elements"])] = lambda *args: prelude("count_elements")(*args)
TABLE[id(copy.copy)] = lambda x: copies.shallow(x)
TABLE[id(copy.deepcopy)] = lambda x: copies.deep(x)
