"""The NumPy and SciPy functions that can be traced, by name."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dy2static.ir import ops
from dy2static.ir.errors import user_error
from dy2static.ir.introspection import signature_of
from dy2static.ir.lib.arranging import require_same_sizes

from ..runtime.python.calls import converted_function
from .box import NDArray
from .operands import unsupported

F = TypeVar("F", bound=Callable[..., Any])

# Such as "sum", "linalg.solve" and "special.erf"; or, by its full name, "scipy.linalg.solve".
FUNCTIONS: dict[str, Callable[..., Any]] = {}
# Traced even if no argument is, for a program makes their results faster than it would copy them.
CHEAP_TO_MAKE: set[str] = set()
# Those that the program calls in the library, each with the arguments that have derivatives, unless all do.
ROUTINES: dict[str, Sequence[str] | None] = {}


def implements(*names: str, cheap_to_make: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        CHEAP_TO_MAKE.update(names if cheap_to_make else ())
        return function

    return register


def routine(*names: str, by: Sequence[str] | None = None, has_callback: bool = False) -> Callable[[F], F]:
    """For a function that the program leaves to the library. It has derivatives `by` these arguments, or by all.

    One that `has_callback` is traced even if no argument is, since the callback may read what is.
    """
    ROUTINES.update(dict.fromkeys(names, by))
    return implements(*names, cheap_to_make=has_callback)


def converts(*names: str) -> None:
    """These are written in Python, on functions that we have, and are converted like the user's own."""

    def converted(name: str, /, *args: Any, **kwargs: Any) -> Any:
        function = real_function(name)
        return converted_function(getattr(function, "_implementation", function))(*args, **kwargs)

    for name in names:
        routine(name)(functools.partial(converted, name))


@functools.cache
def real_function(name: str) -> Any:
    """It imports the module, so it is only for a package that the user's code has imported."""
    return pkgutil.resolve_name(public_name(name))


def public_name(name: str) -> str:
    if name.startswith(("numpy.", "scipy.")):
        return name
    return f"scipy.{name}" if name.startswith("special.") else f"numpy.{name}"


def call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Adds `out=` to any function, and refuses the arguments that it does not take."""
    signature = signature_of(function)
    out = None if "out" in signature.parameters else kwargs.pop("out", None)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        extra = [key for key in kwargs if key not in signature.parameters]
        raise unsupported(f"The argument `{extra[0]}` of `{name}`" if extra else f"This call of `{name}`") from error
    found = function(*args, **kwargs)
    if out is None:
        return found
    if destination(out).ndim != found.ndim:
        raise user_error(ValueError, f"`out` has {out.ndim} dimensions, but the result has {found.ndim}")
    if found.dtype != out.dtype:  # Each function has its own idea of the dtype to compute in, then.
        raise unsupported(f"An `out` of {out.dtype} for a result of {found.dtype} from `{name}`")
    require_same_sizes(out._sizes, found._sizes, "`out` has size {} where the result has {}")
    out._write(ops.reshape(found._read(), out._sizes))
    return out


def destination(x: Any) -> NDArray:
    """An argument that is written to."""
    if isinstance(x, np.ndarray):
        raise unsupported("Writing to an array that is a default value, or an argument of a `partial`,")
    if type(x) is not NDArray:
        raise user_error(TypeError, "the destination must be an array")
    return x
