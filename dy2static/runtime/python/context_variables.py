"""A `ContextVar` that the function sets, and resets before it returns. The real one is never touched."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from ..objects.journal import Entry
from ..objects.purity import owner_of, untraceable
from ..objects.values import MISSING
from ..trace import current
from . import queries


class Token(NamedTuple):
    var: ContextVar[Any]
    held: object


def _store(variable: ContextVar[Any], value: object) -> Token:
    trace = current()
    trace.guards.require_identity(variable)
    trace.journal.log(location := Entry(trace.context, variable))
    token = Token(variable, location.get())
    location.set(value)
    return token


def _get(variable: ContextVar[Any], *default: object) -> Any:
    found = current().context.get(variable, MISSING)
    get: Any = variable.get
    return queries.ask(get, *default) if found is MISSING else found


def _reset(variable: ContextVar[Any], token: object) -> None:
    if not isinstance(token, Token) or token.var is not variable:
        raise untraceable("Resetting a `ContextVar` that was set outside the function")
    _store(variable, token.held)


_METHODS: dict[str, Callable[..., Any]] = {"get": _get, "set": _store, "reset": _reset}


def method_of(callee: Any) -> Callable[..., Any] | None:
    owner = owner_of(callee)
    if type(owner) is not ContextVar or callee.__name__ not in _METHODS or not current().is_outside(owner):
        return None
    return functools.partial(_METHODS[callee.__name__], owner)
