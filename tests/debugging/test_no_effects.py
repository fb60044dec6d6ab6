"""A program that uses `explain`, `profile` or `check` goes on exactly as one that does not."""

import functools
import io
import random
import sys
import threading
import tracemalloc
import types

import numpy as np
import pytest

import dy2static as ds
from support.eager import assert_same, snapshot, tensor

pytestmark = pytest.mark.parametrize(
    "tool",
    [ds.jit.check, ds.jit.explain, functools.partial(ds.jit.profile, repeat=2)],
    ids=["check", "explain", "profile"],
)

CALLS = 0


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")


def train(interlude):
    ds.seed(0)
    net = ds.nn.Sequential(ds.nn.Linear(3, 4), ds.nn.Dropout(0.5), ds.nn.BatchNorm1D(4))
    schedule = ds.optimizer.lr.StepDecay(0.1, 1)
    optimizer, losses = ds.optimizer.Adam(schedule, parameters=net.parameters()), []

    @ds.to_static
    def step(x):
        loss = net(x).abs().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.detach())

    for _ in range(2):
        x = ds.randn([5, 3])
        net(x).square().mean().backward()  # A gradient is waiting when the step begins.
        interlude(step, x)
        interlude(net, x)
        step(x)
        schedule.step()
    assert "forward" not in vars(net)
    return [[each.tolist() for each in part] for part in (losses, net.state_dict().values(), ds.rand([2]))]


def test_training_goes_on_bit_for_bit(tool, executor):
    assert train(tool) == train(lambda *_: None)


def test_all_that_python_code_changes_is_put_back(tool, capsys, recwarn):
    class Counter:
        made = 0

    box = types.SimpleNamespace(items=[1], table={"a": {1}}, array=np.zeros(3), rng=np.random.default_rng(0))
    rows = [{"seen": [0], "pixels": np.zeros(2)} for _ in range(200)]
    total = 0

    def meddle(x, view):
        global CALLS
        nonlocal total
        CALLS, total, Counter.made = CALLS + 1, total + 1, Counter.made + 1
        box.items.append(x.numpy().sum())
        box.table["a"].add(2)
        box.new = box.array[1] = box.rng.random() + np.random.rand() + random.random()
        rows[150]["seen"][0] += 1
        rows[151]["pixels"] += 1
        view[0] = 7.0
        x.register_hook(lambda gradient: gradient * 0)
        ds.seed(99)
        print("meddling")
        return x * 2

    def everything():
        generators = str([box.rng.bit_generator.state, np.random.get_state(), random.getstate(), ds.get_rng_state()])
        return snapshot(
            [CALLS, total, Counter.made, list(vars(box)), box.items, box.table, box.array, rows, base, x, generators]
        )

    x, base = tensor(), ds.zeros([2, 2])
    before = everything()
    tool(meddle, x, base[1])
    assert_same(everything(), before)
    x.sum().backward()
    assert x.grad.tolist() == [1, 1, 1]
    assert not capsys.readouterr().out and not recwarn.list


def test_state_that_is_out_of_the_way_is_put_back(tool, recwarn):
    class Meter:
        count = 0

    @functools.cache
    def projection(size):
        return ds.randn([size])

    meters, text, lazy = {Meter()}, io.StringIO("so far"), ds.nn.Layer()

    def meddle(x):
        for meter in meters:
            meter.count += 1
        print("more", file=text)
        lazy.linear = ds.nn.Linear(3, 3)
        return lazy.linear(x) * projection(3)

    number = int(ds.nn.Linear(1, 1).full_name().rpartition("_")[2])
    assert tool(meddle, tensor())
    assert ([meter.count for meter in meters], text.read(), projection.cache_info().currsize) == ([0], "so far", 0)
    assert ds.nn.Linear(1, 1).full_name() == f"linear_{number + 1}"
    assert not lazy.sublayers() and not recwarn.list


@pytest.mark.parametrize("runs_backward", [False, True])
def test_the_graph_behind_an_argument_is_left_whole(tool, runs_backward, executor):
    def f(hidden):
        loss = (hidden * hidden).sum()
        return loss.backward() if runs_backward else loss

    x, seen = tensor([1.0, 2.0]), []
    x.register_hook(seen.append)
    hidden = ds.to_static(lambda x: x * x)(x) * x
    tool(f, hidden)
    assert x.grad is None and not seen
    hidden.sum().backward()
    assert x.grad.tolist() == [3, 12]
    with pytest.raises(RuntimeError, match="already run through this graph"):
        hidden.sum().backward()


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_call_that_raises_is_undone_too(tool, error):
    class Failing(ds.nn.Layer):
        def forward(self, x):
            self.last = x.numpy()
            raise error

    layer, stdout = Failing(), sys.stdout
    with pytest.raises(error):
        tool(layer, tensor())
    assert not {"last", "forward"} & set(vars(layer)) and sys.stdout is stdout


def test_other_threads_still_print_and_convert(tool, capsys):
    other = ds.to_static(lambda x: x + 1)

    def elsewhere():
        print(other(ds.to_tensor(1)).item(), other.get_traced_count())

    def f(x):
        x.numpy()
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()

    tool(f, tensor())
    assert set(capsys.readouterr().out.split()) == {"2", "1"}


def test_the_warning_of_a_fallback_is_still_to_come(tool, monkeypatch):
    monkeypatch.setattr(ds.jit.tracebacks, "_warned", set())
    f = ds.to_static(lambda x: np.asarray(x))
    assert tool(f, tensor()).fallbacks
    with pytest.warns(UserWarning, match="runs eagerly"):
        f(tensor())


def test_a_read_only_mapped_file_is_not_copied(tool, tmp_path):
    np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", "float32", (2**14, 2**12))  # 256 MiB, all of it a hole.
    holder = types.SimpleNamespace(rows=np.load(tmp_path / "huge.npy", "r"), scale=2.0)
    tracemalloc.start()
    try:
        tool(lambda x: x * holder.scale, tensor())
        assert tracemalloc.get_traced_memory()[1] < holder.rows.nbytes / 4
    finally:
        tracemalloc.stop()
