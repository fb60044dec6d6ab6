"""Using an opaque object from outside. What is read from it is never a constant of the program.

A number is read by Python each time that the program gets there. Anything else is read by the guard, which makes an
input of an array; that is right only for a view or a fixed fact, or while nothing has happened since the guard ran.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import operator
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, GetSetDescriptorType
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError
from dy2static.ir.types import Array, TensorType

from ...core.box import Box, is_scalar_box
from ...core.number import DTYPE_OF, LIMITS, Number, unknown_value_error
from ...core.speculation import PROMOTE_NUMBERS
from ...core.structures import SEQUENCES, flattened
from ..control import branches, effects, iteration
from ..evaluation import call, special_method
from ..objects.journal import Elements, Location, class_member
from ..objects.kinds import is_constant
from ..objects.opacity import MEMORY_PROTOCOLS, has_any, hidden_base, home_of, is_array_like, is_opaque, is_shared
from ..objects.purity import NUMERIC_PACKAGES, untraceable
from ..objects.values import MISSING, Choice, Deferred, is_traced
from ..trace import current

_FACTS = ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "format", "typecode", "device", "maxsize", "name")
# The methods of shared objects that only ask, with the class of the answer, and those that only act.
_QUESTIONS = dict.fromkeys(["is_set", "empty", "full", "locked", "is_alive", "done", "cancelled"], bool) | {
    "qsize": int
}
_ACTIONS = ("set", "clear", "put", "put_nowait")
# The methods of array-likes that change nothing.
_READERS = """numpy to_numpy detach cpu contiguous float double long item tolist tobytes numel dim size cast decode
    hex count find index startswith endswith get_obj"""
_VIEW_MAKERS = (np.frombuffer, np.ndarray, np.from_dlpack, np.ctypeslib.as_array)
_CONVERTERS = (np.asarray, np.array, np.ascontiguousarray, np.asfortranarray)
_OVERRIDES = ("__array_ufunc__", "__array_function__", "__array_wrap__", "__array_priority__")
# `np.sum` calls an object's method of that name, `np.shape` reads the attribute, and so on.
_DELEGATED = [name for name in vars(np.ndarray) if name[0] != "_" and name != "data"]
_FIX = "Read it outside the converted function, and pass in a number or an array."


def is_hidden(value: object) -> bool:
    """Whether it is from outside, and has state that is not in its attributes."""
    return current().is_outside(value) and hidden_base(value) is not None


def refusal(value: object) -> ConversionError:
    return untraceable(f"This use of a `{type(value).__name__}`", _FIX)


def hides(owner: object, name: str) -> bool:
    """Whether the attribute belongs to the hidden part of an object, and not to what a subclass in Python adds."""
    if not is_hidden(owner):
        return False
    kind, home = type(owner), home_of(hidden_base(owner))
    definer = next((base for base in kind.__mro__ if name in vars(base)), None)
    if definer is None or definer is object:
        return definer is None and home_of(kind) == home
    member = vars(definer)[name]
    is_field = isinstance(member, GetSetDescriptorType) or (hasattr(type(member), "__get__") and is_opaque(member))
    return name != "__dict__" and (is_field or home_of(definer) == home)


# Reading


def attribute(owner: object, name: str) -> Any:
    if name in _FACTS and is_array_like(owner) and not isinstance(owner, (ctypes.Structure, ctypes.Union)):
        return _by_guard(getattr, (owner, name), {}, is_fixed=True)
    return read(getattr, owner, name)


def read(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The result of a function that changes nothing, and whose arguments are opaque objects and constants."""
    return _read(function, args, kwargs, args)


def _read(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], example: Sequence[Any]) -> Any:
    """With the `example` arguments, which are not traced, it gives a result of the same class."""
    trace = current()
    if isinstance(args[0], ctypes._Pointer):  # The guard would follow it on paths where the function does not.
        raise refusal(args[0])
    if isinstance(trace, effects.DetachedTrace) and example is args and not any(map(is_shared, args)):
        return _by_guard(function, args, kwargs, is_fixed=True)  # An export stores all its settings.
    probe = _source(_class_of_result, (function, *example), kwargs)
    kind = _class_of_result(function, *example, **kwargs)
    trace.guards.require(f"{probe} is {trace.guards.constant(kind)}")
    # If the trace needs the number itself, as for an axis, it is tried again with one program for each.
    is_constant_now = example is args and not _has_begun() and not trace.guards.speculates(PROMOTE_NUMBERS)
    if not is_constant_now and (number := _on_host(function, args, kwargs, kind)) is not None:
        return number
    if example is not args:
        raise unknown_value_error(f"This read of a `{type(args[0]).__name__}` needs its index")
    return _by_guard(function, args, kwargs, is_fixed=kind is AttributeError)


def _class_of_result(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> type:
    """Or that of the error. It takes no lock, which a thread that is waiting to trace may hold."""
    if is_shared(args[0]) and has_any(args[0], "get_obj") and args[1:] in (("value",), (0,)):
        args = (args[0].get_obj(), *args[1:])
    try:
        return type(function(*args, **kwargs))
    except Exception as error:
        return type(error)


def _on_host(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], kind: type) -> Any:
    """The number that Python gives each time. None if a program has no numbers of that class."""
    scalar = None
    if issubclass(kind, (np.integer, np.floating, np.bool_)):
        boxes = (front.lift(kind(0)) for front in current().fronts.values())
        scalar = next((box for box in boxes if isinstance(box, Box)), None)
    if scalar is None and kind not in DTYPE_OF:
        return None
    dtype, at = DTYPE_OF[kind] if scalar is None else scalar._read().dtype, current().here()

    def ask(given: Sequence[Any]) -> tuple[Array]:
        answer = function(*given, **kwargs)
        if type(answer) is not kind:
            problem = f"This gave a {kind.__name__} when the call began, and now gives a {type(answer).__name__}."
            raise ConversionError(problem, fix=_FIX, at=at)
        if type(answer) is int and not -(2**63) <= answer < 2**63:
            raise OverflowError(LIMITS.integer)
        return (np.asarray(answer).astype(dtype),)

    (value,) = effects.on_host(ask, tuple(args), [TensorType((), dtype)], can_repeat=True)
    return Number(value) if scalar is None else scalar._box_type().box(value)


def _by_guard(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], is_fixed: bool = False) -> Any:
    trace, expression = current(), _source(function, args, kwargs)
    guards, owner = trace.guards, next(filter(is_opaque, flattened([*args, *kwargs.values()])))
    if hidden_base(owner) is None and not all(isinstance(each, Elements) for each in _written()):
        raise refusal(owner)  # Its methods may read what has been written.
    if expression in guards.views:
        return guards.views[expression]
    has_begun = not is_fixed and _has_begun()
    try:
        answer = function(*args, **kwargs)
    except Exception as error:
        if has_begun or hidden_base(owner) is None:
            raise refusal(owner) from error
        guards.require(f"{_source(_class_of_result, (function, *args), kwargs)} is {guards.constant(type(error))}")
        raise
    is_view = _is_same_memory(answer, function(*args, **kwargs))
    if has_begun and not is_view:
        raise refusal(owner)
    name = args[1] if function is getattr else f"{function.__name__}()"
    used = guards.watch(answer, expression, f"{guards.pin(owner).path}.{name}", promotable=not is_constant(answer))
    if is_view:
        guards.views[expression], trace.history.takes_views = used, True
    return used


def _written() -> list[Location]:
    trace = current()
    return [each for part in trace.journal.transactions for each in part.before if trace.is_outside(each.owner)]


def _has_begun() -> bool:
    """Whether anyone could tell that a read was made by the guard, and not here."""
    return current().calls_host or current().is_conditional or bool(_written())


def _is_same_memory(first: Any, second: Any) -> bool:
    """Whether two results of one read show the same elements, rather than copies of them."""
    if not isinstance(first, np.ndarray) and hidden_base(first) is None:
        return False
    is_typed = isinstance(first, memoryview) or has_any(first, "__array__")
    with contextlib.suppress(Exception):
        over: Callable[[Any], Array] = np.asarray if is_typed else functools.partial(np.frombuffer, dtype=np.uint8)
        return first is second or np.may_share_memory(over(first), over(second))
    return False


def _source(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """The call, as an expression of the guard."""
    named = [f"**{{{key!r}: {_argument(value)}}}" for key, value in kwargs.items()]
    return f"{_argument(function)}({', '.join([*map(_argument, args), *named])})"


def _argument(value: Any) -> str:
    trace = current()
    if type(value) in (int, str):
        return repr(value)
    if type(value) in (*SEQUENCES, slice):
        trace.inspect(value)
        if type(value) is slice:
            return _source(slice, (value.start, value.stop, value.step), {})
        return f"{_argument(type(value))}([{', '.join(map(_argument, value))}])"
    if is_traced(value):
        raise unknown_value_error("A call on an object of another library needs the value of its argument")
    if trace.is_outside(value) and is_opaque(value) and not callable(value):
        return trace.guards.pin(value).name
    if is_constant(value) or callable(value):
        return trace.guards.constant(value)
    raise refusal(value)


def _length(owner: Any) -> Any:
    if is_array_like(owner) and not has_any(owner, "append"):
        return _by_guard(len, (owner,), {}, is_fixed=True)
    return read(len, owner)


def _has_elements(owner: object) -> bool:
    return is_array_like(owner) or (is_shared(owner) and has_any(owner, "get_obj"))


def _is_vector(owner: object) -> bool:
    """Whether its items are of one class, and have positions."""
    return _has_elements(owner) and not isinstance(owner, np.void) and not has_any(owner, "keys")


def _item(owner: Any, key: Any) -> Any:
    key = key.item() if is_scalar_box(key) else key
    args = (owner, key)
    is_position = _is_vector(owner) and (isinstance(key, Number) or (type(key) is int and is_shared(owner)))
    return _read(operator.getitem, args, {}, (owner, 0) if is_position else args)


def _items(owner: Any) -> iteration.Cursor:
    if not _is_vector(owner) or isinstance(owner, mmap.mmap):  # Which yields bytes, although its items are ints.
        raise refusal(owner)
    return iteration.Indexed(functools.partial(_length, owner), functools.partial(_item, owner))


# Acting


def act(function: Callable[..., Any], owner: object, /, *args: Any, **kwargs: Any) -> None:
    """Have Python call it when the program gets here. It is given copies, so they must be of what cannot change."""
    if current().is_taped:  # A copy would have no place on the tape.
        raise refusal(owner)
    if any(isinstance(each, Choice) for each in args):
        branches.decide(functools.partial(act, function, owner, **kwargs), *args)
        return
    if not all(map(_is_immutable, (*args, *kwargs.values()))):
        raise untraceable(f"Giving a `{type(owner).__name__}` anything but numbers and text")

    def perform(given: Any) -> None:
        function(*given[0], **given[1])

    effects.on_host(perform, ((owner, *args), kwargs))


def _is_immutable(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return is_constant(value) or isinstance(value, (Number, Deferred)) or is_scalar_box(value)


def _store(function: Callable[..., Any], owner: object, key: object, value: object) -> None:
    """Only where it changes that one element or field. The guard has taken views and facts before it."""
    is_field = is_shared(owner) or isinstance(owner, (ctypes._SimpleCData, ctypes.Structure, ctypes.Union, np.void))
    if value is MISSING or not (is_field or (function is operator.setitem and _is_vector(owner))):
        raise refusal(owner)
    may_lie_under_an_array = not is_shared(owner) or _has_elements(owner)
    if may_lie_under_an_array and current().let_python_write():
        raise refusal(owner)
    act(function, owner, key, value)


def set_attribute(owner: object, name: str, value: object) -> None:
    _store(setattr, owner, name, value)


# Methods


_SPECIAL_METHODS: dict[str, Callable[..., Any]] = {
    "__len__": _length,
    "__getitem__": _item,
    "__iter__": _items,
    "__setitem__": functools.partial(_store, operator.setitem),
    "__contains__": functools.partial(read, operator.contains),
    **{f"__{each.__name__}__": functools.partial(read, each) for each in (bool, int, float, operator.index)},
}


def special_method_of(value: object, name: str) -> Callable[..., Any] | None:
    if not is_hidden(value) or (name == "__iter__" and has_any(value, "__next__")):  # Refused when it is advanced.
        return None
    is_indexed = name == "__iter__" and class_member(type(value), name) is MISSING  # As ctypes' arrays are.
    own = "__getitem__" if is_indexed else name
    if name in _SPECIAL_METHODS and class_member(type(value), own) is not MISSING and hides(value, own):
        return functools.partial(_SPECIAL_METHODS[name], value)
    return None


def call_method(method: Callable[..., Any], owner: object = None, /, *args: Any, **kwargs: Any) -> Any:
    """`method` is not bound. It runs while tracing only if it is known to change nothing."""
    name = method.__name__
    if is_hidden(owner):
        if name in _SPECIAL_METHODS:
            return _SPECIAL_METHODS[name](owner, *args)
        if is_shared(owner) and name in _QUESTIONS and not kwargs:
            return _on_host(method, (owner, *args), {}, _QUESTIONS[name])
        if is_shared(owner) and name in _ACTIONS:
            return act(method, owner, *args, **kwargs)
        if _has_elements(owner) and name in _READERS.split():
            return read(method, owner, *args, **kwargs)
    raise untraceable(f"The call to `{method.__qualname__ if owner is None else f'{type(owner).__name__}.{name}'}`")


# As arrays


def as_array(value: Any) -> Any:
    """`np.asarray` of an array-like."""
    is_in_python = isinstance(class_member(type(value), "__array__"), FunctionType) and hidden_base(value) is None
    if is_in_python and not has_any(value, *MEMORY_PROTOCOLS) and (method := special_method(value, "__array__")):
        return method()
    if not current().is_outside(value):
        raise refusal(value)
    return _by_guard(np.asarray, (value,), {})


def operand(value: Any, others: Sequence[str] = ()) -> Any:
    """With arrays for its array-likes, if that is all that NumPy does with them. It would call their `others`."""
    if not holds_array_like(value):
        return value
    if type(value) in SEQUENCES:
        return type(value)(operand(each, others) for each in value)
    if has_any(value, *_OVERRIDES, *others):
        raise refusal(value)
    return as_array(value)


def holds_array_like(value: object) -> bool:
    """One that the function has made of constants, such as a `bytearray`, does not count."""
    if type(value) in SEQUENCES and isinstance(value, (list, tuple)):
        return any(holds_array_like(each) for each in value if type(each) not in DTYPE_OF)
    if not is_array_like(value):
        return False
    # NumPy's own classes, such as `poly1d`, mean more to it than their elements.
    return current().is_outside(value) if hidden_base(value) else home_of(type(value)) not in NUMERIC_PACKAGES


def beside(box: object, value: Any) -> Any:
    """What an operator of a box, or indexing it, is given for `value`."""
    if holds_array_like(value) and not issubclass(getattr(box, "_stands_for", type(box)), (np.ndarray, np.generic)):
        raise refusal(next(filter(holds_array_like, flattened(value)), value))
    return operand(value)


def call_numpy(callee: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A function of NumPy's or SciPy's, with an array-like among its arguments."""
    if any(callee is each for each in _VIEW_MAKERS):
        return _by_guard(callee, args, kwargs)
    if any(callee is each for each in _CONVERTERS) and args and not kwargs.get("subok"):
        return call(callee)(_converted(args[0]), *map(operand, args[1:]), **kwargs)
    others = () if isinstance(callee, np.ufunc) else _DELEGATED
    return call(callee)(*operand(tuple(args), others), **{key: operand(each, others) for key, each in kwargs.items()})


def _converted(value: Any) -> Any:
    if not holds_array_like(value):
        return value
    return type(value)(map(_converted, value)) if type(value) in SEQUENCES else as_array(value)
