"""Checkpoints change no gradient and repeat no effect, and they bound the memory."""

import tracemalloc

import numpy as np
import pytest

import dy2static as ds
from dy2static.backward.checkpoints import NAME
from support import numpy_programs
from support.plain import assert_same, function_from
from support.transformed import scalar

pytestmark = pytest.mark.cpu_only

X = np.linspace(0.1, 1, 50)


def count_of(differentiated):
    return sum(var.name == NAME for each in differentiated.main_program.body.walk() for var in each.results)


def with_budget(megabytes, function, monkeypatch, *arguments):
    monkeypatch.setenv("DY2STATIC_CHECKPOINT_MB", str(megabytes))
    differentiated = ds.value_and_grad(function)
    return differentiated(*arguments), count_of(differentiated)


def counted(x, steps):
    u, history = x.copy(), []
    for i in range(steps):
        u[1:] += 0.1 * np.sin(u[:-1] * x[1:] + i)
        history.append(u[-1] ** 2)
    return u.sum() + sum(history)


def until_settled(x, steps):
    u, grown = x * 1, x[:1]
    while len(grown) <= steps:
        u = np.tanh(u * x) + 0.3 if u[0] > 0.33 else np.cos(u) * x + 0.4
        grown = np.append(np.sin(grown), u[3])
    return (u * u).sum() + grown.sum()


def nested(x, steps):
    total, steps = 0.0, int(steps)
    for _ in range(steps // 8):
        total += until_settled(x + np.sin(total), steps)
    return total


@pytest.mark.parametrize("function", [counted, until_settled, nested])
@pytest.mark.parametrize("megabytes", [0, 0.005])
def test_the_gradient_is_the_same(function, megabytes, monkeypatch, executor):
    expected, _ = with_budget(1e9, function, monkeypatch, X, np.array(30))
    found, count = with_budget(megabytes, function, monkeypatch, X, np.array(30))
    assert count >= 1 + (function is nested)
    assert_same(found, expected)


def test_a_loop_that_does_not_run(monkeypatch):
    assert_same(with_budget(0, until_settled, monkeypatch, X, np.array(0))[0][1], 2 * X + np.eye(50)[0])


@pytest.mark.parametrize("seed", [pytest.param(i, marks=[pytest.mark.heavy] * (i > 5)) for i in range(60)])
def test_generated_programs(seed, monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    main, random = function_from(numpy_programs.program_from(seed), "main"), np.random.default_rng(seed)
    point, count = [random.uniform(-1, 1, (4, 4)), random.uniform(-1, 1, 4)], np.array([3])
    total = scalar(lambda a, v: main(a, v, count), np)
    try:
        expected = ds.to_static(lambda at: ds.value_and_grad(total)(at), full_graph=True)(point)
    except ds.ConversionError as error:
        assert any(text in error.problem for text in numpy_programs.REFUSALS)
    else:
        assert_same(with_budget(0, total, monkeypatch, point)[0], expected)


def test_effects_and_draws_are_not_repeated(monkeypatch, capsys, executor):
    def noisy(x, generator, record):
        for i in range(len(record)):
            x = np.sin(x * generator.random()) + x
            record[i] += i
            print(i)
        return x.sum()

    outcomes = []
    for megabytes in (1e9, 0.002):
        generator, record = np.random.default_rng(0), np.zeros(40)
        found, count = with_budget(megabytes, noisy, monkeypatch, X, generator, record)
        outcomes.append([found, record, generator.random(), capsys.readouterr().out])
    assert count == 1
    assert_same(outcomes[1], outcomes[0])


def test_backward_on_tensors(monkeypatch, executor):
    def function(x, steps):
        for _ in range(steps):
            x = ds.sin(x) * 1.1
        return x

    monkeypatch.setenv("DY2STATIC_CHECKPOINT_MB", "0.002")
    x, steps = ds.to_tensor(X, stop_gradient=False), ds.to_tensor(30)
    found, expected = (ds.grad(each(x, steps).sum(), x)[0].numpy() for each in (ds.to_static(function), function))
    np.testing.assert_allclose(found, expected)


def test_memory_grows_as_the_root_of_the_steps(monkeypatch):
    def function(x, steps):
        for _ in range(steps):
            x = np.sin(x)
        return x.sum()

    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")  # Whose memory is NumPy's, and so is traced.
    monkeypatch.setenv("DY2STATIC_CHECKPOINT_MB", "1")
    differentiated, x, peaks = ds.value_and_grad(function), np.ones(10_000), []
    for steps in (1, 100, 1600):
        tracemalloc.start()
        differentiated(x, np.array(steps))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 5 * peaks[1] < 5 * 40 * x.nbytes


def test_a_short_loop_of_known_length_is_left_alone(monkeypatch):
    assert with_budget(256, lambda x: counted(x, 1000), monkeypatch, X)[1] == 0


def test_recompute_on_arrays():
    def function(x):
        return np.sin(ds.autograd.recompute(lambda y: np.exp(np.sin(y)), x)).sum()

    differentiated = ds.value_and_grad(function)
    np.testing.assert_allclose(differentiated(X)[1], np.cos(np.exp(np.sin(X))) * np.exp(np.sin(X)) * np.cos(X))
    assert "recomputed" in str(differentiated.main_program)


def test_explain_names_the_loop(monkeypatch):
    monkeypatch.setenv("DY2STATIC_CHECKPOINT_MB", "0.005")
    explanation = ds.jit.explain(ds.value_and_grad(counted), X, 100)
    assert explanation.checkpointed[0].line == counted.__code__.co_firstlineno + 2
    assert "Loops with checkpoints" in repr(explanation)
