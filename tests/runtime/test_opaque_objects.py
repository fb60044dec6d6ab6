"""What an object holds in C, shares with other threads or hands out as an array is read on every call."""

import array
import collections
import ctypes
import dataclasses
import gc
import mmap
import multiprocessing
import queue
import threading
import types

import numpy as np
import pytest

import dy2static as ds
from dy2static.runtime.objects.opacity import is_opaque
from support.eager import compare, like_eager, like_eager_or_refused, strict

X = np.array([1.0, -2.0, 3.0])
T = ds.to_tensor([1.0, -2.0, 3.0])


class Point(ctypes.Structure):
    _fields_ = (("x", ctypes.c_double), ("steps", ctypes.c_int))

    def doubled(self):
        return 2 * self.x


class Segment(ctypes.Structure):
    _fields_ = (("start", Point), ("weights", ctypes.c_float * 2))


class Slotted:
    __slots__ = ("gain",)


class Series:
    """Iterable, and converted by a method."""

    def __init__(self, *values):
        self.values = list(values)

    def __iter__(self):
        return iter(self.values)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values, dtype)


class Image:
    """Hands out a copy of its bytes."""

    def __init__(self, *levels):
        self.data = bytearray(levels)

    @property
    def __array_interface__(self):
        return {"shape": (len(self.data),), "typestr": "|u1", "data": bytes(self.data), "version": 3}


class Lender:
    def __init__(self, held):
        self.lend = held.__dlpack__

    def __dlpack__(self, **options):
        return self.lend(**options)


def test_which_objects_are_opaque():
    records = np.zeros(1, [("a", float)])
    opaque = [Point(), bytearray(1), records[0], threading.Event(), threading.Lock(), queue.Queue(), np.ma.ones(1)]
    plain = [1.0, np.float32(1), X, T, [X], collections.Counter(), Slotted(), types.SimpleNamespace(), ds.nn.Tanh()]
    assert all(map(is_opaque, [*opaque, Series(), Image(), np.random.default_rng(0), np.array([None])]))
    assert not any(map(is_opaque, [*plain, Point, len, np, ValueError(), ds.nn.Tanh]))


VALUES = {
    "ctypes": lambda: ctypes.c_double(1),
    "raw": lambda: multiprocessing.RawValue("i", 1),
    "locked": lambda: multiprocessing.Value("d", 1),
}


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("x", [X, T], ids=["array", "tensor"])
def test_a_value_is_read_by_one_program(kind, x):
    rate = VALUES[kind]()
    scaled = strict(lambda x: x * rate.value if rate.value > 1 else -x)
    for rate.value in (1, 2, 5, 0):
        assert scaled(x).tolist() == scaled.dygraph_function(x).tolist()
    assert scaled.get_traced_count() == 1


VECTORS = {
    "bytearray": lambda: bytearray([1, 2, 3]),
    "array": lambda: array.array("d", [1, 2, 3]),
    "memoryview": lambda: memoryview(array.array("i", [1, 2, 3])),
    "raw": lambda: multiprocessing.RawArray("d", [1, 2, 3]),
    "locked": lambda: multiprocessing.Array("i", [1, 2, 3]),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_the_items_of_a_buffer(kind):
    def scenario(jit):
        held = VECTORS[kind]()

        @jit
        def run(x, at):
            total = x * held[0] + held[at[0]] + len(held)
            for item in held:
                total = total + item
            return total, sum(held), list(held), 7 in held, bool(held)

        for k in range(3):
            held[k] = 5 + k
            yield run(X, np.array([k]))

    compare(scenario)


@like_eager
def test_fields_of_structures(jit):
    run = jit(lambda x, s: x * s.start.doubled() + s.start.steps + s.weights[1])
    first, second = Segment(), Segment(Point(1, 2))
    yield run(X, first), run(X, second)
    first.start.x, first.weights[1] = 4, 0.5
    yield run(X, first)


@like_eager
def test_a_record_is_a_view(jit):
    table = np.array([(1, 2), (3, 4)], [("gain", "f4"), ("count", "i2")])
    record, run = table[0], jit(lambda x, record: (x * record["gain"], record["count"]))
    yield run(X, record), run(X, table[1])
    table["gain"] = 9
    yield run(X, record)


@like_eager
def test_a_number_that_the_trace_needs(jit):
    axis = ctypes.c_int()
    run = jit(lambda x: x.sum(axis.value))
    for axis.value in (0, 1, 0):
        yield run(np.outer(X, [1, 2]))


@like_eager
def test_text_in_a_buffer(jit):
    name = ctypes.create_string_buffer(b"up", 8)
    run = jit(lambda x: x if name.value == b"up" else -x)
    yield run(X)
    name.value = b"down"
    yield run(X)


@like_eager
def test_stores_happen_on_their_path(jit):
    count, last, done, results = ctypes.c_int(), (ctypes.c_double * 2)(), threading.Event(), queue.Queue()

    @jit
    def run(x):
        count.value += 1
        if x.sum() > 0:
            last[1] = x.max()
            results.put((count.value, float(x[0])))
            done.set()
        return x * count.value

    for x in (-X, X, 2 * X):
        yield run(x), count.value, list(last), done.is_set(), list(results.queue)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("make", [threading.Event, multiprocessing.Event])
def test_a_loop_sees_a_flag_that_is_set_meanwhile(make, backend):
    stop, progress = make(), ctypes.c_long()

    @ds.to_static(full_graph=True, backend=backend)
    def run(x):
        while not stop.is_set():
            x = np.sin(x)
            progress.value += 1
        return x

    def interrupt():
        while progress.value < 5 and not stop.wait(0.001):
            pass
        stop.set()

    (thread := threading.Thread(target=interrupt)).start()
    try:
        found = run(X)
    finally:
        stop.set()
        thread.join()
    expected = X
    for _ in range(progress.value):
        expected = np.sin(expected)
    np.testing.assert_allclose(found, expected)
    assert progress.value >= 5


@like_eager
def test_questions_to_shared_objects(jit):
    class Worker(threading.Thread):
        def __init__(self):
            super().__init__()
            self.gain, self.stop = 2.0, threading.Event()

        def step(self, x):
            return x * self.gain * self.stop.is_set() + self.is_alive()

    worker, jobs, lock = Worker(), queue.Queue(), threading.Lock()
    run, is_locked = jit(lambda x: (worker.step(x), jobs.empty(), jobs.qsize(), is_locked())), lock.locked
    yield run(X)
    worker.gain = 3.0
    worker.stop.set(), jobs.put(1), lock.acquire()
    yield run(X)


@pytest.mark.parametrize("use", ["lock", "get", "wait", "put", "append", "text"])
def test_what_cannot_be_compiled_is_refused_and_does_not_happen(use):
    lock, jobs, event, data = threading.Lock(), queue.Queue(), threading.Event(), bytearray(b"a")
    jobs.put(1)

    def run(x):
        match use:
            case "lock":
                with lock:
                    return x
            case "get":
                return x * jobs.get()
            case "wait":
                return x * event.wait(0)
            case "put":
                jobs.put(x)  # The consumer would see later writes to it.
            case "append":
                data.append(1)
            case "text":
                return x * event.is_set(), bytes(data)  # What was there when the call began may be out of date.

    with pytest.raises(ds.ConversionError, match="cannot be traced"):
        strict(run)(X)
    assert (lock.locked(), jobs.qsize(), data) == (False, 1, b"a")


@like_eager_or_refused
def test_reads_by_code_that_is_not_converted(jit):
    @dataclasses.dataclass
    class Settings:
        rate: ctypes.c_double

    settings, data, stop = Settings(ctypes.c_double(1)), bytearray(b"ab"), threading.Event()
    functions = [
        ds.jit.not_to_static(lambda x: x * settings.rate.value),
        ds.jit.not_to_static(lambda x: x * stop.is_set()),
        lambda x: repr(settings.rate),
        lambda x: f"{settings}",
        lambda x: data == b"ab",
        lambda x: b"".join([data]),
        lambda x: int.from_bytes(data),
        lambda x: data.decode(),
        lambda x: max(data),
    ]
    functions = list(map(jit, functions))
    yield [function(X) for function in functions]
    settings.rate.value, data[0] = 2, 122
    stop.set()
    yield [function(X) for function in functions]


@like_eager
def test_an_object_that_only_holds_an_event(jit):
    class Key:
        def __init__(self):
            self.number, self.stop = 1, threading.Event()

        def __hash__(self):
            return self.number

    key = Key()
    table = {key: 2.0}
    yield jit(lambda x: x * table[key])(X)


VIEWS = {
    "frombuffer": lambda held: np.frombuffer(held),
    "ndarray": lambda held: np.ndarray((2,), float, buffer=held, offset=8),
    "as_array": lambda held: np.ctypeslib.as_array(held),
    "asarray": lambda held: np.asarray(held),
    "memoryview": lambda held: np.asarray(memoryview(held).cast("B").cast("d")[1:]),
}


@pytest.mark.parametrize("kind", VIEWS)
def test_an_array_over_a_buffer_is_that_buffer(kind):
    view = VIEWS[kind]

    def scenario(jit):
        @jit
        def run(x, held):
            for k in range(int(x[2])):
                view(held)[0] += x[0] + k
            return view(held) * 2

        first, second = (multiprocessing.RawArray("d", [k, 2, 3]) for k in (1, 7))
        for held in (first, first, second):
            yield run(X, held), list(first), list(second)
        assert not hasattr(run, "get_traced_count") or run.get_traced_count() == 1

    compare(scenario)


@like_eager
def test_arrays_over_a_map_and_through_dlpack(jit):
    memory, lender = mmap.mmap(-1, 24), Lender(source := X.copy())
    run = jit(lambda x: x + np.frombuffer(memory) + np.from_dlpack(lender) + memory[7])
    yield run(X)
    memory[:], source[0] = X.tobytes(), 8
    yield run(X)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_buffer_and_an_array_over_it_see_each_other(backend):
    def run(x, held):
        view = np.frombuffer(held)
        before, total = view * 1, 0.0
        for _ in range(int(x[2])):
            held[0] += 1
            view[1] += view[0]
            total += held[1]
        return before, total, view * 2

    def scenario(jit):
        held = array.array("d", [1, 2])
        yield jit(run, backend=backend)(X, held), list(held)

    compare(scenario)


def test_a_buffer_can_be_closed_after_a_call():
    def run(x, memory):
        np.frombuffer(memory)[:] = x

    gc.disable()
    try:
        with mmap.mmap(-1, 24) as memory:
            (converted := strict(run))(X, memory)
            assert converted.get_traced_count() == 1
            assert memory[:] == X.tobytes()
    finally:
        gc.enable()


@like_eager_or_refused
def test_an_array_over_a_buffer_that_is_made_inside(jit):
    def run(x):
        data = bytearray(8)
        np.frombuffer(data)[0] = 1.0
        return bytes(data)

    yield jit(run)(X)


@pytest.mark.parametrize("kind", [Series, Image])
def test_array_likes_are_converted_as_numpy_does(kind):
    def scenario(jit):
        @jit
        def run(x, given):
            np.array(given)[0] = 0
            y = x.copy()
            y[:] = given
            return (
                x * given,
                y,
                np.asarray(given, float),
                np.size(given),
                np.shape(given),
                np.r_[given, given],
                np.stack([given]),
            )

        for k in (1, 2, 3):
            yield run(X, kind(k, 0, 2))

    compare(scenario)


@pytest.mark.parametrize("make", [lambda k: Series(k + 0.5, 1), lambda k: Image(k, 1), lambda k: array.array("d", [k])])
def test_tensors_of_array_likes(make):
    def scenario(jit):
        run = jit(lambda given: ds.to_tensor(given) * 2)
        yield [run(make(k)) for k in (1, 2, 3)]

    compare(scenario)


@like_eager_or_refused
def test_an_array_like_is_converted_after_what_changes_it(jit):
    def run(image):
        before = np.asarray(image)
        image.data[0] += 1
        return before, np.asarray(image)

    image, run = Image(1, 2), jit(run)
    yield run(image), run(image)


@like_eager_or_refused
def test_numpy_hands_over_to_an_object_that_asks_for_it(jit):
    class Skipping(Series):
        def sum(self, **options):
            return sum(value for value in self.values if value > 0)

    class Overriding(Series):
        def __array_ufunc__(self, ufunc, method, *args, **options):
            return ufunc.__name__

    yield jit(lambda given: np.sum(given))(Skipping(1, -5))
    yield jit(lambda given: np.sin(given))(Overriding(1)), jit(lambda x, given: x * given)(X, Overriding(1))


@like_eager_or_refused
def test_subclasses_of_ndarray(jit):
    masked = np.ma.array([1.0, 2.0, 4.0], mask=False)
    functions = [jit(lambda: np.mean(masked)), jit(lambda: T * float(masked.sum()))]
    yield [function() for function in functions]
    masked[2] = np.ma.masked
    yield [function() for function in functions]


@like_eager_or_refused
def test_objects_in_an_array(jit):
    boxes = np.array([types.SimpleNamespace(gain=1.0)])
    run = jit(lambda t: t * boxes[0].gain)
    yield run(T)
    boxes[0].gain = 2.0
    yield run(T)


def test_the_class_of_a_memory_map(tmp_path):
    np.ones(6).tofile(tmp_path / "values")
    mapped = np.memmap(tmp_path / "values", float, "r")

    def classes(a, x):
        known = [a, a[1:], a.reshape(2, 3).T[0], np.asarray(a), np.asarray(a)[1:], np.array(a), x, x[1:], a[0]]
        return [type(each) for each in known], a.__class__, isinstance(a * 2, np.ndarray), np.asanyarray(a) is a

    def computed(a):
        return [isinstance(each, np.memmap) for each in (a * 2, a.copy(), a[:0], a[1:])]

    compare(lambda jit: [jit(classes)(given, X) for given in (mapped, np.ones(6))])
    like_eager_or_refused(lambda jit: [jit(computed)(given) for given in (mapped, mapped.copy())])()


def test_an_export_stores_what_a_buffer_holds(tmp_path):
    gains = array.array("d", [2.0])
    ds.jit.save(ds.to_static(lambda t: t * gains[0]), str(tmp_path / "model"), [T])
    assert ds.jit.load(str(tmp_path / "model"))(T).tolist() == (T * 2).tolist()


def test_tensors_of_torch():
    torch = pytest.importorskip("torch")

    def scenario(jit):
        run = jit(lambda batch: (ds.to_tensor(batch) * batch.shape[0], batch.detach().numpy() * batch[0].item()))
        yield [run(torch.full([2], float(k))) for k in (1, 2, 3)]

    compare(scenario)
