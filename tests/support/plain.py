"""Comparing converted NumPy code with NumPy itself."""

import contextlib
import copy
import functools
import itertools
import linecache
import math
import warnings
from unittest import mock

import numpy as np
import scipy.special

import dy2static as ds
from dy2static.jit import concrete_program

_TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-10, "complex64": 2e-5, "complex128": 1e-10}
_numbers = itertools.count()


def function_from(source, name, **names):
    """A function whose source can be found, as that of one in a file can."""
    filename = f"<numpy program {next(_numbers)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    namespace = {"np": np, "special": scipy.special, "math": math, "__name__": "numpy_program", **names}
    exec(compile(source, filename, "exec"), namespace)
    return namespace[name]


def assert_same(found, expected, where="the result"):
    assert type(found) is type(expected), f"{where} is a {type(found).__name__}, not a {type(expected).__name__}"
    if isinstance(expected, (list, tuple, dict)):
        assert len(found) == len(expected), where
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, (np.ndarray, np.generic, float, complex)):
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), f"{where}: {found!r} != {expected!r}"
        if tolerance := _TOLERANCES.get(expected.dtype.name):
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 100, err_msg=where)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=where)
    else:
        assert found == expected, f"{where}: {found!r} != {expected!r}"


@contextlib.contextmanager
def without_reruns():
    """A program that fails is run again in NumPy, which would hide its fault from a test."""
    with mock.patch.object(concrete_program, "ProgramFailed", AssertionError("the program failed")):
        yield


def quietly(function, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return function(*args)


def agrees(function, *rows, backend=None):
    """For each row of arguments, the converted function gives NumPy's results, and makes NumPy's writes."""
    converted = ds.to_static(function, full_graph=True, backend=backend)
    for row in rows:
        ours, theirs = copy.deepcopy(row), copy.deepcopy(row)
        expected = quietly(function, *theirs)
        with without_reruns():
            found = converted(*ours)
        assert_same(found, expected)
        assert_same(ours, theirs, "the arguments")
    assert converted.get_traced_count() > 0
    return converted


def like_numpy(*rows):
    """Makes a test of a function on arrays, for each executor."""

    def decorate(function):
        def test(executor):
            agrees(function, *rows)

        return functools.update_wrapper(test, function, ("__name__", "__doc__"), ()) and _unwrapped(test)

    return decorate


def _unwrapped(test):
    del test.__wrapped__  # Or pytest would take the function's arguments for fixtures.
    return test


def central_differences(function, args, position, step=1e-6):
    gradient = np.zeros(np.shape(args[position]))
    for index, sign in itertools.product(np.ndindex(gradient.shape), (1, -1)):
        moved = copy.deepcopy(list(args))
        if isinstance(moved[position], np.ndarray):
            moved[position][index] += sign * step
        else:
            moved[position] += sign * step
        gradient[index] += sign * quietly(function, *moved) / (2 * step)
    return gradient


def has_right_gradient(function, *args, position=0, backend=None):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    differentiated = ds.value_and_grad(function, argnums=position)
    differentiated._cache.backend = backend
    value, gradient = differentiated(*ours)
    assert_same(value, quietly(function, *theirs))
    assert_same(ours, theirs, "the arguments")
    assert type(gradient) is type(args[position])
    np.testing.assert_allclose(gradient, central_differences(function, args, position), rtol=2e-5, atol=2e-6)
