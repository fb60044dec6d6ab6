"""A function that would be traced for every call is cut instead."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.jit import program_cache
from support.plain import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:A function runs eagerly")
X = np.sin(np.arange(6.0))


@pytest.fixture
def captures(monkeypatch):
    functions, capture = [], program_cache.capture
    monkeypatch.setattr(program_cache, "capture", lambda *given: functions.append(given[0]) or capture(*given))
    return functions


def by_digits(x, level):
    return x * len(float.hex(level * 1.0).rstrip("0p+-123"))


def test_a_float_that_cannot_be_an_input_is_not_compiled_in_for_ever(captures):
    converted = ds.to_static(by_digits, backend="numpy")
    for level in np.linspace(0.1, 9.3, 30).tolist():
        assert_same(converted(X, level), by_digits(X, level))
    assert captures.count(by_digits) < 12


def test_a_few_such_floats_each_keep_their_program(captures):
    converted = ds.to_static(by_digits, backend="numpy")
    for level in [0.5, 0.3, 2.25, 7.1] * 3:
        assert_same(converted(X, level), by_digits(X, level))
    assert captures == [by_digits] * 4 and converted.get_traced_count() == 4


def test_a_trace_that_raises_where_python_does_not_is_not_repeated_for_ever(captures, monkeypatch):
    def total(x):
        return np.cumsum(x)

    monkeypatch.setitem(ds.ndarray.registry.FUNCTIONS, "cumsum", lambda x: {}[0])
    converted = ds.to_static(total, backend="numpy")
    for shift in range(20):
        assert_same(converted(X + shift), total(X + shift))
    assert captures.count(total) < 6


class Vector(np.ndarray):
    def __new__(cls, x):
        return super().__new__(cls, x.shape, float, x)


def test_a_subclass_of_ndarray_is_refused_by_name():
    with pytest.raises(ds.ConversionError, match="subclass of `ndarray`"):
        ds.to_static(lambda x: float(Vector(x * 2).sum()), full_graph=True)(X)
