"""A call on arrays goes straight to its program, whose checks in C must be as strict as the guard's."""

import collections
import copy
import pickle

import numpy as np
import pytest

import dy2static as ds
from support.plain import assert_same

pytestmark = pytest.mark.cpu_only

Pair = collections.namedtuple("Pair", "first second")


def native(function):
    return ds.to_static(function, backend="native", full_graph=True)


def assert_calls_agree(function, rows):
    converted = native(function)
    for row in rows:
        ours, theirs = row(), row()
        assert_same(converted(*ours), function(*theirs))
        assert_same(ours, theirs)
    assert converted._cache.shortcuts
    return converted


def test_an_operand_that_differs_in_any_way_is_not_taken():
    x = np.arange(6.0).reshape(2, 3)
    arrays = [x, x + 1, x.astype("float32"), x.astype("int64"), x[:1], x.ravel(), np.asfortranarray(x), x[:, ::-1]]
    arrays += [pickle.loads(pickle.dumps(x)), np.ndarray((2, 3), float, bytearray(49), 1), x]
    assert_calls_agree(lambda a: a * 2, [lambda each=each: (each,) for each in arrays])
    numbers = [0.5, 1.5, 2.5, 3.5, 1, 2, 3, True, *np.float32([1, 2, 3, 4]), np.float64(2), 2**62, -(2**63), 4.5]
    assert_calls_agree(lambda a, k: (a * k, k), [lambda each=each: (x, each) for each in numbers])


def test_sizes_that_have_changed_together_must_still_be_equal():
    sizes = [(2, 2), (3, 3), (4, 4), (4, 1), (5, 5)]
    assert_calls_agree(lambda a, b: a + b, [lambda m=m, n=n: (np.arange(m), np.arange(n)) for m, n in sizes])


def test_a_written_array_that_comes_to_overlap_or_to_be_read_only_is_noticed():
    def shift(a, b):
        for i in range(20):
            a[i] += b[i]

    def views(first, second):
        base = np.arange(50.0)
        return base[first : first + 20], base[second : second + 20]

    starts = [(0, 20), (30, 10), (1, 0), (0, 19), (19, 0), (0, 25)]
    converted = assert_calls_agree(shift, [lambda each=each: views(*each) for each in starts])
    (frozen := np.zeros(20)).flags.writeable = False
    with pytest.raises(ds.ConversionError, match="read-only"):
        converted(frozen, np.ones(20))
    assert not frozen.any()


@pytest.mark.parametrize("size", [3, 300])
def test_results_have_their_classes_and_share_only_what_numpy_shares(size):
    def several(x):
        y = x + 1
        return {"pair": Pair(y, y), "copies": [y.copy(), x.copy(), x], "numbers": (y[0], y[0].item(), bool(y[0] > 0))}

    converted, x = native(several), np.arange(size)
    for _ in range(2):
        assert_same(found := converted(x), several(x))
        (y, again), (twin, own, given) = found["pair"], found["copies"]
        assert y is again and given is x and not np.shares_memory(y, twin) and not np.shares_memory(own, x)


def test_attributes_are_stored_and_an_error_state_that_raises_is_noticed():
    class Filter:
        def __init__(self):
            self.state, self.count = np.zeros(2), 0

        def update(self, z):
            self.state, self.count = self.state / z + 1, self.count + 1
            return self.state

    ours, theirs = Filter(), Filter()
    converted = ds.to_static(ours.update, backend="native")
    for z in np.arange(1.0, 11).reshape(5, 2):
        assert converted(z) is ours.state
        theirs.update(z)
        assert_same(vars(ours), copy.copy(vars(theirs)))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError), pytest.warns(UserWarning, match="errstate"):
        converted(np.zeros(2))


def test_many_arrays_of_which_two_overlap():
    def bump(arrays):
        for each in arrays:
            each += each[0]

    def rows(step):
        base = np.arange(200.0)
        return ([base[4 * i : 4 * i + 4] for i in range(19)] + [base[step : step + 4]],)

    assert_calls_agree(bump, [lambda each=each: rows(each) for each in (100, 76, 41)])
