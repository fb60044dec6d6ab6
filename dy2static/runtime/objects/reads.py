"""What each line of a guard is about, so that one that fails can say what has changed.

A guard takes a fourth argument, which it calls as it fails. A call that passes never gets there.
"""

from __future__ import annotations

import array
import collections
import contextlib
import enum
import reprlib
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dy2static.ir.errors import Span, user_location

from ...core.box import Box
from .values import MISSING

Subject: TypeAlias = tuple[str, str, Any]  # A guard's expression for a value, the path to it, and the value.
Facts: TypeAlias = dict[str, Any]

_SHOWN_WHOLE = (int, float, complex, str, bytes, range, np.generic, np.dtype, enum.Enum, type(None))
_SIZED = (list, tuple, set, frozenset, collections.deque, bytearray, array.array)
_LINES_BEFORE = 2  # The guard's `def` and `try`.
_ASPECTS = ("shape", "dtype", "stop_gradient", "requires_grad", "device", "length")
DESCRIBERS: dict[type, Callable[[Any], Facts]] = {}  # For the classes of a front's own library.


class Read(NamedTuple):
    """It holds facts about the value, and not the value, which may be large."""

    expression: str
    path: str
    facts: Facts
    same_as: str | None  # The path by which the trace had reached the same object before.
    at: Span | None


class Change(NamedTuple):
    """`text` follows the name of `path`. A `{}` in it stands for the name of `other`."""

    progress: int  # How many lines of the guard had passed.
    path: str
    text: str
    at: Span | None = None
    old: str | None = None
    new: str | None = None
    other: str | None = None
    aspects: int = 1  # How many of a tensor's shape, dtype and so on have changed.


class Reads:
    def __init__(self) -> None:
        self.by_line: dict[int, Read] = {}
        self.reasons: dict[int, str] = {}  # For the lines that are about no one value: what the function now does.
        self.distinct: dict[str, str] = {}  # The paths of the guard's variables that must all be different objects.

    def note(self, line: int, subject: Subject | None, first: Subject | None) -> None:
        """`first` is how the subject's value was first reached, if it is an object."""
        if subject is not None:
            expression, path, value = subject
            same_as = first[1] if first and first[1] != path else None
            self.by_line[line] = Read(expression, path, facts_about(value), same_as, user_location())

    def change(self, guard: Callable[..., Any], *arguments: Any) -> Change | None:
        """Why `guard(*arguments)` fails."""
        found: list[Change] = []

        def failed() -> None:
            frame, traceback = sys._getframe(1), sys.exc_info()[2]
            number = traceback.tb_lineno if traceback and traceback.tb_frame is frame else frame.f_lineno
            found.append(self._change(number - _LINES_BEFORE - 1, frame.f_globals, dict(frame.f_locals)))

        guard(*arguments, failed)
        return found[0] if found else None

    def _change(self, line: int, constants: dict[str, Any], variables: dict[str, Any]) -> Change:
        if line in self.reasons:
            return Change(line, "function", self.reasons[line])
        # A line that only reads, and has raised, belongs to the check that follows it.
        read = next((read for number, read in self.by_line.items() if number >= line), None)
        if read is None:
            return self._new_alias(line, variables)
        try:
            now = facts_about(eval(read.expression, constants, variables))
        except Exception:
            now = facts_about(MISSING)
        if (difference := _difference(read.facts, now)) is not None:
            text, old, new = difference
            return Change(line, read.path, text, read.at, old, new, aspects=len(_changed_aspects(read.facts, now)) or 1)
        if read.same_as is not None:
            return Change(line, read.path, "is no longer the same object as {}", read.at, other=read.same_as)
        return Change(line, read.path, _unseen_change(now), read.at)

    def _new_alias(self, line: int, variables: dict[str, Any]) -> Change:
        first: dict[int, str] = {}
        for name, path in self.distinct.items():
            if name in variables and (other := first.setdefault(id(variables[name]), path)) != path:
                at = next((read.at for read in self.by_line.values() if read.path == path), None)
                return Change(line, path, "is now the same object as {}", at, other=other)
        return Change(line, "function", "reads something that has changed")


def facts_about(value: Any) -> Facts:
    """Runs none of the user's code."""
    kind = type(value)
    if value is MISSING or (issubclass(kind, _SHOWN_WHOLE) and kind is not np.void):
        return {"value": value}
    if issubclass(kind, (type, FunctionType, BuiltinFunctionType, ModuleType)):
        name = getattr(value, "__name__", kind.__name__)
        facts: Facts = {"type": f"`{name}`", "name": name}
        return facts | {"attributes": tuple(vars(value))} if issubclass(kind, type) else facts
    facts = {"type": kind_of(value)}
    if kind is MethodType:
        return facts_about(value.__func__)
    if issubclass(kind, Box):
        facts |= value._facts()
    elif kind in DESCRIBERS:
        facts |= DESCRIBERS[kind](value)
    elif issubclass(kind, np.ndarray):
        facts |= {"shape": list(value.shape), "dtype": value.dtype, "storage": _storage(value)}
    elif issubclass(kind, dict):
        facts["keys"] = tuple(key for key in dict.keys(value) if issubclass(type(key), _SHOWN_WHOLE))
        facts["length"] = dict.__len__(value)
    elif base := next((each for each in _SIZED if issubclass(kind, each)), None):
        facts["length"] = base.__len__(value)
    elif kind.__dictoffset__:
        with contextlib.suppress(AttributeError, TypeError):
            facts["attributes"] = tuple(object.__getattribute__(value, "__dict__"))
    return facts


def kind_of(value: Any) -> str:
    name = type(value).__name__
    return f"{'an' if name[:1] in 'aeiouAEIOU' or name == 'ndarray' else 'a'} {name}"


def _storage(array: np.ndarray) -> str:
    if array.flags.c_contiguous:
        return "in C order"
    return "in Fortran order" if array.flags.f_contiguous else f"strided by {array.strides} bytes"


def _shown(facts: Facts) -> str:
    if "value" not in facts:
        return str(facts["type"])
    return "not set" if facts["value"] is MISSING else _brief(facts["value"])


def _brief(value: Any) -> str:
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 60
    try:
        return shortener.repr(value)
    except ValueError:  # Python will not write out so long an integer.
        return "a very long number"


def _difference(old: Facts, new: Facts) -> tuple[str, str | None, str | None] | None:
    """In words, and then the old and the new value."""
    before, after = _shown(old), _shown(new)
    if before != after:
        return f"was {before} and is now {after}", before, after
    for aspect, member in (("keys", "key"), ("attributes", "attribute")):
        for verb, more, fewer in (("gained", new, old), ("lost", old, new)):
            known = set(fewer.get(aspect, ()))
            if extra := [each for each in more.get(aspect, ()) if each not in known]:
                return f"has {verb} the {member}{'s' * (len(extra) > 1)} {_listed(extra)}", None, None
    aspects = _changed_aspects(old, new)
    if not aspects and old.get("gradient") != new.get("gradient"):  # Few traces depend on it, so it comes last.
        return (f"had an {old['gradient']} `.grad` and now has an {new['gradient']} one", None, None)
    if not aspects and old.get("storage") != new.get("storage"):
        return f"was {old['storage']} and is now {new['storage']}", old["storage"], new["storage"]
    if not aspects:
        return None
    before, after = (", ".join(f"{each} {facts.get(each)}" for each in aspects) for facts in (old, new))
    return f"had {before} and now has {after}", before, after


def _changed_aspects(old: Facts, new: Facts) -> list[str]:
    return [each for each in _ASPECTS if old.get(each) != new.get(each)]


def _listed(names: Iterable[Any]) -> str:
    return _brief(list(names))[1:-1]


def _unseen_change(facts: Facts) -> str:
    """The guard has failed on something that the facts leave out."""
    if "stop_gradient" in facts:
        return "has changed in whether it is a leaf, has hooks, was cleared, or shares its elements with another"
    if "shape" in facts or "length" in facts:
        return "has other elements, or has them in another order"
    return "has another value" if "value" in facts else "is a different object"
