"""`check`, `explain` and `profile` in a process that has other threads, and objects whose state they cannot see."""

import abc
import collections
import contextlib
import ctypes
import dataclasses
import functools
import queue
import random
import sys
import threading
import types

import numpy as np
import pytest

import dy2static as ds
from support.eager import tensor

every_tool = pytest.mark.parametrize(
    "tool",
    [ds.jit.check, ds.jit.explain, functools.partial(ds.jit.profile, repeat=2)],
    ids=["check", "explain", "profile"],
)
pytestmark = pytest.mark.filterwarnings("ignore:.*cannot undo")

TICKS, LOG = 0, []


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")


@pytest.fixture
def beside():
    """Starts a thread. `turn()` has it do its work once, and waits for that."""
    requests, answers, threads = queue.SimpleQueue(), queue.SimpleQueue(), []

    def start(work=lambda: None):
        def serve():
            while requests.get():
                answers.put(work())

        threads.append(threading.Thread(target=serve, daemon=True))
        threads[-1].start()
        return lambda: requests.put(True) or answers.get(timeout=30) or None

    yield start
    for thread in threads:
        requests.put(False)
        thread.join()


class Base(ds.nn.Layer):
    calls = 0

    def forward(self, x):
        global TICKS
        TICKS += 100
        Base.calls += 100
        LOG.append("call")
        return x * (TICKS + Base.calls)


class Model(Base):
    def forward(self, x):
        return super(Model, self).forward(x) + super().forward(x)  # noqa: UP008


@every_tool
def test_neither_side_sees_or_loses_a_write(tool, beside, monkeypatch):
    monkeypatch.setitem(globals(), "TICKS", 0)
    monkeypatch.setitem(globals(), "LOG", [])
    monkeypatch.setattr(Base, "calls", 0)
    state = types.SimpleNamespace(array=np.zeros(2), table={}, weight=ds.zeros([2]), count=0, members=set())
    model, total, seen = Model(), 0, []

    def work():
        global TICKS
        nonlocal total
        seen.append((state.array[0], state.weight[0].item(), "call" in state.table, "call" in LOG))
        TICKS, total, Base.calls, state.count = TICKS + 1, total + 1, Base.calls + 1, state.count + 1
        state.array[1] += 1
        state.weight[1] += 1
        state.table[len(seen)] = LOG.append(len(seen))
        state.members.add(len(seen))

    turn = beside(work)

    def f(x, given):
        nonlocal total
        total, given.count, state.table["call"] = total + 100, state.count + 100, True
        state.array[0], state.weight[0] = 7, 7
        y = model(x)
        ds.jit.host_call(turn)
        return y * total + state.weight.sum() + float(given.array.sum()) + state.count

    assert tool(f, tensor(), state)
    count = len(seen)
    assert count and set(seen) == {(0, 0, False, False)}
    assert TICKS == total == Base.calls == state.count == count
    assert state.array.tolist() == state.weight.tolist() == [0, count]
    assert list(state.table) == LOG == sorted(state.members) == list(range(1, count + 1))


@every_tool
def test_no_draw_is_repeated_or_taken_away(tool, beside):
    def draw():
        return ds.rand([1]).item(), np.random.rand(), random.random(), rng.random()

    def restart():
        ds.seed(0), np.random.seed(0), random.seed(0)
        return np.random.default_rng(0)

    rng, drawn = restart(), []
    turn = beside(lambda: drawn.append(draw()))

    def f(x):
        first = ds.rand([3]) * np.random.rand()
        ds.jit.host_call(turn)
        return x * first + ds.rand([3]) * rng.random() + random.random()

    assert tool(f, tensor())
    rng = restart()
    assert drawn and drawn == [draw() for _ in drawn]


@dataclasses.dataclass(frozen=True, slots=True)
class Key:
    name: str


def test_the_copy_has_the_shape_of_the_original(beside, monkeypatch):
    settings = types.ModuleType("some_settings")
    settings.steps = []
    monkeypatch.setitem(sys.modules, "some_settings", settings)
    grid, key, shared = np.zeros((2, 3), "float32"), Key("a"), []
    table = {key: shared, id(shared): grid.T[::-1]}
    lent = ds.from_dlpack(grid[0])
    chain = functools.reduce(lambda rest, _: [rest], range(3000), shared)

    def f(again):
        import some_settings

        grid[0, 2] = 5
        some_settings.steps.append(1)
        assert table[Key("a")] is again and isinstance(key, Key) and len(chain) == 1
        assert table[id(again)][0, 0] == lent.numpy()[2] == 5 and settings.steps == [1]

    beside()
    assert ds.jit.check(f, shared)
    assert not grid.any() and not settings.steps


def test_all_kinds_of_object_and_class_are_copied(beside):
    made, counts = [], collections.defaultdict(list)

    class Registered(abc.ABCMeta):
        def __init__(cls, *args):
            made.append(cls.__name__)

    class Pair(tuple, metaclass=Registered):
        def note(self):
            counts["pair"].append(self[0])

    class Failure(Exception):
        pass

    @contextlib.contextmanager
    def noted(log):
        log.append("entered")
        yield

    pair, window, cells = Pair([1, 2]), collections.deque([0], 2), np.array([[], None], object)
    note, failure = functools.partial(noted, log=[]), Failure("why")

    def f(x):
        with note():
            pair.note(), window.extend([1, 2]), cells[0].append(1)
        assert isinstance(failure, Failure) and failure.args == ("why",) and list(window) == [1, 2]
        return x * len(note.keywords["log"]) * len(counts["pair"]) * len(cells[0])

    beside()
    assert ds.jit.check(f, tensor())
    assert (made, counts, list(window), cells[0], note.keywords["log"]) == (["Pair"], {}, [0], [], [])


@every_tool
def test_memory_that_a_tensor_shares_is_put_back(tool):
    array = np.ones(3, "float32")
    assert tool(lambda x: x.scale_(2.0).sum(), ds.from_dlpack(array))
    assert array.tolist() == [1, 1, 1]


@pytest.mark.parametrize("has_threads", [False, True])
def test_opaque_objects_are_named_and_not_walked(beside, has_threads):
    class Foreign(ctypes.c_double):
        pass

    value, lock = Foreign(1.0), threading.Lock()
    value.vast = [[lock]]

    def f(x, scale):
        with lock:
            return x.numpy() * scale.value

    if has_threads:
        beside()
    with pytest.warns(UserWarning, match="cannot undo any reading or writing of `scale`, `lock`$"):
        assert ds.jit.check(f, tensor(), value)
