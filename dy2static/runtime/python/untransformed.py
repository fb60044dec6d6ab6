"""Running Python that is not converted: it has no source, or the user asked that it be left alone.

Its reads and writes cannot be intercepted. So whatever it could reach is guarded and journalled
beforehand, and a profile hook watches what it calls.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError, is_library_module

from ...core.box import Box, is_stand_in
from ...core.number import Number
from ...core.stand_ins import Opaque
from ...core.structures import members
from ...transformers.mutations import is_mutating
from ..control import lists
from ..evaluation import require_private, special_method
from ..guards import KEPT_REAL
from ..objects import purity
from ..objects.callees import is_converted_module, is_left_alone, is_native, is_standard, is_static_function
from ..objects.journal import CONTAINERS, Attribute, Binding, Contents, Entry, Location, class_member, variables
from ..objects.kinds import attribute_names, is_constant, is_python_class, same_array
from ..objects.opacity import hidden_base, is_array_like
from ..objects.overlay import is_alone
from ..objects.purity import untraceable
from ..objects.reach import names_in
from ..objects.values import MISSING, has_optional_keys
from ..trace import Trace, current

_UNCONVERTED = "in code that is not converted"
_PROTOCOLS = ("eq", "lt", "hash", "iter", "len", "getitem", "bool", "float", "index", "add", "array", "call")
# The special methods whose reads `expose` guards.
_GUARDED_METHODS = tuple(f"__{name}__" for name in (*_PROTOCOLS, "repr", "str", "format") if name != "call")


def expose(value: Any, code: CodeType | None = None) -> None:
    """Guard what native code could read from `value`; or what this `code` could read, or write, by its names."""
    _expose(current(), value, code and names_in(code), {}, bool(code and _may_write(code)))


def expose_operands(value: Any, depth: int = 3, protocols: Collection[str] = _PROTOCOLS) -> None:
    """Guard what built-in code could read from `value` through its special methods, or those of its items."""
    if is_constant(value) or isinstance(value, (Box, Number, Opaque)):
        return
    if isinstance(value, (tuple, slice, *CONTAINERS)):
        parts = (value.start, value.stop, value.step) if isinstance(value, slice) else value
        for part in parts if depth else ():
            expose_operands(part, depth - 1, protocols)
    elif (
        is_array_like(value)
        or isinstance(value, SimpleNamespace)
        or any(special_method(value, f"__{name}__") for name in protocols)
    ):
        expose(value)


@contextlib.contextmanager
def keeping_arrays(values: Iterable[Any]) -> Iterator[None]:
    """Undo and refuse a write to any of these that is an array which another path or call can see."""
    copies = [(each, each.copy()) for each in values if isinstance(each, np.ndarray)]
    yield
    for array, before in copies:
        if not same_array(array, before):
            try:
                require_private(array)
            except ConversionError:
                array[...] = before
                raise


def _expose(trace: Trace, value: Any, names: Collection[str] | None, seen: dict[int, Any], writes: bool) -> None:
    if is_constant(value) or id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, (Box, Number, Opaque)):
        return
    if names is not None and _has_hidden_state(trace, value, names):
        raise untraceable(f"Using `{getattr(value, '__name__', type(value).__name__)}` {_UNCONVERTED}")
    if names is None and _is_volatile(trace, value):
        raise untraceable(f"This use of a `{type(value).__name__}`")
    if names is not None and lists.has_segment(value):
        raise lists.as_segment(value).refusal()  # The code could ask for its length.
    if names is not None and has_optional_keys(value):
        raise next(iter(value.values())).refusal()
    trace.aliases.check(value)
    locations: list[Location] = []
    if isinstance(value, CONTAINERS):
        locations.append(Contents(value))
    if isinstance(value, FunctionType) and names is not None and not is_native(value):
        trace.guards.pin(value)
        locations += variables(value)
    elif isinstance(value, ModuleType):
        is_ours = value.__name__.partition(".")[0] in ("dy2static", "numpy", "math")
        locations += [Entry(vars(value), name) for name in names or () if name in vars(value) and not is_ours]
    elif is_static_function(value):  # Its cache changes, and is not the user's.
        locations.append(Attribute(value, "_function"))
    elif is_python_class(type(value)) or (hasattr(value, "__dict__") and not isinstance(value, (type, FunctionType))):
        locations += [
            Attribute(value, name)
            for name in (attribute_names(value) if names is None else names)
            if not name.startswith("__")
        ]
        locations += _read_by_special_methods(trace, type(value)) if names is None else []
        if names is None and trace.is_outside(value) and hasattr(value, "__dict__") and not isinstance(value, type):
            trace.guard_attribute_names(value)
    for location in locations:
        _prepare(trace, location, writes)
    inner = [
        location.visible()
        for location in locations
        if not isinstance(location, Contents) and (names is not None or not _is_only_held(trace, location))
    ]
    inner += value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, *CONTAINERS)) else ()
    for part in [*inner, *((value.__self__, value.__func__) if isinstance(value, MethodType) else ())]:
        _expose(trace, part, names, seen, writes)


def _is_volatile(trace: Trace, value: object) -> bool:
    """Whether code that is given it can see what no guard does."""
    return trace.is_outside(value) and not callable(value) and hidden_base(value) is not None


def _is_only_held(trace: Trace, location: Location) -> bool:
    """Whether an attribute has a volatile value, such as a lock, that its owner's special methods never reach."""
    if not isinstance(location, Attribute) or not _is_volatile(trace, location.visible()):
        return False
    reached = list(_GUARDED_METHODS)
    for name in reached:
        member = class_member(type(location.owner), name)
        function = inspect.unwrap(member.fget if isinstance(member, property) and member.fget else member)
        reached += names_in(function.__code__).difference(reached) if isinstance(function, FunctionType) else ()
    return location.key not in reached


def _read_by_special_methods(trace: Trace, kind: type) -> Iterator[Location]:
    for name in _GUARDED_METHODS:
        method = class_member(kind, name)
        if isinstance(method, FunctionType) and _is_users_function(method):
            trace.member(kind.__mro__, name)
            yield from variables(method)
            yield from (
                Entry(method.__globals__, each) for each in names_in(method.__code__) & method.__globals__.keys()
            )


def _is_users_function(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    return file != "<string>" and not is_standard(file) and not is_native(function)


def refuse_stale_reads(function: Any) -> None:
    """Writes to outside objects are made after the run, so a function that runs outside the trace misses them."""
    trace, code = current(), getattr(function, "__code__", None)
    names = {*names_in(code), *code.co_freevars} if isinstance(code, CodeType) else set()
    for location in (each for transaction in trace.journal.transactions for each in transaction.before):
        if isinstance(location.key, str) and location.key in names and trace.is_outside(location.owner):
            raise ConversionError(
                f"A cached function uses {location.label}, which the converted function has written.",
                fix="Pass the value to it as an argument.",
            )


def _has_hidden_state(trace: Trace, value: Any, names: Collection[str]) -> bool:
    """The profile hook sees no iterator advance, no field of a C object read, and no draw of NumPy's."""
    if value is np:
        return "random" in names
    if isinstance(value, Iterator) or _is_volatile(trace, value):
        return trace.is_outside(value)
    drawer = purity.owner_of(value) if inspect.isroutine(value) else value
    return value is np.random or isinstance(drawer, (np.random.Generator, np.random.RandomState))


def _prepare(trace: Trace, location: Location, writes: bool) -> None:
    if (
        isinstance(location, Attribute)
        and hasattr(type(class_member(type(location.owner), location.key)), "__get__")
        and location.get() is MISSING
    ):
        return  # A method or a property, which the hook sees when it is called.
    trace.observe(location)
    if writes:
        trace.touch(location)
    if isinstance(location, Binding) and trace.is_outside(location.owner):
        _show(trace, location, writes)


def _show(trace: Trace, location: Binding, writes: bool) -> None:
    """The code reads the real object, and not the overlay."""
    guards = trace.guards
    if not writes and _is_alike(trace, location.get(), location.load()):
        return
    if not (writes or is_alone() or guards.is_noted(KEPT_REAL, location)):
        raise guards.note(KEPT_REAL, location)  # Without a stand-in, there may be no difference.
    guards.lend(location, f"Using {location.label} {_UNCONVERTED}")


def _is_alike(trace: Trace, traced: Any, real: Any) -> bool:
    if not isinstance(real, (tuple, *CONTAINERS)) or trace.guards.stand_ins.get(id(real), MISSING) is not traced:
        return traced is real
    return len(traced) == len(real) and all(
        _is_alike(trace, *pair) for pair in zip(members(traced), members(real), strict=True)
    )


def _may_write(code: CodeType) -> bool:
    steps = (step for step in dis.get_instructions(code))
    stores = any(
        re.fullmatch("(STORE|DELETE)_(ATTR|GLOBAL|DEREF|SUBSCR|SLICE)", step.opname) or step.argrepr[-1:] == "="
        for step in steps
    )
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return (
        stores or any(is_mutating(name) or "setattr" in name for name in code.co_names) or any(map(_may_write, inner))
    )


def is_users(frame: FrameType) -> bool:
    home = frame.f_globals.get("__name__", "")
    return not is_library_module(home) or is_converted_module(home)


class Watch:
    """The profile hook. It looks at the user's frames, and at nothing that our own code calls."""

    def __init__(self, trace: Trace, arrays: contextlib.ExitStack) -> None:
        self.trace, self.arrays = trace, arrays
        self.library_frame: FrameType | None = None
        self.error: ConversionError | None = None  # Kept, since the code may catch it.

    def __call__(self, frame: Any, event: str, argument: Any) -> None:
        if self.library_frame is not None:
            self.library_frame = None if event == "return" and frame is self.library_frame else self.library_frame
        elif not is_users(frame):
            self.library_frame = frame if event == "call" else None
        else:
            with self.keeping_error():
                self._check(frame, event, argument)

    @contextlib.contextmanager
    def keeping_error(self) -> Iterator[None]:
        try:
            yield
        except ConversionError as error:
            self.error = error
            raise

    def _check(self, frame: FrameType, event: str, argument: Any) -> None:
        names, writes = names_in(frame.f_code), event == "call" and _may_write(frame.f_code)
        reached: dict[int, Any] = {}
        if event == "call":
            locations = [Entry(frame.f_globals, name) for name in names if name in frame.f_globals]
            for location in locations:
                _prepare(self.trace, location, writes)
            for name in (names & vars(builtins).keys()) - frame.f_globals.keys():
                self.trace.observe(Entry(frame.f_globals, name))
                self.trace.observe(Entry(vars(builtins), name))
            _expose(
                self.trace,
                (*(location.get() for location in locations), *frame.f_locals.values()),
                names,
                reached,
                writes,
            )
            self.arrays.enter_context(keeping_arrays(reached.values()))
        elif event == "c_call" and not (purity.is_pure(argument) or isinstance(argument.__self__, CONTAINERS)):
            raise untraceable(f"The call to `{argument.__name__}`, {_UNCONVERTED},")
        asks_for_types = not names.isdisjoint(("isinstance", "type"))
        if asks_for_types and any(
            isinstance(each, (Number, Opaque)) or is_stand_in(each)
            for each in (*reached.values(), *frame.f_locals.values())
        ):
            raise untraceable(f"Asking for the type of a traced value, {_UNCONVERTED},")


class profiled:
    """Sets a profile hook. The hook sees this class's methods, as frames of ours, and no frame of `contextlib`."""

    def __init__(self, hook: Callable[[FrameType, str, Any], None]) -> None:
        self.hook = hook
        self.outer: Any = sys.getprofile()

    def __enter__(self) -> None:
        sys.setprofile(self.hook)

    def __exit__(self, *_: object) -> None:
        if self.outer is None or callable(self.outer):
            sys.setprofile(self.outer)
        else:
            self.outer.enable()  # `cProfile` is no function that Python could set again.


def run(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    expose(function, function.__code__)
    with contextlib.ExitStack() as arrays:
        watch = Watch(current(), arrays)
        try:
            with profiled(watch):
                result = function(*args, **kwargs)
        except ConversionError as error:
            reason = "is marked not to be converted" if is_left_alone(function) else "has no source to convert"
            why = f"`{function.__name__}` {reason}, so it cannot branch on a tensor."
            fix = "Define it in a file, or use ds.where."
            watch.error = watch.error or error._restated(error.at, why, fix)
    if watch.error:
        raise watch.error
    return result
