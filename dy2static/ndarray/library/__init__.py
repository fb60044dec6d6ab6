"""NumPy's and SciPy's larger routines. The program calls the library's own, and only the derivatives are ours."""

from . import (  # noqa: F401 (Each registers itself.)
    dense,
    distances,
    equations,
    filters,
    fourier,
    integrals,
    interpolation,
    matrix_functions,
    numpy_linalg,
    odes,
    polynomials,
    resampling,
    signals,
    sparse,
    sparse_solvers,
    special,
    statistics,
    sums,
)
