"""What converted code calls, as `_d2s`."""

# These modules call one another, as the constructs of the language nest. This order lets them load.
# isort: off
from .branches import and_, bound, enter, first_case, if_expression, if_statement, not_, or_
from .accesses import assign, closure, imported, items, mapping, matches, member_of, new, on
from .accesses import globals_ as globals
from .calls import call, context
from .decisions import decided, truth
from .iteration import Clause, collect, iterate, spread, unpack, unpack_flat
from .loops import for_statement, while_statement
from .operators import binary, formatted, text, unary
from .protection import anything, protected
from .values import DEAD, SIGNALS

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
