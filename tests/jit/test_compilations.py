"""How often a function is compiled."""

import types

import pytest

import dy2static as ds
from dy2static.jit.program_cache import MOST_PROGRAMS
from dy2static.static import InputSpec
from support.eager import assert_same, snapshot, strict, tensor


class Encoder(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell = ds.nn.Linear(2, 2)

    def forward(self, steps, weights):
        state = ds.zeros([2])
        for t in range(steps.shape[0]):
            state = ds.tanh(self.cell(state) + steps[t] * weights[t])
        return state / len(steps)


def count_programs(function, calls, **options):
    converted = strict(function, **options)
    for args in calls:
        assert_same(snapshot(converted(*args)), snapshot(function(*args)))
    return converted.get_traced_count()


def test_declared_dimensions_compile_once(executor):
    calls = [(ds.randn([n, 2]), ds.rand([n])) for n in (3, 1, 7, 2)]
    spec = [InputSpec([None, 2]), InputSpec([None])]
    assert count_programs(Encoder().forward, calls, input_spec=spec, backend=executor) == 1


def test_two_hundred_lengths():
    def attend(q, k):
        n = q.shape[0]
        mask = ds.arange(n).unsqueeze(0) <= ds.arange(n).unsqueeze(1)
        return ds.nn.functional.softmax(ds.where(mask, q @ k.T, -1e9)).sum(0)[n // 2] / n**0.5

    assert count_programs(attend, [(ds.randn([n, 2]), ds.randn([n, 2])) for n in range(1, 201)]) <= 3


def test_lengths_that_a_loop_runs_over():
    assert count_programs(Encoder().forward, [(ds.randn([n, 2]), ds.rand([n])) for n in range(1, 20)]) <= 3


def test_numbers_that_keep_changing():
    def decayed(x, step, rate):
        return x * rate * min(1.0, step / 10) * 0.5 ** (step // 7), step + 1, f"step {step}", type(rate)

    assert count_programs(decayed, [(tensor(), step, 1 / (step + 1)) for step in range(30)]) <= 3


def test_a_number_that_python_needs_stays_a_constant():
    assert count_programs(lambda x, axis: x.sum(axis), [(ds.ones([1, 2, 3, 4]), i % 4) for i in range(12)]) == 4


@pytest.mark.parametrize("route", ["attribute", "argument", "item", "alias"])
def test_a_log_that_grows(route):
    state = types.SimpleNamespace(steps=0, losses=[])
    history = {"loss": state.losses}

    @strict
    def step(x, log):
        state.steps += 1
        if route == "attribute":
            state.losses.append(x.sum().item())
        elif route == "item":
            history["loss"].append(x.sum().item())
        elif route == "alias":
            losses = state.losses
            losses.append(x.sum().item())
        else:
            log.append(x.sum().item())

    for i in range(12):
        step(ds.full([1], float(i)), state.losses if route == "argument" else None)
    assert (state.steps, state.losses) == (12, list(range(12)))
    assert route != "attribute" or step.get_traced_count() <= 3


def test_the_cache_is_bounded():
    length = strict(lambda x, name: x * len(name))
    with pytest.warns(UserWarning, match="compiled more than"):
        assert [length(ds.ones([]), "a" * n).item() for n in range(MOST_PROGRAMS + 1)] == list(range(MOST_PROGRAMS + 1))
    length(ds.ones([]), "a")
    assert length.get_traced_count() == MOST_PROGRAMS + 1
    length(ds.ones([]), "")
    assert length.get_traced_count() == MOST_PROGRAMS + 2


def test_an_argument_that_does_not_fit_its_spec():
    double = strict(lambda x: x * 2, input_spec=[InputSpec([None, 2])])
    double(ds.ones([3, 2]))
    with pytest.warns(UserWarning, match=r"`x` is float32\[3, 4\]"):
        assert double(ds.ones([3, 4])).tolist() == [[2] * 4] * 3
    with pytest.warns(UserWarning, match=r"`x` is int64\[1\]"):
        assert double(ds.ones([1], "int64")).dtype == "int64"
    assert double(ds.ones([5, 2])).shape == [5, 2] and double.get_traced_count() == 3
