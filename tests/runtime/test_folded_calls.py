"""A library call is made while tracing only if it is pure, and all that its callbacks and built-ins read is guarded."""

import builtins
import collections
import cProfile
import ctypes
import random
import time
import types

import numpy as np
import pytest

import dy2static as ds
from support.eager import like_eager, like_eager_or_refused, strict

scipy = pytest.importorskip("scipy")

X = np.array([1.0, -2.0, 3.0])
T = ds.to_tensor([1.0, -2.0, 3.0])
POINTS = tuple(float(k * k) for k in range(20))


@like_eager
def test_callbacks_in_containers_and_keywords(jit):
    settings = types.SimpleNamespace(bound=1.0)

    class Shifted:
        def __call__(self, t):
            return t - settings.bound

    def above(t):
        return t - settings.bound

    shifted = Shifted()
    functions = [
        lambda x: x * np.piecewise(np.arange(3.0), [np.arange(3) > 0], (above, 0)),
        lambda x: x * np.piecewise(np.arange(3.0), [np.arange(3) > 0], funclist=[shifted, 0]),
        lambda x: x * np.fromfunction(function=above, shape=(3,)),
        lambda x: x * scipy.optimize.brentq(shifted, -9, 9),
        lambda x: x * scipy.optimize.minimize(np.sum, [5.0], constraints=[{"type": "ineq", "fun": above}]).fun,
    ]
    functions = list(map(jit, functions))
    for settings.bound in (1.0, 2.0, 3.0, 4.0):
        yield [function(X) for function in functions]


@like_eager
def test_a_callback_keeps_its_attributes_and_its_identity(jit):
    class Level:
        terminal, height = True, 0.5

        def __call__(self, t, y):
            return y[0] - self.height

    def halved(t, y):
        return y[0] - 0.5

    level, integrate = Level(), scipy.integrate
    end = jit(lambda x, event: x * integrate.solve_ivp(lambda t, y: -y, (0, 2), [1.0], events=[event]).t[-1])
    area = jit(lambda x: x * integrate.quad(lambda t, given: t * given.height, 0, 1, args=(level,))[0])
    yield end(X, halved), end(X, level), area(X)
    halved.terminal, level.height = True, 0.25
    yield end(X, halved), end(X, level), area(X)


@like_eager_or_refused
def test_callbacks_by_other_routes(jit):
    settings = types.SimpleNamespace(gain=1.0)

    class Scaling(scipy.sparse.linalg.LinearOperator):
        def _matvec(self, v):
            return v * settings.gain

    operator, ufunc = Scaling(float, (3, 3)), np.frompyfunc(lambda t: t * settings.gain, 1, 1)
    functions = [
        jit(lambda x: x * scipy.sparse.linalg.cg(operator, np.ones(3))[0]),
        jit(lambda x: x * ufunc(2.0)),
        jit(lambda x: x * ufunc.__call__(2.0)),
    ]
    for settings.gain in (1.0, 2.0):
        yield [function(X) for function in functions]


DRAWS = {
    "kmeans2": lambda: scipy.cluster.vq.kmeans2(POINTS, 3, iter=1, minit="points")[0],
    "rotation": lambda: scipy.spatial.transform.Rotation.random().as_rotvec(),
    "sparse": lambda: scipy.sparse.random(1, 3, 1.0).toarray()[0],
    "evolution": lambda: scipy.optimize.differential_evolution(np.sum, [(0, 1)] * 3, maxiter=1, polish=False).x,
    "stats": lambda: scipy.stats.norm.rvs(size=3),
}


@pytest.mark.parametrize("kind", DRAWS)
def test_a_function_that_draws_is_stopped_before_it_does(kind):
    @like_eager_or_refused
    def check(jit):
        np.random.seed(0)
        run = jit(lambda x: x + DRAWS[kind]())
        yield run(X), run(X)

    check()


@like_eager
def test_pure_functions_are_still_folded(jit):
    @jit
    def run(x):
        centres = scipy.cluster.vq.kmeans2(POINTS, 3, iter=1, minit="points", seed=1)[0]
        window = scipy.signal.get_window("hann", 3) + np.hanning(3) + np.fft.fftfreq(3) + np.finfo(float).eps
        return x * centres + window + scipy.linalg.expm(np.eye(3))[0] + np.polynomial.legendre.leggauss(3)[0]

    yield run(X)


@pytest.mark.parametrize("call", [np.getbufsize, np.get_printoptions, np.show_runtime, np.info])
def test_other_functions_are_refused(call):
    with pytest.raises(ds.ConversionError, match="cannot be traced"):
        strict(lambda x: (x, call()))(X)


@like_eager
def test_a_sequence_reaches_numpy_as_one(jit):
    rows = collections.UserList([1.0, 0.0])
    run = jit(lambda: (np.size(rows), np.count_nonzero(rows), np.mean(rows)))
    yield run()
    rows.append(5.0)
    yield run()


def test_a_profiler_outlasts_a_folded_call():
    with cProfile.Profile() as profile:
        strict(lambda x: x * np.hanning(3))(X)
        time.process_time()
    assert any("process_time" in str(entry.code) for entry in profile.getstats())


@pytest.mark.parametrize("is_converted", [True, False])
def test_a_patched_builtin(monkeypatch, is_converted):
    def run(x):
        return x * pow(2, 3)

    run = strict(run if is_converted else ds.jit.not_to_static(run))
    assert run(X)[0] == 8
    with monkeypatch.context() as patch:
        patch.setattr(builtins, "pow", lambda a, b: a * b)
        assert run(X)[0] == 6
    assert run(X)[0] == 8


def test_a_patched_print(monkeypatch, capsys):
    run, lines = strict(lambda x: print("sum", x.sum())), []
    run(X)
    with monkeypatch.context() as patch:
        patch.setattr(builtins, "print", lambda *parts: lines.append(parts))
        run(X)
    assert (capsys.readouterr().out, lines) == ("sum 2.0\n", [("sum", 2.0)])


RATE = ctypes.c_double(2)
UNGUARDABLE = {
    "c_double": lambda x: x * RATE.value,
    "numpy.random": lambda x: x * np.random.rand(),
    "random": lambda x: x * random.random(),
    "time": lambda x: x * time.time(),
}


@pytest.mark.parametrize("name", UNGUARDABLE)
def test_a_custom_op_that_reads_hidden_state_reads_it_on_each_call(name):
    op = ds.autograd.custom_op(UNGUARDABLE[name])

    def results(function):
        random.seed(0), np.random.seed(0)
        return [function(T.astype("float64")).tolist() for RATE.value in (2, 3)]

    first, second = results(strict(lambda t: op(t)))
    assert first != second
    assert name == "time" or [first, second] == results(UNGUARDABLE[name])


@like_eager
def test_what_a_py_layer_reads(jit):
    rate = ctypes.c_double(2)

    class Scaled(ds.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * rate.value

        @staticmethod
        def backward(ctx, grad):
            return grad * rate.value

    run = jit(lambda t: Scaled.apply(t).sum())
    for rate.value in (2, 3):
        total = run(t := ds.to_tensor([1.0], stop_gradient=False))
        rate.value += 10
        total.backward()
        yield total, t
