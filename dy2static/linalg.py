"""Linear algebra."""

from .tensor.linalg import cholesky, inv, matmul, solve, triangular_solve
from .tensor.norms import norm

__all__ = ["cholesky", "inv", "matmul", "norm", "solve", "triangular_solve"]
