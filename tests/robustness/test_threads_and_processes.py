"""Many threads on one function, and new processes after the thread pool has started."""

import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dy2static as ds
from dy2static.executor.cpu import toolchain
from support.processes import PATIENCE, Child, in_child


def on_eight_threads(function):
    start = threading.Barrier(8)

    def run(number):
        start.wait()
        return function(number)

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(run, range(8)))


class Shrinking(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = ds.nn.Linear(128, 128)

    def forward(self, x):
        while x.abs().max() > 0.5:
            x = 0.5 * x * ds.tanh(self.linear(x))
        return x.sum()


def value_and_gradient(layer, number, rows=256):
    """Large enough to use the thread pool."""
    x = ds.to_tensor(np.random.default_rng(number).normal(size=(rows, 128)).astype("float32"), stop_gradient=False)
    result = layer(x)
    return result.numpy(), ds.grad(result, x)[0].numpy()


@pytest.fixture(scope="module")
def layer():
    ds.seed(0)
    return Shrinking()


def test_eight_threads_call_and_first_compile_one_function(layer, executor):
    def race():
        converted = ds.to_static(layer.forward, full_graph=True)
        found = on_eight_threads(lambda number: [value_and_gradient(converted, number) for _ in range(3)])
        for number, results in enumerate(found):
            alone = value_and_gradient(converted, number)
            np.testing.assert_equal(results, [alone] * 3)
        return converted.get_traced_count()

    assert in_child(race) == 1


def test_a_trace_on_one_thread_does_not_disturb_calls_on_the_others():
    """Tracing puts stand-ins in the user's objects for a while: here for `scale`, once it has been seen to vary."""

    class Scaling(ds.nn.Layer):
        scale = 1.0

        def forward(self, x, label):
            return x * self.scale + len(label)

    def race():
        scaling = Scaling()
        converted = ds.to_static(scaling.forward, backend="numpy", full_graph=True)
        for scaling.scale in (2.0, 3.0, 4.0, 5.0):
            converted(ds.ones([]), "")
        return on_eight_threads(
            lambda number: [float(converted(ds.ones([]), "x" * (i // 10 + number))) for i in range(40)]
        )

    assert in_child(race) == [[5 + i // 10 + number for i in range(40)] for number in range(8)]


@ds.to_static(backend="native", full_graph=True)
def cube(x):
    return ds.max(x @ x * x)


def cube_on_the_pool(scale):
    return float(cube(ds.full([600, 600], scale, "float32"))) / 600


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_can_start_after_the_pool_has(method):
    assert cube_on_the_pool(1) == 1
    with multiprocessing.get_context(method).Pool(1) as workers:
        assert workers.map_async(cube_on_the_pool, [2, 3]).get(PATIENCE) == [8, 27]
    assert cube_on_the_pool(2) == 8


def test_forking_while_another_thread_is_in_compiled_code():
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            cube_on_the_pool(1)

    cube_on_the_pool(1)
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            assert [in_child(lambda: cube_on_the_pool(2)) for _ in range(5)] == [8] * 5
        finally:
            stop.set()
    busy.result()


@pytest.mark.parametrize(
    ("owner", "step"), [(ds.jit.program_cache, "capture"), (toolchain, "library")], ids=["tracing", "compiling"]
)
def test_forking_while_another_thread_holds_a_lock(owner, step, monkeypatch):
    converted, original = ds.to_static(cube.dygraph_function, backend="native"), getattr(owner, step)
    has_begun = threading.Event()

    def slowly(*args):
        if not has_begun.is_set():
            has_begun.set()
            time.sleep(0.2)
        return original(*args)

    def call():
        return float(converted(ds.ones([600, 600])))

    toolchain.load_runtime()
    monkeypatch.setattr(owner, step, slowly)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(call)
        assert has_begun.wait(PATIENCE)
        assert Child(call).result(patience=20) == first.result() == 600
