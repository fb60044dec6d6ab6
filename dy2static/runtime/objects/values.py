"""What a variable can hold during a trace, besides ordinary objects, tensors and traced numbers."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self, TypeGuard

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.types import INT64

from ...core.box import Box
from ...core.number import Int, Number, number_value, unknown_value_error
from ...core.speculation import Retrace
from ...core.stand_ins import Opaque, StandIn
from ...core.structures import SEQUENCES


class _Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


MISSING = _Marker("MISSING")  # What an unbound variable, or an absent attribute, holds.
DEAD = _Marker("DEAD")  # On a path that never reads it, so it merges with anything.


class Unreachable(BaseException):
    """Every path to this point has raised."""


class Interrupted(BaseException):
    """Carries a signal handler's exception past the function's own handlers, which are only being traced."""


SIGNALS = (ConversionError, Unreachable, Retrace, RecursionError, Interrupted)


class Poison(Opaque):
    """A value that could not be merged. That is no error unless it is used."""

    def __init__(self, error: ConversionError) -> None:
        self.error = error

    def refusal(self) -> ConversionError:
        refusal = self.error._restated()
        refusal.origin = self.error.at
        return refusal


class Choice(Opaque):
    """One of several values of different kinds; `tag` says which. An operation on it becomes a branch."""

    def __init__(self, tag: Value, alternatives: Sequence[Any], label: str, is_widened: bool = False) -> None:
        self.tag, self.alternatives, self.label = tag, alternatives, label
        self.is_widened = is_widened  # Whether its widest alternative holds the number on every path: see widening.py.

    def refusal(self) -> ConversionError:
        kinds = " or ".join(dict.fromkeys(type(each).__name__ for each in self.alternatives))
        return ConversionError(
            f"{self.label} is a {kinds}, depending on a tensor, and reaches code that cannot be converted.",
            fix="Give it the same kind of value on every path.",
        )


class Deferred(Opaque):
    """A string, a rounded number or an exception, which Python makes from traced values when it is needed."""

    kind: type

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], kind: type = str) -> None:
        self.function, self.arguments, self.kind = function, [_frozen(each) for each in arguments], kind

    def refusal(self) -> ConversionError:
        return unknown_value_error(f"This needs the value of a {self.kind.__name__} made from tensors")


class Row(Opaque):
    """A list that is an item of a list in the program. Like a view, it is read and written through its parent."""

    kind = list

    def __init__(self, parent: Sequence[Any] | Row, position: Number) -> None:
        self.parent, self.position = parent, position

    def refusal(self) -> ConversionError:
        return ConversionError(
            "Which list this is depends on a tensor, and it reaches code that cannot be converted.",
            fix="Copy it with `list`.",
        )


class OptionalEntry(Opaque):
    """Each value of a dict whose keys depend on the path. Those that are present were inserted in order of `rank`."""

    def __init__(self, is_present: bool | Number, rank: Any, value: Any) -> None:
        self.is_present, self.rank, self.value = is_present, -1 if rank is DEAD else rank, value

    def refusal(self) -> ConversionError:
        return ConversionError(
            "This dict has different keys, depending on a tensor, and this use of it needs to know them.",
            fix="Create every entry before the branch or loop.",
        )


def has_optional_keys(value: object) -> TypeGuard[dict[Hashable, OptionalEntry]]:
    return isinstance(value, dict) and isinstance(next(iter(dict.values(value)), None), OptionalEntry)


class SharedContainer(Opaque):
    """Stands for an outside container that a host call changes."""

    kind: type

    def __init__(self, kind: type) -> None:
        self.kind = kind

    def refusal(self) -> ConversionError:
        return ConversionError(
            f"A host call changes this {self.kind.__name__}, so this use of it cannot be traced.",
            why="The program can add numbers to it, and read its length and the numbers in it.",
            fix="Return the new values from the host call.",
        )


def is_unknown(value: object) -> TypeGuard[Deferred]:
    """Whether it is an exception that Python will raise, the class of one, or a part of either."""
    return isinstance(value, Deferred) and value.kind in (BaseException, type, object)


class Caught(BaseException):
    """Stands for an exception that Python will raise while the program runs."""

    def __init__(self, error: Deferred, is_signal: bool) -> None:
        self.error, self.is_signal = error, is_signal


def _frozen(value: Any) -> Any:
    """`value` as it is now, whatever is written to it later."""
    if isinstance(value, Box):
        return value._frozen()
    if type(value) is deque:
        return deque(map(_frozen, value), value.maxlen)
    if type(value) in SEQUENCES:
        return type(value)(map(_frozen, value))
    return {key: _frozen(item) for key, item in value.items()} if type(value) is dict else value


def is_traced(value: Any, depth: int = 4) -> bool:
    """Whether `value` is, or holds in plain containers, something that only the running program knows."""
    if isinstance(value, (Box, Number, Opaque)):
        return True
    if not depth or not isinstance(value, (list, tuple, dict, deque)):
        return False
    return any(is_traced(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value))


@dataclass(eq=False)
class TracedRange(StandIn):
    """A `range` with a bound that only the program knows."""

    start: Int
    stop: Int
    step: Int
    kind = range

    def count(self) -> Number:
        is_unit = type(self.step) is int and self.step == 1
        span = self.stop if type(self.start) is int and self.start == 0 else self.stop - self.start
        steps = span if is_unit else -(-span // self.step)
        return Number(ops.maximum(number_value(steps, INT64), ops.as_index(0)))

    def _refuse(self, *_: object) -> NoReturn:
        raise unknown_value_error("This use of a range needs its bounds")

    __iter__ = __len__ = __contains__ = __eq__ = __repr__ = __getitem__ = _refuse


class LazyIterator(StandIn):
    """Stands for a generator or an iterator, and keeps its position where the journal can restore it."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        raise NotImplementedError


def as_unbound(error: BaseException) -> BaseException:
    """A block that has become a function finds a local variable unbound as a free one."""
    if type(error) is not NameError or "free variable" not in str(error):
        return error
    message = f"cannot access local variable '{error.name}' where it is not associated with a value"
    return UnboundLocalError(message).with_traceback(error.__traceback__)
