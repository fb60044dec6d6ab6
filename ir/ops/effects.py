"""Ops that act on the world: raising, and calling back into Python."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence

import numpy as np

from .. import types
from ..dispatch import Op, Size, Value, apply
from ..errors import user_error
from ..types import FLAG, INDEX, Array, ArrayModule, TensorType, Type
from .sizes import as_index


def error_class(name: str) -> type[Exception]:
    kind = np.linalg.LinAlgError if name == "LinAlgError" else getattr(builtins, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        raise TypeError(f"{name!r} is neither a built-in exception nor LinAlgError")
    return kind


def filled_in(message: str, *details: int | str) -> str:
    """Each `{}` of the message stands for one detail."""
    first, *rest = message.split("{}", len(details))
    return first + "".join(f"{detail}{part}" for detail, part in zip(details, rest, strict=False))


def failed_check(error: str, message: str, details: Sequence[int]) -> Exception:
    return error_class(error)(filled_in(message, *details))


def _check_type(ok: TensorType, *details: TensorType, error: str, message: str) -> tuple[()]:
    if ok != FLAG or any(x != INDEX for x in details) or not error_class(error):
        raise TypeError("a check takes a bool scalar, int64 scalars and the name of an exception")
    return ()


def _check_kernel(xp: ArrayModule, ok: Array, *details: Array, error: str, message: str) -> tuple[()]:
    if not ok:
        raise failed_check(error, message, [int(detail) for detail in details])
    return ()


def _host_type(
    *operands: Type, callback: Callable[..., Sequence[Array]], results: tuple[Type, ...]
) -> tuple[Type, ...]:
    return tuple(map(types.instantiate, results))


def call_host(
    xp: ArrayModule, *arrays: Array, callback: Callable[..., Sequence[Array]], results: tuple[Type, ...]
) -> list[Array]:
    """Compiled code trusts the declared types, so a callback that breaks them must not get past here."""
    returned = callback(*map(xp.asarray, arrays))
    if not results:
        return []
    outputs = [xp.asarray(array) for array in returned]
    found = [TensorType(array.shape, array.dtype) for array in outputs]
    if len(found) != len(results) or not all(map(types.covers, results, found)):
        declared, actual = (", ".join(map(str, side)) for side in (results, found))
        raise TypeError(f"a host call was declared to return ({declared}), but returned ({actual})")
    return outputs


check = Op("check", _check_type, _check_kernel, effect=True, differentiable=False, host_operands=slice(None))
# Calls `callback(*arrays)`, which must return a tuple of arrays of the declared types. One of ours may have
# the attribute `is_trusted`, to spare it that check, or `c_expr`, which does the same work in C.
host = Op("host", _host_type, call_host, effect=True, volatile=True, differentiable=False, calls_python=True)
# True now and then, when a loop has run for long enough that Python should get a turn. An executor computes it.
is_due = Op("is_due", lambda: FLAG, volatile=True, differentiable=False)


def require(ok: Value | bool, error: type[Exception], message: str, *details: Size) -> None:
    """Raise `error` unless `ok`: now if that is already known, else when the program runs."""
    if isinstance(ok, Value):
        apply(check, ok, *map(as_index, details), error=error.__name__, message=message)
    elif not ok:
        numbers = [detail for detail in details if isinstance(detail, int)]
        raise user_error(error, str(failed_check(error.__name__, message, numbers)))


def same_size(a: Size, b: Size) -> Value | bool:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    x, y = as_index(a), as_index(b)
    return True if x.tensor_type.value is not None and x.tensor_type.value == y.tensor_type.value else x.equals(y)
