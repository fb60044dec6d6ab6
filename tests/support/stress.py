"""Rounds of threads and interrupts. Each asserts only what also holds for the undecorated function.

A round is given `convert`, which makes the function to call of an undecorated one, and a `random.Random`.
"""

import contextlib
import io
import random
import signal
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import dy2static as ds

THREADS = 4
PATIENCE = 60  # Seconds, after which a thread is taken to wait for a lock that was left held.


def converter(backend, rng):
    """It often starts afresh, so that tracing and compiling are stressed too."""
    kept = {}

    def convert(function):
        if function not in kept or rng.random() < 0.15:
            kept[function] = ds.to_static(function, backend=backend, full_graph=True)
        return kept[function]

    return convert


def _on_threads(work, count=THREADS):
    interval, pool = sys.getswitchinterval(), ThreadPoolExecutor(count)
    sys.setswitchinterval(1e-5)
    try:
        return list(pool.map(work, range(count), timeout=PATIENCE))
    finally:
        sys.setswitchinterval(interval)
        pool.shutdown(wait=False)


def _mixed(convert, function):
    """One for each thread. The first runs in Python."""
    return [function, *[convert(function)] * (THREADS - 1)]


def _fill(grid, own, n):
    column = grid[:, own[0]]
    for i in range(n[0]):
        column[i % len(column)] += 1
        try:
            grid[i, own[0]] += 1
        except IndexError:
            column[column < 0] = 7
            np.add.at(column, [0, 0], 1)


def threads_share_an_array(convert, rng):
    functions, n = _mixed(convert, _fill), np.array([rng.randrange(60)])
    order, step = rng.choice("CF"), rng.choice([1, -2])
    found, expected = (np.zeros((16, THREADS), order=order)[::step] for _ in range(2))

    def work(own):
        for _ in range(5):
            functions[own](found, np.array([own]), n)

    _on_threads(work)
    for own in [*range(THREADS)] * 5:
        _fill(expected, [own], n)
    np.testing.assert_array_equal(found, expected)


def _record(state, own, start, n):
    for i in range(n[0]):
        state.log.append(int(start[0]) + i)
    if start[0] < 1000:
        state.first = int(start[0])
    elif start[0] < 2000:
        state.second = int(start[0])
    state.table[own] = state.slots[own] = int(start[0])


def threads_share_containers(convert, rng):
    functions, n = _mixed(convert, _record), rng.randrange(1, 20)
    state = types.SimpleNamespace(log=[], table={}, slots=[0] * THREADS, first=-1, second=-1)

    def work(own):
        for start in range(1000 * own, 1000 * own + 5 * n, n):
            functions[own](state, own, np.array([start]), np.array([n]))

    _on_threads(work)
    for own in range(THREADS):
        assert [each % 1000 for each in state.log if each // 1000 == own] == list(range(5 * n)), state.log
    last = [1000 * own + 4 * n for own in range(THREADS)]
    assert (state.slots, state.table, [state.first, state.second]) == (last, dict(enumerate(last)), last[:2]), state


def _draw(first, second, python, out):
    for i in range(len(out)):
        out[i, 0], out[i, 1] = first.random(), python.random()
        out[i, 2:] = second.random(2)
    return out


def threads_share_generators(convert, rng):
    functions, seed, n = _mixed(convert, _draw), rng.randrange(1000), rng.randrange(2, 40)

    def generators():
        return np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1]), random.Random(seed)

    *pair, python = generators()

    def work(own):
        drawn = [functions[own](*pair[:: (-1) ** own], python, np.empty((n, 4))) for _ in range(3)]
        return np.ravel(drawn)

    found = np.concatenate(_on_threads(work))
    *pair, python = generators()
    expected = [_draw(*pair[:: (-1) ** own], python, np.empty((3 * n, 4))) for own in range(THREADS)]
    np.testing.assert_array_equal(np.sort(found), np.sort(expected, axis=None))


class Interrupt(BaseException):
    pass


def _count(calls):
    calls.append(len(calls))


def _step(state, out, i):
    """A step has one effect after another, in the order of `_Progress.counts`. It takes a while, so a run has turns."""
    out[i] += 1
    state.log.append(i)
    out[-1] = np.sin(_NOISE + i).sum()
    state.steps += 1


def stores(state, out, n):
    try:
        state.phase = 1
        for i in range(n[0]):
            _step(state, out, i)
        state.phase = 2
    finally:
        state.closed += 1


def _has_no_handler(state, out, n):
    for i in range(n[0]):
        _step(state, out, i)
    state.closed += 1


def _calls_python(state, out, n):
    try:
        state.phase = 1
        for i in range(n[0]):
            _step(state, out, i)
            ds.jit.host_call(_count, state.calls)
            print(end=".")
        state.phase = 2
    finally:
        state.closed += 1


def _draws(state, out, n):
    try:
        state.phase = 1
        for i in range(n[0]):
            _step(state, out, i)
            out[-1] = state.rng.random()
        state.phase = 2
    except Interrupt:
        state.closed += 1
    else:
        state.closed += 1


def _on_tensors(state, out, n):
    try:
        state.phase = 1
        for i in range(n[0]):
            _step(state, out, i)
            state.total = state.total + 1
        state.phase = 2
    finally:
        state.closed += 1


_LAST_EFFECTS = {
    stores: [],
    _has_no_handler: [],
    _calls_python: ["calls", "prints"],
    _draws: ["draws"],
    _on_tensors: ["sums"],
}
_MOST_STEPS = 2000
_NOISE = np.arange(8000.0)
_STREAM = {value: i for i, value in enumerate(np.random.default_rng(0).random(_MOST_STEPS + 1))}


class _Progress:
    def __init__(self, function):
        self.kinds = ["stores", "appends", "steps", *_LAST_EFFECTS[function]]
        self.out, self.output = np.zeros(_MOST_STEPS + 1), io.StringIO()
        self.state = types.SimpleNamespace(phase=0, steps=0, closed=0, log=[], calls=[], total=ds.zeros([]))
        self.state.rng = np.random.default_rng(0)

    def counts(self):
        state, stored, peek = self.state, int(self.out[:-1].sum()), np.random.default_rng()
        assert self.out[:stored].tolist() == [1] * stored and state.log == list(range(len(state.log)))
        peek.bit_generator.state = state.rng.bit_generator.state
        found = {"stores": stored, "appends": len(state.log), "steps": state.steps, "calls": len(state.calls)}
        found |= {"prints": len(self.output.getvalue()), "draws": _STREAM[peek.random()], "sums": int(state.total)}
        return [found[kind] for kind in self.kinds]

    def run(self, function, n):
        function(self.state, self.out, np.array([n]))


@contextlib.contextmanager
def _timer(delay):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class Countdown:
    """Runs the signal's handler at one of the points where Python would: a function's start, or a C function's end."""

    def __init__(self, point):
        self.point, self.passed = point, 0

    def __enter__(self):
        sys.setprofile(self.count)

    def __exit__(self, *_):
        sys.setprofile(None)

    def count(self, frame, event, _):
        if event in ("call", "c_return") and frame.f_globals is not globals():
            self.passed += 1
            if self.passed == self.point:
                signal.getsignal(signal.SIGALRM)(signal.SIGALRM, frame)


def interrupted(function, converted, n, alarm):
    progress, seen, escaped = _Progress(function), [], None
    state = progress.state

    def interrupt(*_):
        seen.append((state.phase, state.closed, progress.counts()))
        raise Interrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    handlers = list(map(signal.getsignal, [signal.SIGALRM, signal.SIGINT]))
    with contextlib.redirect_stdout(progress.output):
        try:
            with alarm:
                progress.run(converted, n)
        except Interrupt as error:
            escaped = error  # It is kept, with its frames, as a prompt would keep it.
    assert [signal.signal(signal.SIGALRM, before), signal.getsignal(signal.SIGINT)] == handlers, "handlers not put back"
    counts = progress.counts()
    story = f"{function.__name__}, {n} steps: the handler saw {seen}, and then {state.closed=}, {counts=}"
    assert counts == sorted(counts, reverse=True) and counts[0] - counts[-1] <= 1, f"no prefix. {story}"
    if seen:
        ((phase, closed, counts_then),) = seen
        assert counts == counts_then, f"it went on. {story}"
        assert state.closed in ([1] if phase == 1 else [closed, 1]), f"wrong cleanup. {story}"
        assert escaped or (function is _draws and not closed), f"the error was lost. {story}"
    else:
        assert (counts[-1], state.closed, escaped) == (n, 1, None), story
    assert (ds.zeros([]) + 1).item() == 1 and ds.is_grad_enabled(), f"not back in eager mode. {story}"
    _on_threads(lambda _: (state.rng.random(), finishes(function, converted, 3)), 1)  # So no lock is left held.


def finishes(function, converted, n):
    progress = _Progress(function)
    with contextlib.redirect_stdout(progress.output):
        progress.run(converted, n)
    assert (set(progress.counts()), progress.state.closed) == ({n}, 1)


def interrupts_by_a_timer(convert, rng):
    function, n = rng.choice(list(_LAST_EFFECTS)), rng.choice([3, 30, _MOST_STEPS])
    start = time.perf_counter()
    finishes(function, convert(function), n)
    duration = time.perf_counter() - start
    for _ in range(8):
        interrupted(function, convert(function), n, _timer(rng.uniform(1e-6, duration)))


def interrupts_between_calls(convert, rng):
    """These hit the short stretches that a timer seldom does."""
    function = rng.choice(list(_LAST_EFFECTS))
    converted = convert(function)
    for _ in range(2):
        with (whole := Countdown(None)):
            finishes(function, converted, 3)
        for _ in range(4):
            interrupted(function, convert(function), 3, Countdown(rng.randint(0, whole.passed)))


ROUNDS = [
    threads_share_an_array,
    threads_share_containers,
    threads_share_generators,
    interrupts_by_a_timer,
    interrupts_between_calls,
]
