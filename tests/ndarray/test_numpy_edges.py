"""Where NumPy goes on, so does the program, which may have printed by then. Where it stops, the class is the same."""

import math

import numpy as np
import pytest

import dy2static as ds
from support.eager import strict

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
LARGE = np.array([6, 2**64 - 1, 0, 2**63 + 2, 1, 2**63 - 1, 2**63 + 2, 2**64 - 2], np.uint64)


def changed(change, array, *args):
    array = array.copy()
    change(array, *args)
    return array


def store(array, value):
    array[0] = value


ON_LARGE = [
    lambda u: (np.sort(u), np.argsort(u, kind="stable"), u.argmax(), u.argmin(), np.lexsort((u[::-1], u))),
    lambda u: (np.searchsorted(np.sort(u), u), np.isin(u, u[:4]), np.digitize(u, np.sort(u)), np.median(u)),
    lambda u: np.unique(u, return_index=True, return_inverse=True, return_counts=True),
    lambda u: (u**3, u[:, None] ** u, abs(u), np.sign(u), np.reciprocal(u[3:]), np.maximum.accumulate(u)),
    lambda u: (np.gcd(u[:, None], u), np.lcm(u[:, None], u)),
    lambda u: (float(u[1]), bool(u[1]), math.sqrt(u[3]), u[: u[1]], u[u[1:2]], np.take(u, u, mode="clip")),
    lambda u: (changed(store, u, float(u[3])), u + u if u[3] else u),
    lambda u: u[u[1]],
    lambda u: u[u[3:4]],
    lambda u: changed(store, u.astype(np.int64), u[1]),
    lambda u: np.insert(u, u[1], 1),
]
ON_SIZES = [
    lambda x, n: (x.reshape(n, 2), x.reshape(2, n - 1), x.reshape(-2 * n, -1), np.tri(n)),
    lambda x, n: x.reshape(n, n),
    lambda x, n: x.reshape(n, -1),
    lambda x, n: (*np.histogram(x[x > 9]), *np.histogram(x[x > 2], 3), *np.histogram(x[:0])),
    lambda x, n: (np.resize(x[x > 9], 3), changed(np.put, x, [1], x[x > 9]), changed(np.putmask, x, x > 1, x[x > 9])),
    lambda x, n: (np.clip(x.astype(np.int8), 300 * n, -300 * n), x[:0].astype(int) ** n),
    lambda x, n: np.digitize(x, np.array([1, 2, np.nan]) * x[1]),
    lambda x, n: np.average(x, weights=x[x > 1]),
    lambda x, n: np.arange(0.0, 5, n + 1.0),
    lambda x, n: np.arange(0.0, x[1] * np.inf),
    lambda x, n: np.full(2, 300 * n, np.int8),
    lambda x, n: np.where(x > 2, x.astype(np.int8), 300 * n),
    lambda x, n: np.choose(x.astype(int), [1, 2]),
    lambda x, n: np.vander(x, n),
    lambda x, n: np.lexsort((x, x[x > 1])),
    lambda x, n: changed(store, x.astype(int), float(x[1]) * math.inf),
]


def assert_same_outcome(function, *args):
    try:
        expected = function(*args)
    except Exception as error:
        with pytest.raises(type(error)):
            strict(function)(*args)
    else:
        for found, wanted in zip(strict(function)(*args), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("compute", ON_LARGE)
def test_a_uint64_from_2_to_the_63_on(compute, executor):
    def function(u):
        print(end="")
        return compute(u)

    assert_same_outcome(function, LARGE)


@pytest.mark.parametrize("compute", ON_SIZES)
def test_sizes_and_numbers_that_only_the_program_knows(compute, monkeypatch):
    def function(x, minus_one):
        print(end="")
        return compute(x, int(minus_one[0]))

    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    assert_same_outcome(function, np.arange(6.0), np.array([-1]))


def test_a_python_int_beyond_64_bits_is_refused_once_the_call_has_printed():
    def function(u):
        print(end="")
        return int(u[1])

    with pytest.raises(ds.ConversionError, match="must fit in 64 bits"):
        strict(function)(LARGE)
