"""A `ContextVar` that converted code sets and resets."""

import types
from contextvars import ContextVar

import numpy as np
import pytest

import dy2static as ds
from support.eager import like_eager, strict, tensor

GAIN = ContextVar("gain", default=1.0)


def _scaled(x):
    return x * GAIN.get()


@like_eager
def test_it_is_read_on_each_call_and_set_only_inside(jit):
    @jit
    def run(x):
        before, token = _scaled(x), GAIN.set(3.0)
        try:
            inside = _scaled(x)
        finally:
            GAIN.reset(token)
        return before, inside, _scaled(x)

    yield run(tensor()), GAIN.get()
    token = GAIN.set(5.0)
    try:
        yield run(tensor()), GAIN.get()
    finally:
        GAIN.reset(token)


def test_leaving_it_set_is_refused():
    def run(x):
        GAIN.set(2.0)
        return _scaled(x)

    with pytest.raises(ds.ConversionError, match="Leaving a `ContextVar` set"):
        strict(run)(tensor())
    assert GAIN.get() == 1.0


def test_what_a_handler_reads_is_no_flag_of_the_loop_whose_condition_may_fail():
    options = types.SimpleNamespace(keeps=False)

    def run(x, i):
        while x[0] < 9:
            token = GAIN.set(2.0)
            try:
                while x[i] < 4:
                    x = _scaled(x)
            finally:
                if not options.keeps:
                    GAIN.reset(token)
            x = x + 1
        return x

    arguments = np.array([1.0, 0.5]), np.array(1)
    np.testing.assert_array_equal(strict(run)(*arguments), run(*arguments))
