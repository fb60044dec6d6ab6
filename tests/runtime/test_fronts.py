"""A third front, for a small library of signals, needs no change in the tracer and mixes with tensors."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.core.box import Box
from dy2static.core.eager.values import EagerValue
from dy2static.core.front import FRONTS, Front
from dy2static.core.number import as_number, number_value
from dy2static.ir import ops
from dy2static.ir.types import FLOAT64, TensorType
from dy2static.runtime.trace import current
from support.eager import strict


class Signal:
    """The library."""

    def __init__(self, *samples):
        self.samples = np.array(samples, FLOAT64)

    def __mul__(self, gain):
        return Signal(*self.samples * gain)

    def amplify(self, gain):
        self.samples *= gain


def energy(signal):
    return float(np.sum(signal.samples**2))


class TracedSignal(Box):
    """1: its box."""

    __slots__ = ()
    _front, _stands_for = "signals", Signal

    def __mul__(self, gain):
        return self._of(self._read() * number_value(gain, FLOAT64))

    def amplify(self, gain):
        self._write((self * gain)._read())


def traced_energy(box):
    """2: its functions."""
    return as_number(ops.reduce_sum.over(box._read() * box._read()))


class SignalFront(Front[TracedSignal], name="signals"):
    """3: the front."""

    types = (TracedSignal,)

    def watch(self, value, expression, path, is_replaceable):
        if type(value) is not Signal:
            return NotImplemented
        guards, shape = current().guards, value.samples.shape
        name = (slot := guards.slot_for(value, expression, path)).name
        if id(value) not in guards.stand_ins:
            guards.require(f"type({name}) is {guards.constant(Signal)} and {name}.samples.shape == {shape}")
            param = guards.add_input(
                f"{guards.constant(EagerValue)}({name}.samples.copy())", TensorType(shape, FLOAT64)
            )
            box = guards.replace(slot, TracedSignal._of(param))
            box._born, guards.box_values[id(box)] = -1, param
        return guards.stand_ins[id(value)]

    def overload(self, callee):
        is_method = isinstance(getattr(callee, "__self__", None), TracedSignal)
        return traced_energy if callee is energy else callee if is_method else None

    def get_attribute(self, owner, name):
        return getattr(owner, name)

    def recipe(self, box, outputs):
        position = outputs.output(box._read())
        return lambda found, objects, memo: Signal(*found[position].array.tolist())

    def write_back(self, box, outputs):
        return self.recipe(box, outputs), lambda real, new: np.copyto(real.samples, new.samples)


del FRONTS["signals"]  # It is for these tests only.
pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(FRONTS, "signals", SignalFront)


def fade(signal, x):
    quiet = signal * 1.0
    while energy(quiet) > x.sum().item():
        quiet, x = quiet * 0.5, x * 1.25
    if x.sum() > 2:
        signal.amplify(x.max().item())
    return quiet, x * energy(signal), isinstance(quiet, Signal)


def test_its_values_and_tensors_are_inputs_of_one_program():
    converted = strict(fade)
    for samples in ([3.0, -4.0], [0.25, 0.5], [30.0, 1.0]):
        seen = []
        for function in (converted, fade):
            signal, x = Signal(*samples), ds.to_tensor([0.5, 1.0], "float64", stop_gradient=False)
            quiet, y, is_signal = function(signal, x)
            assert type(quiet) is Signal and is_signal
            seen.append([*quiet.samples, *signal.samples, *y.tolist(), *ds.grad(y, x)[0].tolist()])
        np.testing.assert_allclose(*seen, rtol=1e-12)
    assert converted.get_traced_count() == 1
    assert len(converted.main_program.body.params) == 2


def test_a_write_that_cannot_be_followed_is_refused_for_it_too():
    def louder(a, b):
        chosen = a if energy(a) > energy(b) else b
        chosen.amplify(2.0)
        return energy(a)

    with pytest.raises(ds.ConversionError, match="may be the same object as one written in place"):
        strict(louder)(Signal(1.0), Signal(2.0))
