"""`profile`. The references are counts of iterations, and pauses whose length is known."""

import collections
import json
import linecache
import os
import time

import numpy as np
import pytest

import dy2static as ds
from dy2static.executor.meter import MOST_LAPS
from support import cuda
from support.eager import strict, tensor

PAUSE = 0.03
ROWS = 2100 if cuda.DEVICE else 4  # On a GPU, a loop over smaller values is one kernel.


def mark(at):
    return at and linecache.getline(at.file, at.line).partition("  # ")[2].strip()


def iterate(x, w, count):
    while count > 0:
        x = (x @ w).tanh()  # "step" \ <b>
        count = count - 1
    return x.sum()


def pause(x):
    time.sleep(PAUSE)
    os.getpid()  # No program can make this call.
    return x


@pytest.fixture
def looped(executor):
    x, w = ds.ones([ROWS, 8]), ds.eye(8)
    x.stop_gradient = w.stop_gradient = False
    return ds.jit.profile(strict(iterate, backend=executor), x, w, ds.to_tensor(7), repeat=3)


def test_every_iteration_is_counted_forward_and_backward(looped, executor):
    tanh = [each for each in looped.kernels if "tanh" in each.kernel.ops]
    assert [(each.kernel.phase, each.runs) for each in tanh] == [("forward", 7)]
    products = collections.Counter()
    for each in looped.kernels:
        products[each.kernel.phase] += each.runs * (
            each.kernel.shape.startswith(f"[{ROWS}, 8] [8, 8] ->") and "matmul" in each.kernel.name
        )
    assert products == {"forward": 7, "backward": 7}
    (step,) = [line for line in looped.lines if mark(line.at).startswith('"step"')]
    assert step.forward > 0 and step.backward > 0
    assert sum(each.seconds for each in looped.kernels) == pytest.approx(sum(each.seconds for each in looped.lines))
    assert (looped.repeat, looped.executor) == (3, executor)
    assert all(words in str(looped) for words in ("By kernel", "By line", "x = (x @ w).tanh()", "test_profile.py:"))
    assert "more, in `.kernels`" in looped.table(1) and "more, in" not in looped.table(None)


def test_the_chrome_trace(looped, tmp_path):
    looped.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert all(each["ph"] == "X" and each["dur"] >= 0 and {"name", "pid", "tid", "ts"} <= set(each) for each in events)
    tanh = [each for each in events if "tanh" in each["name"]]
    assert len(tanh) == 7 and tanh[0]["args"]["code"] == ['x = (x @ w).tanh()  # "step" \\ <b>']
    # A viewer needs spans that nest: steps in their program, and that in its call.
    ends, depths = [], collections.defaultdict(set)
    for each in sorted(events, key=lambda each: (each["ts"], -each["dur"])):
        start, end = round(each["ts"] * 1000), round(each["ts"] * 1000) + round(each["dur"] * 1000)
        ends = [outer for outer in ends if outer > start]
        assert not ends or end <= ends[-1]
        depths[each["cat"]].add(len(ends))
        ends.append(end)
    assert depths == {"python": {0}, "program": {1}, "forward": {2}, "backward": {2}}


def test_time_goes_to_the_line_that_took_it(executor):
    def f(x):
        y = x * 2
        for _ in range(2):
            y = ds.jit.host_call(pause, y, returns=ds.static.InputSpec([3]))  # slow
        return y + 1

    found = ds.jit.profile(strict(f, backend=executor), tensor().detach(), repeat=1)
    assert mark(found.lines[0].at) == "slow" and found.lines[0].forward >= 2 * PAUSE
    assert (found.kernels[0].kernel.ops, found.kernels[0].runs) == (("host",), 2)
    assert found.seconds >= 2 * PAUSE and found.backward_seconds == 0


def test_a_backward_inside_the_function_counts_as_backward(executor):
    w = ds.create_parameter([8, 2], "float32")

    def step(x):
        (x @ w).tanh().sum().backward()

    found = ds.jit.profile(strict(step, backend=executor), ds.ones([4, 8]), repeat=1)
    phases = {
        each.kernel.shape.rpartition(" ")[0][-2]: each.kernel.phase
        for each in found.kernels
        if each.kernel.ops == ("matmul",)
    }
    assert phases == {"4": "forward", "8": "backward"}  # By the rows of the product.


def test_what_falls_back_is_python_time():
    found = ds.jit.profile(ds.to_static(lambda x: pause(x.numpy()), backend="numpy"), tensor(), repeat=1)
    assert found.python_seconds >= PAUSE and not found.kernels
    assert "runs eagerly, which counts as Python" in str(found)


@pytest.mark.cpu_only
def test_a_very_long_loop_is_counted_whole_but_traced_in_part(tmp_path):
    f = strict(iterate, backend="native")
    found = ds.jit.profile(f, ds.ones([1, 2]), ds.eye(2), ds.to_tensor(MOST_LAPS), repeat=1)
    assert [each.runs for each in found.kernels if "tanh" in each.kernel.ops] == [MOST_LAPS]
    assert len(found._events) <= MOST_LAPS + 2
    assert any("Only the first" in each["args"].get("note", "") for each in found._events)


@pytest.mark.parametrize("repeat", [0, 1.5, True])
def test_a_bad_number_of_repeats(repeat):
    with pytest.raises(ValueError, match="`repeat` must be a positive integer"):
        ds.jit.profile(np.negative, 1, repeat=repeat)


@pytest.mark.parametrize("rows", [0, -1, "all"])
def test_a_bad_number_of_rows(rows):
    with pytest.raises(ValueError, match="`rows` must be a positive integer or None"):
        ds.jit.profile(strict(lambda x: -x, backend="numpy"), tensor(), repeat=1).table(rows)
