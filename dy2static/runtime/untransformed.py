"""Running Python that is not converted: it has no source, or the user asked that it be left alone.

Its reads and writes cannot be intercepted. So whatever it could reach is guarded and journalled
beforehand, and a profile hook watches what it calls.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError, is_library_module

from ..tensor.box import Tensor
from ..tensor.number import Number
from . import calls, effects, purity
from .journal import CONTAINERS, Attribute, Contents, Entry, Place, Variable, class_member
from .kinds import attribute_names, is_constant, is_python_class
from .stand_ins import same_array
from .trace import Trace, current
from .values import MISSING, Opaque

_UNCONVERTED = "in code that is not converted"
_PROTOCOLS = ("eq", "lt", "hash", "iter", "len", "getitem", "bool", "float", "index", "add", "array", "call")


def expose(value: Any, names: Collection[str] | None = None) -> None:
    """Guard what code could read from `value`. With `names`: only those attributes, but it may write them too."""
    _expose(current(), value, names, {})


def expose_operands(value: Any, depth: int = 3) -> None:
    """Guard what built-in code could read from `value` through its special methods, or those of its items."""
    if isinstance(value, (tuple, *CONTAINERS)):
        for part in value if depth else ():
            if not is_constant(part):
                expose_operands(part, depth - 1)
    elif any(calls.user_method(value, f"__{name}__") for name in _PROTOCOLS):
        expose(value)


@contextlib.contextmanager
def keeping_arrays(values: Iterable[Any]) -> Iterator[None]:
    """Undo and refuse a write to any of these that is an array which another path or call can see."""
    copies = [(each, each.copy()) for each in values if isinstance(each, np.ndarray)]
    yield
    for array, before in copies:
        if not same_array(array, before):
            try:
                calls.require_private(array)
            except ConversionError:
                array[...] = before
                raise


def _expose(trace: Trace, value: Any, names: Collection[str] | None, seen: dict[int, Any]) -> None:
    if is_constant(value) or id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, (Tensor, Number, Opaque)):
        return
    if names is not None and _has_hidden_state(trace, value, names):
        raise calls.untraceable(f"Using `{getattr(value, '__name__', type(value).__name__)}` {_UNCONVERTED}")
    trace.aliases.check(value)
    places: list[Place] = []
    if isinstance(value, CONTAINERS):
        places.append(Contents(value))
    if isinstance(value, FunctionType) and names is not None and not calls.is_native(value):
        trace.guards.pin(value)
        places += map(Variable, value.__closure__ or (), value.__code__.co_freevars)
    elif isinstance(value, ModuleType):
        is_ours = value.__name__.partition(".")[0] in ("dy2static", "numpy", "math")
        places += [Entry(vars(value), name) for name in names or () if name in vars(value) and not is_ours]
    elif is_python_class(type(value)) or (hasattr(value, "__dict__") and not isinstance(value, (type, FunctionType))):
        places += [
            Attribute(value, name)
            for name in (attribute_names(value) if names is None else names)
            if not name.startswith("__")
        ]
        places += _read_by_special_methods(trace, type(value)) if names is None else []
    for place in places:
        _prepare(trace, place, writes=names is not None)
    inner = [place.visible() for place in places if not isinstance(place, Contents)]
    inner += value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, *CONTAINERS)) else ()
    for part in [*inner, *((value.__self__, value.__func__) if isinstance(value, MethodType) else ())]:
        _expose(trace, part, names, seen)


def _read_by_special_methods(trace: Trace, kind: type) -> Iterator[Place]:
    for name in (*_PROTOCOLS, "repr", "str", "format"):
        method = class_member(kind, f"__{name}__")
        if isinstance(method, FunctionType) and name != "call" and _is_users_function(method):
            trace.member(kind.__mro__, f"__{name}__")
            yield from map(Variable, method.__closure__ or (), method.__code__.co_freevars)
            yield from (
                Entry(method.__globals__, each) for each in names_in(method.__code__) & method.__globals__.keys()
            )


def _is_users_function(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    return file != "<string>" and not effects.is_standard(file) and not calls.is_native(function)


def refuse_stale_reads(function: Any) -> None:
    """Writes to outside objects are made after the run, so a function that runs outside the trace misses them."""
    trace, code = current(), getattr(function, "__code__", None)
    names = {*names_in(code), *code.co_freevars} if isinstance(code, CodeType) else set()
    written = (place for region in trace.journal.regions for place in region.before if trace.is_outside(place.owner))
    for place in written:
        if isinstance(place, (Attribute, Entry, Variable)) and isinstance(place.key, str) and place.key in names:
            raise ConversionError(
                f"A host call or a cached function uses {place.label}, which the converted function has written.",
                fix="Pass the value to it as an argument.",
            )


def _has_hidden_state(trace: Trace, value: Any, names: Collection[str]) -> bool:
    """The profile hook sees neither an iterator advance nor NumPy draw a random number."""
    if value is np:
        return "random" in names
    if isinstance(value, Iterator):
        return trace.is_outside(value)
    drawer = purity.owner_of(value) if inspect.isroutine(value) else value
    return value is np.random or isinstance(drawer, (np.random.Generator, np.random.RandomState))


def _prepare(trace: Trace, place: Place, writes: bool) -> None:
    if (
        isinstance(place, Attribute)
        and hasattr(type(class_member(type(place.owner), place.key)), "__get__")
        and place.get() is MISSING
    ):
        return  # A method or a property, which the hook sees when it is called.
    trace.observe(place)
    if writes:
        trace.touch(place)


def names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


def _is_users(frame: FrameType) -> bool:
    home = frame.f_globals.get("__name__", "")
    return not is_library_module(home) or calls.is_converted_module(home)


class _Watch:
    """The profile hook. It looks at the user's frames, and at nothing that our own code calls."""

    def __init__(self, trace: Trace, arrays: contextlib.ExitStack) -> None:
        self.trace, self.arrays = trace, arrays
        self.library_frame: FrameType | None = None
        self.error: ConversionError | None = None  # Kept, since the code may catch it.

    def __call__(self, frame: Any, event: str, argument: Any) -> None:
        if self.library_frame is not None:
            self.library_frame = None if event == "return" and frame is self.library_frame else self.library_frame
        elif not _is_users(frame):
            self.library_frame = frame if event == "call" else None
        else:
            try:
                self._check(frame, event, argument)
            except ConversionError as error:
                self.error = error
                raise

    def _check(self, frame: FrameType, event: str, argument: Any) -> None:
        names = names_in(frame.f_code)
        reached: dict[int, Any] = {}
        if event == "call":
            places = [Entry(frame.f_globals, name) for name in names if name in frame.f_globals]
            for place in places:
                _prepare(self.trace, place, writes=True)
            _expose(self.trace, (*(place.get() for place in places), *frame.f_locals.values()), names, reached)
            self.arrays.enter_context(keeping_arrays(reached.values()))
        elif event == "c_call" and not (purity.is_pure(argument) or isinstance(argument.__self__, CONTAINERS)):
            raise calls.untraceable(f"The call to `{argument.__name__}`, {_UNCONVERTED},")
        asks_for_types = not names.isdisjoint(("isinstance", "type"))
        if asks_for_types and any(
            isinstance(each, (Number, Opaque)) for each in (*reached.values(), *frame.f_locals.values())
        ):
            raise calls.untraceable(f"Asking for the type of a traced value, {_UNCONVERTED},")


def run(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    expose(function, names_in(function.__code__))
    with contextlib.ExitStack() as arrays:
        watch, outer = _Watch(current(), arrays), sys.getprofile()
        sys.setprofile(watch)
        try:
            result = function(*args, **kwargs)
        except ConversionError as error:
            reason = "is marked not to be converted" if calls.is_left_alone(function) else "has no source to convert"
            why = f"`{function.__name__}` {reason}, so it cannot branch on a tensor."
            fix = "Define it in a file, or use ds.where."
            watch.error = watch.error or ConversionError(error.problem, why, fix, error.at)
        finally:
            sys.setprofile(outer)
    if watch.error:
        raise watch.error
    return result
