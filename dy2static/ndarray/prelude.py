"""NumPy's functions that loop over Python code. They are converted like the user's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .operands import unsupported
from .typing import ArrayLike, DTypeLike, RealArray


def fromiter(iter: Iterable[ArrayLike], dtype: DTypeLike, count: int = -1) -> RealArray:
    items = [np.array([item], dtype)[0] for item in iter]  # As an item of a list, a NaN is no integer.
    if len(items) < count:
        raise ValueError("iterator too short")
    made = np.array(items) if items else np.zeros(0, dtype)
    return made if count < 0 else made[:count].copy()


def apply_along_axis(
    func1d: Callable[..., ArrayLike], axis: int, arr: npt.ArrayLike, *args: Any, **kwargs: Any
) -> RealArray:
    lines = np.moveaxis(np.asarray(arr), axis, -1)
    if 0 in lines.shape[:-1]:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asarray(func1d(lines[(0,) * (lines.ndim - 1)], *args, **kwargs))
    results = np.zeros((*lines.shape[:-1], *first.shape), first.dtype)
    for number, position in enumerate(np.ndindex(lines.shape[:-1])):
        results[position] = func1d(lines[position], *args, **kwargs) if number else first
    axis %= lines.ndim
    return np.moveaxis(results, range(lines.ndim - 1, results.ndim), range(axis, axis + first.ndim))


def vectorized(function: Callable[..., ArrayLike], dtype: DTypeLike, args: Sequence[npt.ArrayLike]) -> RealArray:
    """As in NumPy, a first call on the first elements decides the dtype, and the others are on Python's numbers."""
    if dtype is None:
        first = function(*[np.ravel(each)[0] for each in args])
        if isinstance(first, tuple):
            raise unsupported("`numpy.vectorize` with several results")
        dtype = np.asarray(first).dtype
    arrays = np.broadcast_arrays(*args)
    results = np.zeros(arrays[0].shape, dtype)
    for position in np.ndindex(results.shape):
        results[position] = function(*[array[position].item() for array in arrays])
    return results
