"""Built-in and standard functions, as they behave on traced values. Importing a module here fills the table."""

from . import math_module, scalars, sequences  # noqa: F401
from .objects import dispatch
from .operator_module import accessor
from .table import COERCIONS, TABLE

__all__ = ["COERCIONS", "TABLE", "accessor", "dispatch"]
