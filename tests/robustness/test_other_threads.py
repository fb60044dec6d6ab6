"""A converted function beside threads and signal handlers that use the same objects."""

import contextlib
import signal
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dy2static as ds

FOREVER = np.array([10**12])
native = ds.to_static(backend="native", full_graph=True)


@contextlib.contextmanager
def alarm(handler):
    """After a little processor time, which a busy machine does not use up early."""
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        assert signal.signal(signal.SIGVTALRM, before) is handler


@contextlib.contextmanager
def beside(work):
    (thread := threading.Thread(target=work, daemon=True)).start()
    yield
    thread.join()


class Timeout(Exception):
    pass


def time_out(*_):
    raise Timeout


@pytest.mark.parametrize("handler", [signal.default_int_handler, time_out, lambda *_: sys.exit(3)])
def test_a_signal_reaches_the_handlers_and_loses_no_work(handler, executor):
    state, seen = types.SimpleNamespace(steps=0, log=[]), []

    @ds.to_static(full_graph=True)
    def run(u, n):
        try:
            for _ in range(n[0]):
                u += 1
                state.steps += 1
        except (KeyboardInterrupt, Timeout) as error:
            state.log.append(type(error).__name__)
        finally:
            state.log.append("closed")

    def look(*given):
        seen.append(state.steps)
        handler(*given)

    for _ in range(4):
        run(u := np.zeros(50), np.array([1]))
    state.steps, u[:], state.log[:] = 0, 0, []
    with contextlib.suppress(SystemExit), alarm(look):
        run(u, FOREVER)
    named = {signal.default_int_handler: ["KeyboardInterrupt"], time_out: ["Timeout"]}.get(handler, [])
    assert state.log == [*named, "closed"] and seen == [state.steps] == [u[0]] and u[0] > 0


def test_a_signal_during_a_trace_is_no_part_of_the_program():
    @ds.to_static(backend="numpy", full_graph=True)
    def run(x, is_endless):
        try:
            while is_endless:
                pass
        except Timeout:
            return -x
        return x

    with pytest.raises(Timeout), alarm(time_out):
        run(np.ones(1), True)
    assert run.get_traced_count() == 0


@pytest.mark.parametrize("kind", ["attribute", "variable", "item", "array"])
def test_a_loop_sees_its_flag(kind, executor):
    state, running, table, array = types.SimpleNamespace(stop=False), True, {"stop": False}, np.zeros(1, bool)

    def stop(*_):
        nonlocal running
        state.stop, running, table["stop"], array[0] = True, False, True, True

    ask = {
        "attribute": lambda: state.stop,
        "variable": lambda: not running,
        "item": lambda: table["stop"],
        "array": lambda: array[0],
    }[kind]

    @ds.to_static(full_graph=True)
    def run(x, n):
        for _ in range(n[0]):
            if ask():
                return True
            x = np.cos(x)
        return x[0] > 5

    assert not run(np.ones(9), np.array([1]))
    with alarm(stop):
        assert run(np.ones(9), FOREVER)


def test_another_thread_sees_progress_and_ends_the_loop():
    state, done = types.SimpleNamespace(steps=0, stop=False), threading.Event()

    @native
    def run(x):
        while not state.stop:
            x, state.steps = np.cos(x), state.steps + 1
        return x

    def watch():
        while not state.steps:
            done.wait(0.001)
        state.stop = True

    with beside(watch):
        run(np.ones(9))
    assert state.steps > 0


def test_waiting_for_a_value_is_left_to_python():
    state, ready = types.SimpleNamespace(value=None), threading.Event()

    def wait():
        while not ready.is_set():
            pass
        return state.value

    with pytest.raises(ds.ConversionError, match="only waits"):
        native(wait)()


def test_threads_fill_one_list_and_one_dict():
    results, table = [None] * 40, {}

    @native
    def work(x, i):
        results[i] = x * i
        table[i] = float(x.sum())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: work(np.ones(50_000), i), range(40)))
    assert [each[0] for each in results] == list(range(40)) and table == dict.fromkeys(range(40), 50_000)
    with pytest.raises(IndexError):
        work(np.ones(50_000), 40)


def test_only_what_a_call_changes_is_stored(executor):
    state = types.SimpleNamespace(best=0.0, table={"mine": 0, "theirs": 0}, items=[0, 0], members={1})

    class Meddler:
        def write(self, text):
            state.best, state.table["theirs"], state.table["new"], state.items[1] = 5.0, 1, 1, 1
            state.members.add(2)

    meddler = Meddler()

    @ds.to_static(full_graph=True)
    def run(x):
        if x[0] > state.best:
            state.best = float(x[0])
        state.table["mine"] += 1
        state.items[0] += 1
        state.members.add(3)
        print(file=meddler)  # As another thread might, while the program runs.

    run(np.array([-1.0]))
    expected = {"best": 5.0, "table": {"mine": 1, "theirs": 1, "new": 1}, "items": [1, 1], "members": {1, 2, 3}}
    assert vars(state) == expected


SCALE = np.ones(2)


def test_no_other_thread_sees_a_trace():
    class Model:
        calls = 0

    model, held, is_done, seen = Model(), np.ones(2), threading.Event(), set()
    model.weights, model.table = np.ones(2), {"w": np.ones(2), "rows": [np.ones(2)]}

    def function(x):
        for _ in "abcdefghij" * 10:
            x = x + model.weights * model.table["w"] * model.table["rows"][0] * held * SCALE
            model.last, model.table["last"], Model.calls = x, x, Model.calls + 1
        raise Timeout

    def watch():
        while not is_done.is_set():
            found = model.weights, *model.table.values(), model.table["rows"][0], held, SCALE, Model.calls
            seen.add((*map(type, found), *vars(model)))

    converted = ds.to_static(function, backend="numpy")
    with beside(watch):
        try:
            converted._compile((np.ones(2),), {})
        finally:
            is_done.set()
    assert len(seen) == 1 and Model.calls == 0


def test_generators_are_shared_without_repeats_or_deadlock():
    first, second = np.random.default_rng(0), np.random.default_rng(1)

    @native
    def draw(a, b, out):
        for i in range(len(out)):
            out[i] = a.random()
            b.random()
            b.normal()
        return out

    def work(pair):
        return [draw(*pair, np.empty(100)) for _ in range(100)]

    with ThreadPoolExecutor(4) as pool:
        drawn = np.ravel(list(pool.map(work, [(first, second), (second, first)] * 2)))
    assert len(set(drawn)) == len(drawn)
