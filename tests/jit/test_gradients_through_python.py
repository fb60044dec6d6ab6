"""Across cuts, a value that passes through Python's own machinery keeps its gradient, or else that is an error."""

import collections
import copy
import dataclasses
import fractions
import functools
import heapq
import io
import itertools
import math
import pickle
import queue
import statistics
import threading
import types
import zlib

import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse
import scipy.spatial.transform
import scipy.stats
from numpy.testing import assert_allclose

import dy2static as ds

pytestmark = pytest.mark.filterwarnings("ignore:A function runs eagerly")

X = np.array([0.3, 1.25, 0.7, 2.1])


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")


def foreign():
    """No trace gets through it."""
    return zlib.crc32(b"")


class Lazy:
    def __init__(self, value):
        self.value, self.kept = value, None

    def cost(self):
        if self.kept is None:
            self.kept = self.value**2 + foreign()
        return self.kept

    def __lt__(self, other):
        return self.cost() < other.cost()


def comparisons_that_keep_what_they_compute(x):
    a, b, items = Lazy(x[0]), Lazy(x[1]), [Lazy(each * 2) for each in x]
    items.sort()
    return (a if a < b else b).cost() + items[1].cost() + max(Lazy(each) for each in x).cost()


def a_key_that_keeps_what_it_computes(x):
    costs = {}
    return costs[min(range(4), key=lambda i: costs.setdefault(i, x[i] ** 2 + foreign()))]


def a_cached_recursion(x):
    @functools.cache
    def worth(step, ups):
        if step == 4:
            return max(x[0] * x[1] ** ups - 0.4, 0.0)
        return x[2] * worth(step + 1, ups) + 0.3 * worth(step + 1, ups + 1)

    return worth(0, 0)


def a_class_body(x):
    @dataclasses.dataclass
    class Settings:
        scale: float = float(x[0]) * 2 + foreign()

    return Settings().scale * x[1]


def dicts(x):
    defaults, squares = collections.defaultdict(lambda: x[0] * 2), {each: each**2 for each in x}
    return defaults[foreign()] * sum(squares[key] for key in squares) + sum(dict([x[2 + foreign() :]]).values())


def fields(x):
    records = np.zeros(4, [("mass", float), ("kind", int)])
    records["mass"] = x * x
    return records["mass"].sum() + x[0]


def an_array_of_objects(x):
    held = np.empty(2, object)
    held[0] = x * 2
    return held[0].sum()


def iterators(x):
    sums = itertools.accumulate(x[foreign() :], lambda a, b: a * b + 1)
    powers = itertools.starmap(pow, x.reshape(2, 2 + foreign()))
    groups = [sum(group) ** 2 for _, group in itertools.groupby(x[foreign() :], lambda each: each > 0.5)]
    flat = itertools.chain.from_iterable(x.reshape(2, 2 + foreign()))
    weighted = [index[0] * each for index, each in np.ndenumerate(x[foreign() :])]
    return sum(sums) + sum(powers) + sum(groups) + math.prod(flat) + sum(weighted)


def statistics_of_floats(x):
    values = x.tolist()[foreign() :]
    return math.fsum(x) * statistics.fmean(values) + statistics.stdev(values) + statistics.median(values)


def a_queue(x):
    waiting = queue.PriorityQueue()
    for each in x:
        waiting.put(each * 2)
    return waiting.get() * waiting.get()


@np.errstate(all="ignore")
def quiet_log(x):
    return np.log(x) + foreign()


def a_decorated_callee(x):
    return quiet_log(x).sum()


def constants_that_are_parsed(x):
    order = scipy.stats.rankdata(x).astype(int) - 1
    return np.loadtxt(io.StringIO(f"1 2 3 {4 + foreign()}"))[order] @ x


def a_long_list_between_pieces(x):
    values = [float(x[i % 4]) * i for i in range(40)]
    foreign()
    total = 0.0
    for i in range(int(x[0] * 13)):
        total += values[i] ** 2
    return total


KEPT = [0.0] * 40


def a_list_that_already_holds_the_values(x):
    foreign()
    for i in range(40):
        KEPT[i] = float(x[i % 4]) * 2
    foreign()
    return KEPT[3] * KEPT[6]


RIGHT = [comparisons_that_keep_what_they_compute, a_key_that_keeps_what_it_computes, a_cached_recursion, a_class_body]
RIGHT += [dicts, fields, iterators, statistics_of_floats, a_queue, a_decorated_callee, constants_that_are_parsed]
RIGHT += [an_array_of_objects, a_long_list_between_pieces, a_list_that_already_holds_the_values]


def through_flat(x):
    table = np.outer(x, x)
    foreign()
    table.flat[1] = x[2]
    table.flat[::5] += x
    table.flat[-1] *= 2
    return (table * table).sum()


def through_a_sparse_transpose(x):
    data = x * x
    turned = scipy.sparse.csr_array((data, np.arange(4), np.arange(5)), shape=(4, 4)).T
    data[0] *= 5
    return (turned @ x).sum()


@pytest.mark.parametrize("function", [*RIGHT, through_flat, through_a_sparse_transpose])
def test_the_gradient_survives(function, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)  # Whatever threads the test runner has.
    differentiated = ds.value_and_grad(function)
    for x in (X, X[::-1] * 1.1):
        expected = function(x)
        value, gradient = differentiated(x)
        assert_allclose(value, expected)
        slopes = [(function(x + h) - function(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
        assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6)


BY_ITEMS, BY_BYTES = {tuple(X): np.sin(X)}, {X.tobytes(): [float(X @ X)]}


def in_a_thread(x):
    found = []
    thread = threading.Thread(target=lambda: found.append(x @ x))
    thread.start()
    thread.join()
    return found[0]


def as_text_between_pieces(x):
    text = f"{x[0] * 2}"
    foreign()
    return float(text)


def printed_to_a_file(x):
    file = io.StringIO()
    print(x[0] * 2, file=file)
    return np.loadtxt(io.StringIO(file.getvalue()))


def in_a_heap_that_computes(x):
    heap = []
    for each in x:
        heapq.heappush(heap, Lazy(each))
    return heap[0].cost()


def in_a_record(x):
    records = np.zeros(2, [("a", float), ("b", float)])
    records[0] = (x[0], x[1])
    return records[0]["b"]


def in_a_spline(x):
    spline = scipy.interpolate.CubicSpline(np.arange(4.0), x)
    return spline.c.sum()


def by_an_inner_backward(x):
    weight = ds.to_tensor(X, stop_gradient=False)
    loss = (weight * weight * x).sum()
    foreign()
    loss.backward()
    return weight.grad.sum()


def copied_before_a_cut(x):
    twin = copy.deepcopy(x)
    foreign()
    return twin.sum()


def in_a_parameter(x):
    weight = ds.create_parameter([4], "float64")
    foreign()
    weight.set_value(x)
    return (weight * x).sum()


def written_by_an_iterator(x):
    y = np.ones(4)
    for each in np.nditer(y, op_flags=["readwrite"]):
        each[...] = each * x[1]
    for each in np.nditer(y, op_flags=["readwrite"]):
        each[...] = each * x[2]
    return y.sum()


def written_through_dlpack(x):
    y = x * x
    ds.from_dlpack(y)[0] = 7.0
    return y @ x


def written_through_a_tensors_dlpack(x):
    y = ds.to_tensor(x * x)
    np.from_dlpack(y)[0] = 7.0
    return float(y.sum())


STORE = {"total": 0.0}


def stored_by_a_host_call(x):
    ds.jit.host_call(lambda y: STORE.update(total=float(y.sum())), x * x)
    return STORE["total"] * x[0]


def filled_by_a_host_call(x):
    ds.jit.host_call(np.copyto, y := np.zeros(4), x * x)
    return y @ x


ON_ARRAYS = [
    filled_by_a_host_call,
    written_through_a_tensors_dlpack,
    stored_by_a_host_call,
    written_by_an_iterator,
    written_through_dlpack,
    lambda x: BY_ITEMS[tuple(x)].sum(),
    lambda x: BY_BYTES.get(x.tobytes())[0],
    lambda x: np.frombuffer(x.tobytes())[0],
    lambda x: float(fractions.Fraction(x[0]) * 2),
    lambda x: scipy.spatial.transform.Rotation.from_rotvec(x[:3]).as_matrix()[0, 1],
    in_a_thread,
    as_text_between_pieces,
    printed_to_a_file,
    in_a_heap_that_computes,
    in_a_record,
    in_a_spline,
]
ON_TENSORS = [
    lambda x: pickle.loads(pickle.dumps(x)).sum(),
    copied_before_a_cut,
    by_an_inner_backward,
    in_a_parameter,
]


@pytest.mark.parametrize(
    ("function", "make"), [*((each, np.array) for each in ON_ARRAYS), *((each, ds.to_tensor) for each in ON_TENSORS)]
)
def test_a_gradient_that_cannot_follow_is_an_error_that_names_a_line(function, make):
    differentiated = ds.value_and_grad(function)
    for _ in range(2):
        with pytest.raises(ds.ConversionError, match="pass through") as raised:
            differentiated(make(X))
        assert raised.value.at.file == __file__


@pytest.mark.parametrize("name", ["array", "number"])
def test_what_a_host_call_makes_of_the_argument_does_not_come_back_as_a_constant(name):
    outside = types.SimpleNamespace(array=np.zeros(4), number=0.0)

    def keep(y):
        outside.array[:] = y
        outside.number = float(y[0])

    def function(x):
        ds.jit.host_call(keep, x * x)
        return (x * getattr(outside, name)).sum()

    function(X)  # So the next write changes nothing.
    with pytest.raises(ds.ConversionError):
        ds.value_and_grad(function)(X)
    assert_allclose(ds.value_and_grad(lambda x: ds.jit.host_call(keep, x * x) or x @ x)(X)[1], 2 * X)
