"""What converted code calls, as `_d2s`."""

from .control import conditions as _conditions
from .control.branches import bound, if_expression, if_statement
from .control.conditions import and_, first_case, not_, or_
from .control.iteration import iterate
from .control.loops import Clause, for_statement, while_statement
from .control.protection import anything, protected
from .control.unpacking import collect, spread, unpack, unpack_flat
from .evaluation import new
from .objects.values import DEAD, SIGNALS
from .python.accesses import assign, closure, enter, imported, items, mapping, matches, member_of, on
from .python.accesses import globals_ as globals
from .python.calls import call, context
from .python.operators import binary, formatted, text, unary

truth, decided = _conditions.noted(_conditions.truth), _conditions.noted(_conditions.decided)

__all__ = [
    "DEAD",
    "SIGNALS",
    "Clause",
    "and_",
    "anything",
    "assign",
    "binary",
    "bound",
    "call",
    "closure",
    "collect",
    "context",
    "decided",
    "enter",
    "first_case",
    "for_statement",
    "formatted",
    "globals",
    "if_expression",
    "if_statement",
    "imported",
    "items",
    "iterate",
    "mapping",
    "matches",
    "member_of",
    "new",
    "not_",
    "on",
    "or_",
    "protected",
    "spread",
    "text",
    "truth",
    "unary",
    "unpack",
    "unpack_flat",
    "while_statement",
]
