"""The error function, which NumPy lacks: Taylor series about the nearest point of a grid."""

from __future__ import annotations

import functools
import math

import numpy as np

from ..types import Array, ArrayModule, DType

_POINTS_PER_UNIT = 128
_SATURATION = 6  # erf(6) rounds to 1 in float64.


@functools.cache
def _coefficients(dtype: DType) -> list[Array]:
    grid = np.arange(_SATURATION * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    slope = 2 / math.sqrt(math.pi) * np.exp(-grid * grid)
    terms = [np.array([math.erf(x) for x in grid])]
    # The n-th derivative of erf is its slope times a Hermite polynomial.
    previous, hermite = np.zeros_like(grid), np.ones_like(grid)
    for n in range(1, 8 if dtype.itemsize == 8 else 4):
        terms.append((-1) ** (n - 1) * hermite * slope / math.factorial(n))
        previous, hermite = hermite, 2 * grid * hermite - 2 * (n - 1) * previous
    return [term.astype(dtype) for term in terms]


def erf_kernel(xp: ArrayModule, x: Array) -> Array:
    magnitude = xp.minimum(xp.abs(x), _SATURATION)
    nearest = xp.rint(xp.fmin(magnitude, _SATURATION) * _POINTS_PER_UNIT)  # fmin keeps NaN out of the index.
    offset, index = magnitude - nearest / _POINTS_PER_UNIT, nearest.astype(np.intp)
    *lower, highest = (xp.asarray(term) for term in _coefficients(x.dtype))
    total = highest[index]
    for term in reversed(lower):
        total = total * offset + term[index]
    return xp.copysign(total, x)
