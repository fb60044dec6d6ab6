"""Built-in and standard functions, as they behave on traced values. Importing a module here fills the table."""

from . import complex_numbers, math_module, ordered_lists, scalars, sequences  # noqa: F401
