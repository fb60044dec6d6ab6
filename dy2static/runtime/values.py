"""What a variable can hold during a trace, besides ordinary objects, tensors and traced numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError

from ..tensor.box import Tensor
from ..tensor.number import Number, unknown_value_error
from ..tensor.size import SEQUENCES


class _Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


MISSING = _Marker("MISSING")  # What an unbound variable, or an absent attribute, holds.
DEAD = _Marker("DEAD")  # On a path that never reads it, so it merges with anything.


class Unreachable(BaseException):
    """Every path to this point has raised."""


class Retrace(BaseException):
    """An assumption turned out wrong. It has been corrected, and the trace must start again."""

    def __init__(self, correction: Callable[[], object] = bool) -> None:
        self.correction = correction  # What has to wait until the trace's writes are undone.


SIGNALS = (ConversionError, Unreachable, Retrace, RecursionError)


class Opaque:
    """Only the runtime knows what to do with one. Any use by other code is refused."""

    __array_ufunc__ = None

    def refusal(self) -> ConversionError:
        raise NotImplementedError

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise self.refusal()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise self.refusal()


for (
    _name
) in """bool int float index hash repr format len iter getitem setitem contains call array neg abs eq ne lt le gt ge
    add radd sub rsub mul rmul truediv rtruediv""".split():  # noqa: SIM905
    setattr(Opaque, f"__{_name}__", Opaque._refuse)


class Unusable(Opaque):
    """A value that could not be merged. That is no error unless it is used."""

    def __init__(self, error: ConversionError) -> None:
        self.error = error

    def refusal(self) -> ConversionError:
        refusal = ConversionError(self.error.problem, self.error.why, self.error.fix)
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
    """A string, or a rounded number, made from traced values. Python computes it when the program needs it."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], kind: type = str) -> None:
        self.function, self.arguments, self.kind = function, [_frozen(each) for each in arguments], kind

    def refusal(self) -> ConversionError:
        return unknown_value_error(f"This needs the value of a {self.kind.__name__} made from tensors")


def _frozen(value: Any) -> Any:
    """`value` as it is now, whatever is written to it later."""
    if isinstance(value, Tensor):
        return value._frozen()
    if type(value) in SEQUENCES:
        return type(value)(map(_frozen, value))
    return {key: _frozen(item) for key, item in value.items()} if type(value) is dict else value


def is_traced(value: Any, depth: int = 4) -> bool:
    """Whether `value` is, or holds in plain containers, something that only the running program knows."""
    if isinstance(value, (Tensor, Number, Opaque)):
        return True
    if not depth or not isinstance(value, (list, tuple, dict)):
        return False
    return any(is_traced(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value))
