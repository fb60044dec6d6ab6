"""Calls to the routines of NumPy and SciPy, whose values are then the library's own. The derivatives are ours.

An op may name a routine, and keep a rule of its own for where there is no library: on a GPU, and in an export.
Any other routine is a `library_call` from the start, which runs on the host and cannot be exported.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .. import types
from ..dispatch import Attributes, Op, Value, as_tuple
from ..errors import ConversionError, Span, locate
from ..types import Array, ArrayModule, TensorType, Type

Solver: TypeAlias = tuple[str, tuple[int, ...]]  # A function of executor/cpu/runtime/solvers.h, and its options.
Gradients: TypeAlias = Sequence[Value | None]
# From the results' gradients, the operands, the results, and which operands need one. None is an absent gradient.
LibraryVjp: TypeAlias = Callable[[Gradients, Sequence[Value], Sequence[Value], Sequence[bool]], Gradients]


@dataclass(frozen=True)
class Routine:
    """`function` takes an op's arrays and attributes. A string names a ufunc of `scipy.special`."""

    function: Callable[..., Array] | str
    problem: str = ""  # What a `LinAlgError` from it means.
    least_side: int = 0  # With a shorter axis, the op's own rule is faster than a call.
    counts: tuple[int, int] | None = None  # The least and the most elements for which to call it.
    has_solver: bool = False  # Whether the CPU's runtime has a function of the op's name, to try first.

    @property
    def decides_non_finite(self) -> bool:
        """What a factorisation makes of NaN or infinity depends on its order of work, so only LAPACK's is NumPy's."""
        return bool(self.least_side) and self.counts is None

    def load(self) -> Callable[..., Array] | None:
        """SciPy is optional, and is used only if the user's code has imported it."""
        if callable(self.function):
            return self.function
        return getattr(sys.modules.get("scipy.special"), self.function, None)

    def bound(self, name: str, attributes: Attributes, location: Span | None) -> LibraryCall:
        function = self.load()
        assert function is not None
        call = LibraryCall(name, lambda *arrays: function(*arrays, **attributes), location, problem=self.problem)
        call.solver = self.solver(name, attributes)
        return call

    def solver(self, name: str, attributes: Attributes) -> Solver | None:
        return (name, tuple(int(attributes[key]) for key in sorted(attributes))) if self.has_solver else None


@dataclass(eq=False)
class LibraryCall:
    """A function from arrays to a tuple of arrays. It is lent its operands, and neither writes nor keeps them."""

    name: str
    function: Callable[..., Array]
    location: Span | None
    vjp: LibraryVjp | None = None
    raises: tuple[type[Exception], ...] = ()  # What bad elements may make it raise, subclasses first.
    problem: str = ""
    has_poles: bool = False  # Its VJP may be infinite, and so must be able to tell which elements are discarded.
    solver: Solver | None = None

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        try:
            with np.errstate(all="ignore"):
                results = map(np.asarray, as_tuple(self._lending(arrays)))
            return _apart(results, arrays)
        except BaseException as error:
            arrays = ()
            _forget_frames(error)
            if self.problem and isinstance(error, np.linalg.LinAlgError):
                raise locate(np.linalg.LinAlgError(self.problem), "", self.location) from None
            if self.location and isinstance(error, Exception):
                error.add_note(self.location.describe())
            raise

    def _lending(self, arrays: Sequence[Array]) -> Array:
        try:
            return self.function(*map(_read_only, arrays))
        except ValueError as error:
            if "read-only" not in str(error):
                raise
        # Much compiled code asks for a buffer that it could write to, whether or not it does.
        return self.function(*map(np.array, arrays))

    def failure(self, *arrays: Array) -> Array:
        """The position among `raises` of what a call raises, or -1."""
        try:
            self(*arrays)
        except self.raises as error:
            return np.int64(next(i for i, kind in enumerate(self.raises) if isinstance(error, kind)))
        return np.int64(-1)


def _read_only(array: Array) -> Array:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def _apart(results: Iterable[Array], operands: Sequence[Array]) -> tuple[Array, ...]:
    """Each with memory of its own, which the program may write to."""
    kept = list(operands)
    for x in results:
        kept.append(x.copy() if not x.flags.writeable or any(np.may_share_memory(x, each) for each in kept) else x)
    return tuple(kept[len(operands) :])


def _forget_frames(error: BaseException | None) -> None:
    """Their variables may point into memory that was only lent."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def no_derivative(what: str, order: int = 1, at: Span | None = None) -> ConversionError:
    return ConversionError(
        f"There is no {'gradient' if order == 1 else f'derivative of order {order}'} for {what}.",
        fix="Keep it constant, or give the call a derivative with `ds.autograd.custom_op`.",
        at=at,
    )


def call_library(
    xp: ArrayModule, *arrays: Array, callback: LibraryCall, results: tuple[Type, ...]
) -> tuple[Array, ...]:
    """On the host, whatever the device. Compiled code trusts the declared types."""
    try:
        found = callback(*arrays)
    finally:
        del arrays
    given = [TensorType(array.shape, array.dtype) for array in found]
    if len(given) != len(results) or not all(map(types.covers, results, given)):
        declared, actual = (", ".join(map(str, side)) for side in (results, given))
        raise TypeError(f"`{callback.name}` was expected to return ({declared}), but returned ({actual})")
    return found


def _library_call_type(*operands: Type, callback: LibraryCall, results: tuple[Type, ...]) -> tuple[Type, ...]:
    return tuple(map(types.instantiate, results))


# Unlike `host`, it is pure: it may be shared, or dropped.
library_call = Op(
    "library_call", _library_call_type, call_library, calls_python=True, trusts_operands=True, takes_complex=True
)
