"""NumPy's arrays and functions, traced. This is a front over the ops that tensors use, with no kernel of its own."""

from . import choosing, creation, gathering, joining, linalg, methods, numerics, products, reductions, shapes, sorting, special  # noqa: F401

methods.install()
