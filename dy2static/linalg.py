"""Linear algebra."""

from .tensor.linalg import matmul
from .tensor.norms import norm
from .tensor.solvers import cholesky, inv, solve, triangular_solve

__all__ = ["cholesky", "inv", "matmul", "norm", "solve", "triangular_solve"]
