"""The `try` and `with` statements that the trace is inside."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dy2static.ir.dispatch import grad_enabled

from ...core.box import clock
from ...core.precision import Precision, precision
from .journal import Location, Transaction

# What operations raise. A signal handler is taken to raise something else.
OPERATION_ERRORS = (ArithmeticError, LookupError, ValueError, TypeError, AssertionError, AttributeError, NameError)
OPERATION_ERRORS += (StopIteration,)  # type: ignore[assignment]


@dataclass(eq=False)
class Handler:
    """`handle` runs the `except` clauses, the `finally` block or `__exit__`, and raises unless the error ends there.

    It is None around a `yield`, since a generator cannot be resumed once for each error. `caught` then gives the
    classes that the clauses name.
    """

    handle: Callable[[BaseException], None] | None
    catches: bool  # Whether an error may end here.
    assigned: Sequence[Location] = ()
    caught: Callable[[], object] | None = None
    start: int = field(default_factory=lambda: next(clock))
    grad_mode: bool = field(default_factory=grad_enabled.get)
    casting: Precision | None = field(default_factory=precision.get)
    text_settings: int = 0  # How many were in force.
    transaction: Transaction | None = None  # Of the statement, if it catches.
