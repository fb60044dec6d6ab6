"""Faults that only the values or the sizes of one call reveal. A crash would take only the child with it."""

import numpy as np
import pytest

import dy2static as ds
from support.eager import assert_same, outcome, snapshot
from support.processes import in_child

LOWEST = np.iinfo(np.int64).min


def divide(x, y, way):
    if way == 0:
        return x // y
    if way == 1:
        return x % y
    if way == 2:
        return (x.astype("int32") // y.astype("int32")).astype("int64")
    if way == 3:
        return x + int(x[0]) // int(y[-1])
    return x + int(x[0]) % int(y[-1])


def index(x, y, way):
    if way == 0:
        return x[y]
    if way == 1:
        return x + x[y[-1]]
    if way == 2:
        return ds.gather(x, y)
    if way == 3:
        return ds.take_along_axis(x, y, 0)
    if way == 4:
        return ds.nn.functional.embedding(y, x.astype("float32").unsqueeze(1)).flatten().astype("int64")
    if way == 5:
        return ds.scatter(x, y, y)
    if way == 6:
        return x + [x[0], x[0] * 2][y[-1]]
    copy = x.clone()
    copy[y] = 7
    return copy


def combine(x, y, way):
    if way == 0:
        return x + y
    if way == 1:
        return (x.unsqueeze(0) @ y.unsqueeze(1)).flatten()
    if way == 2:
        return ds.stack([x, y]).flatten()
    if way == 3:
        return x.reshape([y.shape[0]])
    if way == 4:
        return x[y > 0]
    if way == 5:
        return x + y.max()
    copy = x.clone()
    copy[:] = y
    return copy


CASES = {
    divide: (5, ZeroDivisionError, [([7, -7], [2, 0]), ([7, -7], [2, -2]), ([LOWEST + 1, LOWEST], [-1, -1])]),
    index: (8, IndexError, [([1, 2], [0, bad]) for bad in (2, -3, 2**32, 2**62, LOWEST, -1, 1)]),
    combine: (7, ValueError, [([1, 2, 3], [1, 2]), ([1, 2], [1, 2, 3]), ([1, 2], []), ([1, 2], [3, 4])]),
}


def seen(function, *args):
    result = outcome(function, *args)
    return type(result).__name__ if isinstance(result, Exception) else snapshot(result)


@pytest.mark.parametrize("function", CASES)
def test_errors_are_those_of_eager_mode_and_the_program_runs_on(function, executor):
    ways, error, pairs = CASES[function]
    spec = [ds.static.InputSpec([None], "int64")] * 2 + [ds.static.InputSpec([], "int64")]
    converted = ds.to_static(function, spec, full_graph=True)

    def compare():
        for way in range(ways):
            expected = []
            for x, y in pairs:
                args = [ds.to_tensor(each, "int64") for each in (x, y, way)]
                expected.append(seen(function, *args))
                assert_same([way, x, y, seen(converted, *args)], [way, x, y, expected[-1]])
            assert error.__name__ in expected or "IndexError" in expected
            assert not isinstance(expected[-1], str)
        return converted.get_traced_count()

    assert in_child(compare) == 1
