"""Ctrl-C in compiled code."""

import os
import signal
import threading
import time

import numpy as np
import pytest

import dy2static as ds
from dy2static.executor.cpu import load_runtime
from dy2static.jit.concrete_program import CallTrace
from support.processes import Child, in_child, live_bytes

# Each runs for ever if `step` is 0.


def scalars(step, x):
    while x[0, 0] + step < 3:
        step = step * 2
    return step


def products(step, x):
    while step < 3:
        step, x = step * 2, ds.tanh(x @ x)
    return x


def sorting(step, x):
    """Slow steps with no kernel among them, straight after very many quick ones."""
    order, quick = x.flatten().astype("int64"), ds.zeros([])
    while quick < 1e6:
        quick = quick + 1
    while step < 3:
        step, order = step * 2, ds.argsort(order, descending=True)
    return order, quick


def saving_for_backward(step, x):
    row = x[0, :8]
    while step < 3:
        step, row = step * 2, ds.sin(row) + ds.sum(x * row[0])
    return row


def seconds_until_stopped(function):
    """In the calling thread's own processor time, which a busy machine does not stretch."""
    clock, sent = time.pthread_getcpuclockid(threading.get_ident()), []

    def press_control_c(start):
        while time.clock_gettime(clock) < start + 0.06:
            time.sleep(0.01)
        sent.append(time.clock_gettime(clock))
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_control_c, args=[time.thread_time()]).start()
    with pytest.raises(KeyboardInterrupt):
        function()
    return time.thread_time() - sent[0]


@pytest.mark.parametrize("function", [scalars, products, sorting, saving_for_backward])
def test_an_endless_loop_stops_within_a_second_and_runs_again(function):
    converted = ds.to_static(function, backend="native", full_graph=True)
    x = ds.to_tensor(np.eye(400, dtype="float32"), stop_gradient=function is not saving_for_backward)
    finite = [ds.to_tensor(1.0), x]
    expected = [part.numpy().copy() for part in ds.utils.flatten(converted(*finite))]

    def interrupted():
        before = live_bytes()
        assert seconds_until_stopped(lambda: converted(ds.to_tensor(0.0), x)) < 1
        assert live_bytes() == before
        for found, wanted in zip(ds.utils.flatten(converted(*finite)), expected, strict=True):
            np.testing.assert_array_equal(found.numpy(), wanted)

    Child(interrupted).result(patience=20)


@ds.to_static(backend="native", full_graph=True)
def one_long_op(way, x, whole):
    """Each way takes many seconds, apart from the last."""
    if way == 0:
        return (x.reshape([64, 1, 64, -1]) @ x.reshape([1, 64, -1, 64])).max()
    if way == 1:
        return ds.sin(x[: 2**16, None] * x[: 2**16]).sum()
    if way == 2:
        return ds.argsort(whole).max().astype("float32")
    if way == 3:
        return (whole.reshape([2**12, -1]) @ whole.reshape([-1, 2**12])).max().astype("float32")
    return (x[: 2**18].reshape([512, 512]) + 1).sum()


@pytest.mark.parametrize("threads", [pytest.param(1, marks=pytest.mark.heavy), 2])
def test_one_long_op_stops_within_a_second(threads):
    x, whole = (ds.from_dlpack(each) for each in (np.zeros(2**26, "float32"), np.zeros(2**25, "int32")))

    def run(way):
        return float(one_long_op(ds.to_tensor(way), x, whole))

    def interrupted():
        load_runtime().d2s_set_threads(threads)
        before = live_bytes()
        for way in range(4):
            assert seconds_until_stopped(lambda way=way: [run(way) for _ in range(100)]) < 1, way
            assert (run(4), live_bytes()) == (2**18, before)

    run(4)
    in_child(interrupted)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_signal_handler_may_call_a_program_and_fork_in_the_middle_of_an_op():
    @ds.to_static(input_spec=[ds.static.InputSpec([None, 64, 2048])], backend="native", full_graph=True)
    def products(x):
        return x.unsqueeze(1) @ x.transpose([0, 2, 1])

    def run():
        load_runtime().d2s_set_threads(2)
        small, large, children, seen = ds.ones([4, 64, 2048]), ds.full([40, 64, 2048], 2.0), [], []

        def handler(*_):
            children.append(os.fork())
            seen.append(float(products(small).min()))

        products(small)
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        is_right = bool((products(large).numpy() == 4 * 2048).all()) and seen == [2048]
        if children == [0]:
            os._exit(not is_right)
        return is_right, os.waitpid(children[0], 0)[1]

    assert in_child(run) == (True, 0)


def test_an_interrupted_call_keeps_its_work():
    total, log = ds.zeros([]), []

    @ds.to_static(backend="native", full_graph=True)
    def counting(step):
        log.append(1)
        while step < 3:
            step = step * 2
            total.add_(ds.ones([]))

    def interrupted():
        counting(ds.to_tensor(1.0))
        seconds_until_stopped(lambda: counting(ds.to_tensor(0.0)))
        return float(total) > 100, log

    assert in_child(interrupted) == (True, [1, 1])


def test_an_interrupted_trace_is_undone_and_the_function_still_converts():
    state = {"calls": 0}

    @ds.to_static(backend="numpy", full_graph=True)
    def slow_to_trace(x, rounds):
        state["calls"] += 1
        if x > 0:
            while rounds:
                pass
        return x + 1

    def interrupted():
        seconds_until_stopped(lambda: slow_to_trace(ds.to_tensor(1.0), True))
        assert state == {"calls": 0}
        return float(slow_to_trace(ds.to_tensor(1.0), False)), float(ds.to_tensor(2.0) * 2), state

    assert in_child(interrupted) == (2, 4, {"calls": 1})


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_that_comes_in_a_finalizer_while_tracing_is_not_lost(monkeypatch):
    class Finalized:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def conclude(*args):
        Finalized()
        return original(*args)

    original, x = CallTrace.conclude, np.zeros(2)
    monkeypatch.setattr(CallTrace, "conclude", conclude)
    with pytest.raises(KeyboardInterrupt):
        ds.to_static(lambda x: x.fill(1), backend="numpy")(x)
    assert x.tolist() == [0, 0]
