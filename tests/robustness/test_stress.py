"""A few rounds of benchmarks/stress.py, and signals that arrive at the worst moments."""

import functools
import random
import signal
import sys

import numpy as np
import pytest

import dy2static as ds
from support import stress
from support.processes import in_child


@pytest.mark.parametrize("stress_round", stress.ROUNDS)
def test_a_round(stress_round):
    convert = functools.cache(ds.to_static(backend="native", full_graph=True))
    in_child(lambda: stress_round(convert, random.Random(1)))


def test_an_interrupt_at_each_point_of_a_call():
    converted = ds.to_static(stress.stores, backend="native", full_graph=True)
    stress.finishes(stress.stores, converted, 3)
    with (whole := stress.Countdown(None)):
        stress.finishes(stress.stores, converted, 3)
    for point in range(whole.passed):
        stress.interrupted(stress.stores, converted, 3, stress.Countdown(point))


def test_a_signal_handler_finds_eager_mode_while_programs_are_built():
    weight, seen = ds.to_tensor([1.0, 2.0], stop_gradient=False), []

    @ds.to_static(backend="numpy", full_graph=True)
    def loss(x):
        with ds.no_grad():
            scale = x.max()
        return (weight * x * scale).sum()

    def send(frame, event, _):
        if event == "call" and frame.f_code.co_name == "append":
            signal.raise_signal(signal.SIGUSR1)

    def run():
        signal.signal(signal.SIGUSR1, lambda *_: seen.append(float((weight * 2).sum())))
        sys.setprofile(send)
        loss(ds.ones([2])).backward()
        sys.setprofile(None)
        return set(seen), weight.grad.numpy()

    found, gradient = in_child(run)
    assert found == {6}
    np.testing.assert_array_equal(gradient, [1, 1])
