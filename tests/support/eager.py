"""Running the same code eagerly and converted, and comparing all that can be seen of the two."""

import contextlib
import enum
import functools
import io
import warnings
from collections import deque

import numpy as np
import pytest

import dy2static as ds

ROWS = ([1.0, 2.0, 3.0], [-4.0, 0.5, -1.0], [0.25, 0.125, 0.5], [9.0, -2.0, 5.0])

strict = functools.partial(ds.jit.to_static, full_graph=True, backend="numpy")


def tensor(values=ROWS[0]):
    return ds.to_tensor(values, stop_gradient=False)


def inputs():
    """Tensors with small and large sums of either sign."""
    return [tensor(row) for row in ROWS]


def snapshot(value):
    """The types, structure and numbers in `value`, as they are now."""
    if isinstance(value, ds.Tensor):
        return ["Tensor", str(value.dtype), value.shape, value.stop_gradient, value.numpy(), snapshot(value.grad)]
    if isinstance(value, dict):
        parts = [snapshot(pair) for pair in value.items()]
    elif isinstance(value, (list, tuple, deque)):
        parts = [snapshot(item) for item in value]
    elif isinstance(value, BaseException):
        parts = [snapshot(value.args), snapshot(value.__cause__)]
    elif isinstance(value, (type, enum.Enum)):
        parts = [value.__name__ if isinstance(value, type) else value.name]
    elif hasattr(value, "__dict__") or hasattr(value, "__slots__"):
        names = vars(value) if hasattr(value, "__dict__") else value.__slots__
        own = ("forward", "_full_name")  # These differ between any two layers.
        parts = [[name, snapshot(getattr(value, name))] for name in sorted(names) if name not in own]
    else:
        parts = [value.copy() if isinstance(value, (set, np.ndarray)) else value]
    return [type(value).__name__, *parts]


def assert_same(found, expected):
    if isinstance(expected, list):
        assert isinstance(found, list) and len(found) == len(expected), f"{found} != {expected}"
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, (float, np.ndarray)):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    else:
        assert found == expected, f"{found!r} != {expected!r}"


def _observe(scenario, jit):
    ds.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return [[snapshot(seen), output.getvalue()] for seen in scenario(jit)]


def compare(scenario, jit=strict):
    """`scenario(jit)` yields what it sees. That, and what it prints, must not depend on whether `jit` converts."""
    expected = _observe(scenario, lambda function, **options: function)
    assert expected
    assert_same(_observe(scenario, jit), expected)


def like_eager(scenario):
    """Make a test of a scenario."""

    def test():  # A mark cannot be put on a lambda.
        compare(scenario)

    return test


def like_eager_or_refused(scenario):
    """Make a test of a scenario whose functions may fall back to eager mode, but not by surprise."""

    def test():
        with warnings.catch_warnings(record=True, action="always") as caught:
            compare(scenario, functools.partial(strict, full_graph=False))
        assert not [str(each.message) for each in caught if "Tracing raised" in str(each.message)]

    return test


def _tensors_in(value):
    if isinstance(value, (list, tuple, dict)):
        return [each for item in (value.values() if isinstance(value, dict) else value) for each in _tensors_in(item)]
    return [value] if isinstance(value, ds.Tensor) and not value.stop_gradient else []


def on_every_input(function):
    """The scenario that calls a function of one tensor, and takes its gradient."""

    def scenario(jit):
        converted = jit(function)
        for x in inputs():
            result = converted(x)
            yield result
            if tracked := _tensors_in(result):
                sum((each * each).sum() for each in tracked).backward()
            yield x

    return scenario


def converts(function):
    """Make a test of a function of one tensor."""
    return like_eager(on_every_input(function))


def converts_or_is_refused(function):
    return like_eager_or_refused(on_every_input(function))


def refused(words):
    """Make a test that a function of one tensor is refused, at a line of its own file and with a fix."""

    def decorate(function):
        def test():
            with pytest.raises(ds.ConversionError, match=words) as caught:
                strict(function)(tensor())
            assert caught.value.at.file == function.__code__.co_filename
            assert caught.value.fix

        return test

    return decorate


def outcome(function, *args):
    """What a call returns or raises."""
    try:
        return function(*args)
    except ds.ConversionError:
        raise
    except Exception as error:
        return error
