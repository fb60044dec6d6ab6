"""What converted code calls, as `_d2s`."""

# ruff: noqa: F401

from .control import conditions as _conditions
from .control.branches import bound, if_expression, if_statement, values_of
from .control.conditions import and_, first_case, not_, or_
from .control.exceptions import anything, catches, caught, finally_statement, suspended, throwable, try_statement
from .control.iteration import iterate
from .control.loops import Clause, for_statement, while_statement
from .control.safepoints import polled, polling
from .control.unpacking import collect, spread, unpack, unpack_flat
from .evaluation import new
from .objects.values import DEAD, SIGNALS
from .python.accesses import assign, closure, enter, imported, items, mapping, matches, member_of, on
from .python.accesses import globals_ as globals
from .python.calls import call
from .python.managers import context, with_statement
from .python.operators import binary, formatted, text, unary

truth, decided = _conditions.noted(_conditions.truth), _conditions.noted(_conditions.decided)


def range_of(*bounds: object) -> object:
    """`range`, whatever that name means in the user's code."""
    return call(range)(*bounds)
