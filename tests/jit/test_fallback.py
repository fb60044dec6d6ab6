"""Without `full_graph`, what cannot be converted costs only its own function its speed."""

import random
import warnings

import numpy as np
import pytest

import dy2static as ds
from dy2static.jit.concrete_program import ConcreteProgram
from support.eager import compare, inputs, like_eager_or_refused, outcome, tensor


def lenient(function):
    return ds.to_static(function, backend="numpy")


class Model(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.seen = ds.nn.Linear(3, 3), ds.nn.Linear(3, 3), []

    def forward(self, x):
        print("forward")
        self.seen.append(len(self.seen))
        hidden = self.first(x) + ds.rand([3])
        return squash(self.second(hidden * float(np.asarray(hidden)[0])))


def squash(x):
    return x / x.sum() if x.sum() > 1 else x


def test_one_warning_compiled_callees_and_no_repeated_effect(monkeypatch):
    def scenario(jit):
        model = jit(Model())
        for x in inputs():
            model(x).sum().backward()
            yield model, x

    runs, run = [], ConcreteProgram.__call__
    monkeypatch.setattr(ConcreteProgram, "__call__", lambda self, *args: runs.append(self) or run(self, *args))
    with warnings.catch_warnings(record=True, action="always") as caught:
        compare(scenario, lenient)
    (warning,) = caught
    assert warning.filename == __file__ and "np.asarray(hidden)" in str(warning.message)
    assert len(runs) == 3 * len(inputs())


@like_eager_or_refused
def test_random_numbers_are_drawn_once(jit):
    draw = ds.jit.not_to_static(lambda: random.random())
    random.seed(0)
    run = jit(lambda x: x * draw())
    for x in inputs():
        yield run(x)


@like_eager_or_refused
def test_functions_that_look_at_their_frame(jit):
    @jit
    def run(x, k=2):
        y = x * k
        return sorted(locals()), eval("y + k"), "tensor" in globals(), dir()

    yield run(tensor())


@like_eager_or_refused
def test_generators_and_closures_that_outlive_the_call(jit):
    @jit
    def rows(x):
        yield from x * 2

    scaler = jit(lambda x: lambda k: x * k)
    for x in inputs():
        yield list(rows(x)), scaler(x)(3)


@like_eager_or_refused
def test_an_error_of_the_users_own(jit):
    log = []

    @jit
    def run(x):
        log.append("before")
        return x * {}["absent"]

    yield outcome(run, tensor()), outcome(run, tensor()), log


@like_eager_or_refused
def test_a_hook_on_an_intermediate(jit):
    @jit
    def run(x):
        hidden = squash(x)
        hidden.register_hook(lambda grad: -grad)
        return squash(hidden * hidden)

    for x in inputs():
        run(x)[0].backward()
        yield x


@like_eager_or_refused
def test_a_hook_on_a_parameter_that_is_trained_inside(jit):
    weight = tensor()
    step = jit(lambda: (weight * weight).sum().backward())
    yield step(), weight
    handle = weight.register_hook(lambda grad: grad * 0)
    yield step(), weight
    handle.remove()
    yield step(), weight


def test_a_gradient_between_two_results_is_refused():
    def both(x):
        hidden = x * 2
        return hidden, hidden.sum()

    hidden, total = lenient(both)(tensor())
    with pytest.raises(ds.ConversionError, match="another result"):
        ds.grad(total + hidden.sum(), hidden, retain_graph=True)
    hidden.register_hook(print)
    with pytest.raises(ds.ConversionError, match="another result"):
        total.backward()
