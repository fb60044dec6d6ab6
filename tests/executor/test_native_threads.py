"""Loops whose steps are spread over threads. NumPy is the reference, and every case is slow enough for a wave."""

import random
import signal
import threading

import numpy as np
import pytest

import dy2static as ds
from dy2static.executor.cpu import toolchain
from dy2static.executor.cpu.source import NativeSource

ROWS = 40


@pytest.fixture(autouse=True)
def threads():
    runtime = toolchain.load_runtime()
    before = runtime.d2s_threads()
    runtime.d2s_set_threads(3)
    yield runtime
    runtime.d2s_set_threads(before)


def slow(x):
    """Some 20 microseconds of work."""
    return np.sort(np.arctan(x + np.arange(1000.0)))[3]


def outcome(function, *arguments):
    own = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    try:
        result = function(*own)
    except IndexError:
        result = np.nan
    return [0 if result is None else result, *own]


def spread_loops(function, *calls):
    """Checks the calls against NumPy."""
    converted = ds.to_static(function, backend="native", full_graph=True)
    for arguments in calls:
        for found, expected in zip(outcome(converted, *arguments), outcome(function, *arguments), strict=True):
            np.testing.assert_allclose(found, expected, 1e-12, strict=True)
    return len(NativeSource(converted.main_program).driver.functions)


def table(*shape, dtype=float):
    return (np.random.default_rng(0).uniform(1, 5, shape)).astype(dtype)


def test_escape_times_go_to_the_callers_array():
    def escape(out, grid):
        for i in range(len(grid)):
            for j in range(grid.shape[1]):
                z, steps = 0j, 0
                c = grid[i, j]
                while abs(z) < 2 and steps < 60:
                    z, steps = z * z + c, steps + 1
                out[i, j] = steps

    axis = np.linspace(-1.5, 1, 60)
    assert spread_loops(escape, (np.zeros((60, 60), np.int32), axis + 1j * axis[:, None])) == 1


def test_columns_of_a_new_array_beside_two_of_the_callers():
    def function(a, b, x):
        new = np.zeros((3, ROWS))
        for i in range(ROWS - 1, -1, -1):
            new[:, i] += slow(x[i]) * x[:3]
            if x[i] > 2:
                a[2 * i] += new[1, i]
                a[2 * i + 1, 1] = a[2 * i, 0]
            b[ROWS - 1 - i] *= 1j * new[0, i]
        return new

    assert spread_loops(function, (table(2 * ROWS, 3), table(ROWS, dtype=complex), table(ROWS))) == 1


@pytest.mark.parametrize("seed", range(6))
def test_steps_that_meet_stay_in_order(seed, tmp_path):
    """Slopes, offsets and bounds at random: some steps are apart, some meet, and some count from the end or fail."""
    choose, loops = random.Random(seed).choice, []
    for target in ["a", "new"] * 2:
        slope = choose([1, 1, -1, 2, 3])
        written, read = (f"{choose([slope] * 5 + [1])} * i + {choose(['k', 'k', 'k', 'k + 1', '2'])}" for _ in range(2))
        loops += ["    for i in range(n):", f"        {target}[{written}] += slow({target}[{read}])"]
    path = tmp_path / "loops.py"
    path.write_text("\n".join(["def function(a, n, k):", "    new = a * 2", *loops, "    return new"]))
    exec(compile(path.read_text(), path, "exec"), namespace := {"slow": slow})
    bounds = [(ROWS, ROWS), (ROWS, 0), (ROWS, -20), (5 * ROWS, -2 * ROWS), (2 * ROWS, 3 * ROWS), (0, 0)]
    spread_loops(namespace["function"], *((table(4 * ROWS), np.array(n), np.array(k)) for n, k in bounds))


def test_an_index_that_counts_from_the_end_meets_a_later_one():
    def function(a, first):
        new = a.copy()
        for i in range(first, ROWS):
            new[i] = slow(new[i]) * i
            a[i] += new[i]
        return new

    assert spread_loops(function, *((table(ROWS), np.array(first)) for first in (-ROWS, -1, 0))) == 1


@pytest.mark.parametrize("bad", [(20,), (38, 11), (39,)])
def test_a_failure_is_the_first_in_order_and_no_later_step_shows(bad):
    def function(out, x, at):
        for i in range(ROWS):
            out[i, 0] = slow(x[i])
            out[i, 1] = np.cumsum(x * i)[at[i]]

    at = np.arange(ROWS)
    at[list(bad)] += 100
    arguments = table(ROWS, 2), table(ROWS), at
    assert spread_loops(function, arguments) == 1


def test_overlapping_arguments_stay_in_order():
    def function(out, x):
        for i in range(ROWS):
            out[i] = slow(x[i]) * i

    converted, found, expected = ds.to_static(function, backend="native"), table(ROWS + 1), table(ROWS + 1)
    converted(table(ROWS), table(ROWS))
    converted(found[1:], found[:-1])
    function(expected[1:], expected[:-1])
    np.testing.assert_allclose(found, expected, 1e-12)


def test_the_bits_do_not_depend_on_the_threads(threads):
    @ds.to_static(backend="native", full_graph=True)
    def function(x):
        new = np.zeros(len(x), np.float32)
        for i in range(len(x)):
            new[i] = np.sin(x[i] * x).sum()
        return new

    results = []
    for count in (1, 2, 5):
        threads.d2s_set_threads(count)
        results.append(function(table(300, 100, dtype=np.float32)[:, 0].repeat(3)).tobytes())
    assert len(set(results)) == 1
    assert NativeSource(function.main_program).driver.functions


def test_elements_that_a_step_leaves_alone_keep_another_threads_writes():
    @ds.to_static(backend="native", full_graph=True)
    def function(out):
        for i in range(len(out)):
            out[i, 0] = slow(out[i, 0])

    out, stop, rounds = np.zeros((3000, 2)), threading.Event(), []

    def count():
        while not stop.is_set():
            out[:, 1] += 1
            rounds.append(1)

    function(out)
    (other := threading.Thread(target=count)).start()
    function(out)
    stop.set()
    other.join()
    assert set(out[:, 1]) == {len(rounds)}


@pytest.mark.parametrize("endless", [25, 26, 39])
def test_a_signal_ends_an_endless_step_and_finds_no_later_one_done(endless):
    @ds.to_static(backend="native", full_graph=True)
    def function(out, x):
        for i in range(ROWS):
            y, rate = slow(x[i]), x[i]
            while y > 1e-3:
                y = y / rate
            out[i] = 1 + y

    def interrupt(*_):
        seen.append(out.copy())
        raise KeyboardInterrupt

    out, x, seen = np.zeros(ROWS), table(ROWS) + 1, []
    function(out.copy(), x)
    x[endless] = 1
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            function(out, x)
    finally:
        signal.signal(signal.SIGALRM, before)
    done = np.count_nonzero(out)
    assert 0 < done <= endless and out[:done].all()
    np.testing.assert_array_equal(seen, [out])
