"""NumPy's arrays and functions, traced. This is a front over the ops that tensors use, with no kernel of its own."""

from . import gathering, linalg, methods, numerics, special  # noqa: F401 (Importing a module registers its functions.)

methods.install()
