"""Running a function of NumPy's or SciPy's while tracing, so that its result is a constant of the program.

The functions that it is given are converted. A profile hook guards what the methods of the user's objects read, and
stops it before it draws, or reaches any other code of the user's.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from dy2static import transformers
from dy2static.ir.errors import ConversionError

from ...core.box import Box
from ...core.structures import flattened, map_items, members, same_members
from ..control.unpacking import collect
from ..evaluation import call, noting_birth, special_method
from ..objects.kinds import is_constant
from ..objects.purity import NUMERIC_PACKAGES, description, is_scipy_object, owner_of, package_of, untraceable
from ..trace import current
from . import opaque_objects, scipy_objects, untransformed

_SEEDS = ("rng", "seed", "random_state")
_GENERATORS = frozenset(["random", "_random_state"])
_DISTRIBUTIONS = ("scipy.stats._distn_infrastructure", "scipy.stats._multivariate")
# Their compiled code prints an error when it cannot read what a callback returns.
_NOISY = ("scipy.optimize._minpack_py", "scipy.integrate._odepack_py")
_EFFECTS, _ENTROPY = ("print", "open"), ("urandom", "getrandbits")


def _mapped(change: Callable[[Any], Any], argument: Any) -> Any:
    """With `change` of each item of its lists, tuples and dicts. One in which nothing changes is kept."""
    if type(argument) not in (list, tuple, dict):
        return argument if is_constant(argument) else change(argument)
    changed = map_items(functools.partial(_mapped, change), argument)
    return argument if same_members(members(changed), members(argument)) else changed


def prepared(argument: Any) -> Any:
    """With the functions in it converted, and a list for a sequence that is written in Python."""
    return _mapped(_prepared, argument)


def _prepared(value: Any) -> Any:
    if inspect.isroutine(value) or isinstance(value, functools.partial):
        return _converted(value)
    if opaque_objects.is_hidden(value):
        raise opaque_objects.refusal(value)
    if is_scipy_object(value):
        return value  # `fold` guards it.
    untransformed.expose_operands(value)
    if isinstance(value, (Box, Mapping)) or any(package_of(base) in NUMERIC_PACKAGES for base in type(value).__mro__):
        return value
    is_sequence = not callable(value) and all(special_method(value, name) for name in ("__len__", "__getitem__"))
    return prepared(collect("list", value)) if is_sequence else value


def _converted(function: Any) -> Callable[..., Any]:
    """It keeps its attributes, such as the `terminal` of an event of `solve_ivp`."""
    holder = getattr(function, "__func__", function)
    is_users = isinstance(holder, (FunctionType, functools.partial)) and package_of(holder) not in NUMERIC_PACKAGES
    if not is_users or not (attributes := call(vars)(holder)):
        return call(function)
    vars(converted := functools.partial(call(function))).update(attributes)
    return converted


class _Watch:
    """It looks at the library's frames, and at nothing below ours, converted code or an import."""

    def __init__(self, is_seeded: bool, methods: untransformed.Watch) -> None:
        self.is_seeded, self.forbidden = is_seeded, _EFFECTS + (() if is_seeded else _ENTROPY)
        self.methods = methods  # It takes over within a method of the user's, which runs as it is written.
        self.skipped: FrameType | None = None
        self.is_in_method = False
        self.deed = ""  # Why it has stopped the call. Kept, since the library may catch the error.

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if self.skipped is None and event == "call":
            with self.methods.keeping_error():
                self._enter(frame)
        elif self.skipped is None and event == "c_call" and getattr(argument, "__name__", None) in self.forbidden:
            self._refuse(f"calls `{argument.__name__}`")
        if self.is_in_method:
            self.methods(frame, event, argument)
        if event == "return" and frame is self.skipped:
            self.skipped, self.is_in_method = None, False
            if frame.f_back and frame.f_back.f_globals.get("__name__") in _NOISY and not _is_known(argument):
                self._refuse("needs the value of a callback that depends on an input")

    def _enter(self, frame: FrameType) -> None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if not untransformed.is_users(frame) or transformers.is_converted(code) or package == "importlib":
            self.skipped = None if code is noting_birth.__code__ else frame
        elif package in NUMERIC_PACKAGES:
            if not (_GENERATORS.isdisjoint(code.co_names) or self.is_seeded or _makes_distribution(frame)):
                self._refuse("may draw random numbers")
        elif package not in sys.stdlib_module_names and code.co_filename != "<string>":
            if not _guard_method(frame):
                self._refuse(f"calls back to `{code.co_name}`")
            self.skipped, self.is_in_method = frame, True

    def _refuse(self, deed: str) -> None:
        self.deed = deed
        raise ConversionError(deed)


def _is_known(result: object) -> bool:
    try:
        np.asarray(result)
    except (ConversionError, ValueError) as error:
        return isinstance(error, ValueError)
    return True


def _makes_distribution(frame: FrameType) -> bool:
    """A new one is given a generator, but draws nothing."""
    maker = (frame.f_back or frame) if frame.f_code.co_name == "check_random_state" else frame
    return maker.f_code.co_name == "__init__" and maker.f_globals.get("__name__") in _DISTRIBUTIONS


def _guard_method(frame: FrameType) -> bool:
    """A frame does not know its function, whose closure must be guarded. False unless `self` leads to that."""
    code, trace = frame.f_code, current()
    owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    method = trace.member(type(owner).__mro__, code.co_name)
    if not isinstance(method, FunctionType) or method.__code__ is not code:
        return False
    if trace.journal.birth(owner) < 0:
        trace.guards.pin(owner)
    untransformed.expose(method, code)
    return True


def fold(callee: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    trace = current()
    with contextlib.ExitStack() as arrays:
        is_seeded = any(type(kwargs.get(name)) is int for name in _SEEDS)
        watch = _Watch(is_seeded, untransformed.Watch(trace, arrays))
        try:
            with untransformed.profiled(watch):
                return noting_birth(callee, *args, **kwargs)
        finally:
            # Only now, since the call may have filled a cache.
            scipy_objects.guard_state(trace, [owner_of(callee), *flattened([*args, *kwargs.values()])])
            if watch.deed:
                raise untraceable(f"{description(callee)}, which {watch.deed},") from None
            if watch.methods.error:
                raise watch.methods.error
