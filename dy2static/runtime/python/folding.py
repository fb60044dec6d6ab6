"""Running a function of NumPy's or SciPy's while tracing, so that its result is a constant of the program.

The callbacks that it is given are converted. A profile hook stops it before it draws or reaches any other user code.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

from dy2static import transformers
from dy2static.ir.errors import ConversionError, is_library_module

from ...core.box import Box
from ...core.structures import map_items, members, same_members
from ..control.unpacking import collect
from ..evaluation import call, noting_birth, special_method
from ..objects.kinds import is_constant
from ..objects.purity import NUMERIC_PACKAGES, description, package_of, untraceable
from . import opaque_objects, untransformed

_SEEDS = ("rng", "seed", "random_state")
_EFFECTS, _ENTROPY = ("print", "open"), ("urandom", "getrandbits")


def _mapped(change: Callable[[Any], Any], argument: Any) -> Any:
    """With `change` of each item of its lists, tuples and dicts. One in which nothing changes is kept."""
    if type(argument) not in (list, tuple, dict):
        return argument if is_constant(argument) else change(argument)
    changed = map_items(functools.partial(_mapped, change), argument)
    return argument if same_members(members(changed), members(argument)) else changed


def _is_the_librarys(value: object) -> bool:
    return any(package_of(base) in NUMERIC_PACKAGES for base in type(value).__mro__)


def _converted(value: Any) -> Any:
    if inspect.isroutine(value) or isinstance(value, functools.partial):
        return call(value)
    if not callable(value) or _is_the_librarys(value):
        return value
    return special_method(value, "__call__") or value


def with_callbacks(argument: Any) -> Any:
    """With the functions in it converted, so that what they read is guarded."""
    return _mapped(_converted, argument)


def _visible(value: Any) -> Any:
    if opaque_objects.is_hidden(value) and not inspect.isroutine(value):
        raise opaque_objects.refusal(value)
    if isinstance(value, (Box, Mapping)) or _is_the_librarys(value):
        return value
    is_sequence = all(special_method(value, name) for name in ("__len__", "__getitem__"))
    return _mapped(_visible, collect("list", value)) if is_sequence else value


def prepared(argument: Any) -> Any:
    """As `with_callbacks`, and with a list for a sequence that is written in Python."""
    return _mapped(_visible, with_callbacks(argument))


class _Watch:
    """It looks at the library's frames, and at nothing below ours, converted code or an import."""

    def __init__(self, is_seeded: bool) -> None:
        self.is_seeded, self.forbidden = is_seeded, _EFFECTS + (() if is_seeded else _ENTROPY)
        self.skipped: FrameType | None = None
        self.deed = ""  # Why it has stopped the call. Kept, since the library may catch the error.

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if self.skipped is not None:
            self.skipped = None if event == "return" and frame is self.skipped else self.skipped
        elif event == "c_call" and getattr(argument, "__name__", None) in self.forbidden:
            self._refuse(f"calls `{argument.__name__}`")
        elif event != "call" or code is noting_birth.__code__:
            return
        elif is_library_module(module) or transformers.is_converted(code) or module.startswith("importlib"):
            self.skipped = frame
        elif (package := module.partition(".")[0]) in NUMERIC_PACKAGES:
            if "random" in code.co_names and not self.is_seeded:
                self._refuse("may draw random numbers")
        elif package not in sys.stdlib_module_names and code.co_filename != "<string>":
            if code.co_name not in untransformed.GUARDED_METHODS:
                self._refuse(f"calls back to `{code.co_name}`")
            self.skipped = frame

    def _refuse(self, deed: str) -> None:
        self.deed = deed
        raise ConversionError(deed)


def fold(callee: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    watch = _Watch(any(type(kwargs.get(name)) is int for name in _SEEDS))
    try:
        with untransformed.profiled(watch):
            return noting_birth(callee, *args, **kwargs)
    finally:
        if watch.deed:
            raise untraceable(f"{description(callee)}, which {watch.deed},") from None
