"""Calls to the routines of NumPy and SciPy, whose values are then the library's own.

An op names its routine, and keeps a rule of its own for where there is no library: on a GPU, and in an export.
Its derivative is ours in either case.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .. import types
from ..dispatch import Op, as_tuple
from ..errors import Span, locate
from ..types import Array, ArrayModule, Type


@dataclass(frozen=True)
class Routine:
    """`function` takes an op's arrays and attributes. A string names a ufunc of `scipy.special`."""

    function: Callable[..., Array] | str
    problem: str = ""  # What a `LinAlgError` from it means.
    least_side: int = 0  # With a shorter axis, the op's own rule is faster than a call.
    counts: tuple[int, int] | None = None  # The least and the most elements for which to call it.

    @property
    def decides_non_finite(self) -> bool:
        """What a factorisation makes of NaN or infinity depends on its order of work, so only LAPACK's is NumPy's."""
        return bool(self.least_side) and self.counts is None

    def load(self) -> Callable[..., Array] | None:
        """SciPy is optional, and is used only if the user's code has imported it."""
        if callable(self.function):
            return self.function
        return getattr(sys.modules.get("scipy.special"), self.function, None)


@dataclass(frozen=True)
class LibraryCall:
    """A routine with an op's attributes, as a function from arrays to a tuple of arrays."""

    routine: Routine
    attributes: tuple[tuple[str, object], ...]
    location: Span | None

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        function = self.routine.load()
        assert function is not None
        try:
            with np.errstate(all="ignore"):
                return as_tuple(function(*arrays, **dict(self.attributes)))
        except np.linalg.LinAlgError:
            raise locate(np.linalg.LinAlgError(self.routine.problem), "", self.location) from None


def _library_call_type(*operands: Type, callback: LibraryCall, results: tuple[Type, ...]) -> tuple[Type, ...]:
    return tuple(map(types.instantiate, results))


def _library_call_kernel(
    xp: ArrayModule, *arrays: Array, callback: LibraryCall, results: tuple[Type, ...]
) -> tuple[Array, ...]:
    return callback(*arrays)


# Unlike `host`, it is pure: it may be shared, or dropped. An executor makes it, after backward has been built.
library_call = Op("library_call", _library_call_type, _library_call_kernel, differentiable=False, calls_python=True)
