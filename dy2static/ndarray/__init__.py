"""NumPy's arrays and functions, traced. This is a front over the IR's ops, with no kernel of its own."""

from . import calls, complex, front, library, linalg, methods, numerics, special  # noqa: F401 (Each registers itself.)

methods.install(calls.call_traced)
