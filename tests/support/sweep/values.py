"""Comparing results with a library's."""

import functools
import warnings
from unittest import mock

import numpy as np
from scipy import sparse

import dy2static as ds

_ROUNDING = 64  # In units of the last place, for a result and for each input.


def leaves(value):
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in leaves(item)]
    if value is None:
        return []
    array = value.toarray() if sparse.issparse(value) else value.numpy() if isinstance(value, ds.Tensor) else value
    if np.iscomplexobj(array):  # Once one part is not finite, the other depends on the order of a product's terms.
        return [np.where(np.isfinite(array), np.stack([np.real(array), np.imag(array)]), np.nan)]
    return [np.asarray(array)]


def outcome(function, arrays, on_tensors=False):
    """The results and then the arguments, which the function may have written to; or its exception."""
    given = [ds.to_tensor(x) if on_tensors else x.copy("K") for x in arrays]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return leaves(function(*given)) + leaves(given)
        except (ArithmeticError, MemoryError, ValueError, IndexError, TypeError, RuntimeError) as error:
            if isinstance(error, ds.ConversionError):
                raise
            return error


def with_stable_sorts(function):
    """NumPy leaves the order of ties open. The stable order is one that sorts, and it is the one that we promise."""

    def stable(*arrays):
        with mock.patch.object(np, "argsort", functools.partial(np.argsort, kind="stable")):
            return function(*arrays)

    return stable


def _nearby(arrays, places):
    """Versions of the arrays whose elements are off by up to that many units in their last place."""
    random = np.random.default_rng(0)
    for _ in range(8):
        with np.errstate(all="ignore"):
            yield [
                x * (1 + random.uniform(-places, places, x.shape) * np.finfo(x.dtype).eps).astype(x.dtype)
                if x.dtype.kind == "f"
                else x
                for x in arrays
            ]


def _movement(reference, arrays, expected, places):
    found = [np.zeros(each.shape) for each in expected]
    for others in map(reference, _nearby(arrays, places)):
        if isinstance(others, Exception):  # The inputs are within rounding of ones that it cannot take.
            return [np.full(each.shape, np.inf) for each in expected]
        for total, before, after in zip(found, expected, others, strict=False):
            if before.shape == after.shape and before.dtype.kind == "f":
                np.fmax(total, np.abs(after.astype(float) - before), out=total)
    return found


def _tolerances(reference, arrays, expected):
    """What rounding explains: the movement for a small error in the inputs, unless that is a jump."""
    near, far = (_movement(reference, arrays, expected, places) for places in (_ROUNDING, 16 * _ROUNDING))
    return [np.where((wide > 2 * small) | np.isinf(small), small, 0) for small, wide in zip(near, far, strict=True)]


def differences(found, reference, arrays, case, places=_ROUNDING):
    """Descriptions of where `found`, an `outcome`, differs from that of `reference(arrays)`."""
    expected = reference(arrays)
    if isinstance(found, Exception) or isinstance(expected, Exception):
        # Whether a matrix on the edge of being singular counts as that is up to rounding.
        possible = map(reference, [arrays, *_nearby(arrays, _ROUNDING)])
        if not any(type(found) is type(each) for each in possible):
            yield f"gives {found!r}, not {expected!r}"
        return
    is_empty = any(not x.size for x in arrays)  # Then NumPy may give its default dtype.
    if [(x.shape, is_empty or x.dtype) for x in found] != [(x.shape, is_empty or x.dtype) for x in expected]:
        yield f"gives {found!r}, not {expected!r}"
        return
    tolerances = functools.cache(lambda: _tolerances(reference, arrays, expected))
    for number, (x, y) in enumerate(zip(found, expected, strict=True)):
        is_right = x == y
        if y.dtype.kind == "f":
            with np.errstate(all="ignore"):
                limits, error = np.finfo(y.dtype), np.abs(x.astype(float) - y)
                allowed = places * float(limits.eps) * np.abs(y.astype(float)) + float(limits.smallest_normal)
                if case.sums_products:  # Terms may cancel, in an order that the library leaves open.
                    allowed = allowed + float(limits.eps) * np.abs(y[np.isfinite(y)].astype(float)).max(initial=0)
                is_right = is_right | (np.isnan(x) & np.isnan(y)) | (np.isfinite(y) & (error <= allowed))
                if not is_right.all():
                    is_right = is_right | (np.isfinite(y) & (error <= allowed + tolerances()[number]))
            if case.sums_products:
                is_right = is_right | (~np.isfinite(x) & ~np.isfinite(y) & (np.isnan(x) | np.isnan(y)))
            elif not case.picks_among_ties:
                is_right = is_right & ~((x == 0) & (y == 0) & (np.signbit(x) != np.signbit(y)))
        if not np.all(is_right):
            wrong = ~np.asarray(is_right)
            yield f"result {number} has {x[wrong][:4]}, not {y[wrong][:4]}, at {np.argwhere(wrong)[:4].tolist()}"
