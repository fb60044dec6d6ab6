"""Running Python that is not converted: it has no source, or the user asked that it be left alone.

Its reads and writes cannot be intercepted. So whatever it could reach is guarded and journalled
beforehand, and a profile hook watches what it calls.
"""

from __future__ import annotations

import sys
from collections.abc import Collection
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from dy2static.ir.errors import ConversionError, is_library_module

from ..tensor.box import Tensor
from ..tensor.number import Number
from . import calls, layouts, native_calls
from .guards import is_constant, is_python_class
from .journal import CONTAINERS, Attribute, Contents, Entry, Place, Variable, class_member
from .trace import Trace, current
from .values import MISSING, Opaque


def expose(value: Any, names: Collection[str] | None = None) -> None:
    """Guard what code could read from `value`. With `names`: only those attributes, but it may write them too."""
    _expose(current(), value, names, set())


def _expose(trace: Trace, value: Any, names: Collection[str] | None, seen: set[int]) -> None:
    if is_constant(value) or isinstance(value, (Tensor, Number, Opaque)) or id(value) in seen:
        return
    seen.add(id(value))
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
            for name in (layouts.attribute_names(value) if names is None else names)
            if not name.startswith("__")
        ]
    for place in places:
        _prepare(trace, place, writes=names is not None)
    inner = [place.visible() for place in places if not isinstance(place, Contents)]
    inner += value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, *CONTAINERS)) else ()
    for part in [*inner, *((value.__self__, value.__func__) if isinstance(value, MethodType) else ())]:
        _expose(trace, part, names, seen)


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


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _is_users(frame: FrameType) -> bool:
    home = frame.f_globals.get("__name__", "")
    return not is_library_module(home) or calls.is_converted_module(home)


class _Watch:
    """The profile hook. It looks at the user's frames, and at nothing that our own code calls."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.library_frame: FrameType | None = None
        self.error: ConversionError | None = None

    def __call__(self, frame: Any, event: str, argument: Any) -> None:
        if self.library_frame is not None:
            self.library_frame = None if event == "return" and frame is self.library_frame else self.library_frame
        elif event == "call" and not _is_users(frame):
            self.library_frame = frame
        elif event == "call":
            names = _names(frame.f_code)
            reached = [Entry(frame.f_globals, name) for name in names if name in frame.f_globals]
            for place in reached:
                _prepare(self.trace, place, writes=True)
            _expose(self.trace, (*(place.get() for place in reached), *frame.f_locals.values()), names, set())
        elif event == "c_call" and _is_users(frame):
            is_safe = native_calls.is_pure(argument) or isinstance(argument.__self__, CONTAINERS)
            if not is_safe and self.error is None:
                self.error = calls.untraceable(f"The call to `{argument.__name__}`, in code that is not converted,")


def run(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    trace = current()
    expose(function, _names(function.__code__))
    watch, outer = _Watch(trace), sys.getprofile()
    sys.setprofile(watch)
    try:
        result = function(*args, **kwargs)
    except ConversionError as error:
        reason = "is marked not to be converted" if calls.is_left_alone(function) else "has no source to convert"
        raise ConversionError(
            error.problem,
            f"`{function.__name__}` {reason}, so it cannot branch on a tensor.",
            "Define it in a file, or use ds.where.",
            error.at,
        ) from None
    finally:
        sys.setprofile(outer)
    if watch.error:
        raise watch.error
    return result
