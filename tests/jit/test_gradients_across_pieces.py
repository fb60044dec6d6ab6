"""`value_and_grad` of functions that cannot be converted whole, against finite differences."""

import collections
import contextlib
import dataclasses
import functools
import heapq
import itertools
import json
import math
import zlib

import numpy as np
import pytest
import scipy.interpolate
import scipy.ndimage
import scipy.optimize
import scipy.signal
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import dy2static as ds
from support import cut_programs

pytestmark = pytest.mark.filterwarnings("ignore:A function runs eagerly")

X = np.array([0.3, 1.25, 0.7, 2.1])


def foreign(*_):
    """No trace gets through it, and it does not change what it is given."""
    return zlib.crc32(b"")


def slopes(function, x, h=1e-6):
    return np.array([(function(x + h * e) - function(x - h * e)) / (2 * h) for e in np.eye(len(x))])


def loops_around_a_cut(x):
    u = x.copy()
    for _ in range(3):
        for i in range(1, len(u) - 1):
            u[i] += 0.2 * (u[i - 1] - 2 * u[i] + u[i + 1] ** 2)
        foreign(u)
    return np.sum(u**2)


def views_and_writes(x):
    table = np.zeros((3, 4))
    row, column = table[1], table.T[2]
    foreign()
    row[:] = x * x
    foreign()
    column += x[:3] + foreign()
    table[0, 0 + foreign()] = x[3]
    table[1, 1] = 5.0 + foreign()
    x[0] = table[1, 2]
    return (table * np.arange(12).reshape(3, 4)).sum() + np.broadcast_to(x, (2 + foreign(), 4)).prod()


def recursion(x):
    def merge(part):
        if len(part) == 1 or part.sum() < 0.5:
            return part[0] ** 2
        return math.sin(merge(part[: len(part) // 2])) * merge(part[len(part) // 2 :]) + foreign()

    return merge(x)


def sets_and_keys(x):
    distinct = {float(each) * 2 for each in x}
    by_size = {round(each + 0.2): each for each in sorted(distinct)}
    return sum(key * value for key, value in by_size.items()) + max(distinct) * min(x)


def iteration(x):
    a, (b, c), *rest = x[0] + foreign(), x[1:3], *x[2:]
    pairs = [p * q for p, q in zip(x, reversed(x), strict=True) if not foreign()]
    mapped = functools.reduce(lambda s, t: s * t + foreign(), map(math.cos, x))
    return a * b * c + rest[1] + sum(each + foreign() for each in pairs) + mapped + list(itertools.chain(x))[1]


def queues(x):
    heap, queue = [], collections.deque(x[: 2 + foreign()])
    for each in x:
        heapq.heappush(heap, (-each + foreign(), str(foreign())))
    queue.extend(x * (3 + foreign()))
    return heapq.heappop(heap)[0] * queue.popleft() * queue.pop()


class Spring:
    def __init__(self, k):
        self.k, self.energy = k + foreign(), 0.0

    @property
    def period(self):
        return 1 / np.sqrt(self.k) + foreign()

    def __add__(self, other):
        return Spring(self.k + other.k)

    def __iter__(self):
        yield self.k * 2
        yield self.period

    def __enter__(self):
        self.k *= 3 + foreign()

    def __exit__(self, *_):
        self.energy += self.k


@dataclasses.dataclass
class Point:
    x: float
    y: np.ndarray


def objects(x):
    both, point = Spring(x[0]) + Spring(x[1]), Point(x[2] + foreign(), x)
    with both:
        both.k -= x[2] + foreign()
    first, second = both
    return first * second + both.energy * point.x + point.y[3 + foreign()]


class Model:
    scale = 0.0


def state_that_already_holds_the_value(x):
    Model.scale = float(x[0]) * 2
    foreign()
    return Model.scale * x[1]


def only_an_order_is_foreign(x):
    order = scipy.stats.rankdata(x).astype(int) - 1
    return np.sum(x[order] * np.arange(4.0) ** 2)


def a_foreign_result_is_only_shown(x):
    label = f"{scipy.stats.skew(x):.2f}"
    return np.sum(np.exp(x)) + foreign(label) + scipy.stats.skew([1.0, 2.0, 5.0]) * x[0]


def a_list_that_grows(x):
    kept = []
    for i in range(30):
        kept.append(x[i % 4] * (i + foreign()))
    return np.sum(np.array(kept) ** 2)


def a_handler(x):
    try:
        y = np.linalg.solve(np.zeros((4, 4 + foreign())), x)
    except np.linalg.LinAlgError:
        y = x * x
    return y.sum()


def a_rare_cut(x):
    total = 0.0
    for i in range(200):
        total = total * 0.99 + x[i % 4] ** 2
        if i % 50 == 7:
            total += foreign(total) + total * x[0]
    return total


@ds.autograd.custom_op
def cube_root(a):
    return np.array([scipy.optimize.brentq(lambda t, each=each: t**3 - each, 0, 9, xtol=1e-14) for each in a])


@cube_root.vjp
def cube_root_vjp(grad, out):
    return grad / (3 * out**2)


def a_custom_op(x):
    foreign()
    return np.sum(cube_root(x * 2) * x)


CASES = [loops_around_a_cut, views_and_writes, recursion, sets_and_keys, iteration, queues, objects, a_list_that_grows]
CASES += [state_that_already_holds_the_value, only_an_order_is_foreign, a_foreign_result_is_only_shown, a_handler]
CASES += [a_rare_cut, a_custom_op]


@pytest.mark.parametrize("function", CASES, ids=lambda each: each.__name__)
def test_the_gradient_survives(function, monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "native" if function is loops_around_a_cut else "numpy")
    differentiated = ds.value_and_grad(function)
    for x in (X, X, X[::-1] * 1.1):
        written, expected = x.copy(), x.copy()
        value, gradient = differentiated(written)
        assert_allclose(value, function(expected))
        assert_allclose(written, expected)
        assert_allclose(gradient, slopes(function, x), rtol=1e-5, atol=1e-6)
        function(x.copy())
    assert differentiated._fallback.skeletons


@functools.lru_cache
def cached(value):
    return math.exp(value) + foreign()


def in_place(x):
    out = np.zeros(4)
    scipy.ndimage.uniform_filter1d(x, 2, output=out)
    return out.sum()


def through_a_file(x):
    text = json.dumps(list(x))
    return sum(json.loads(text))


def through_a_callback(x):
    seen = []
    scipy.optimize.brentq(lambda t: seen.append(t * x[0]) or t - 1 + foreign(), 0, 3)
    return seen[-1]


NO_DERIVATIVE = [
    lambda x: np.sum(scipy.stats.zscore(x) ** 3),
    lambda x: scipy.optimize.toms748(lambda t: t**3 - x[0], 0, 2),
    lambda x: scipy.optimize.minimize_scalar(lambda t: (t - x[1]) ** 2).x,
    lambda x: float(scipy.interpolate.KroghInterpolator([0, 1, 2, 3], x)(1.5)),
    lambda x: float(f"{x[0]}") + foreign(),
    lambda x: np.abs(scipy.signal.hilbert(x)).sum(),
    lambda x: cached(x[0]),
    lambda x: ds.value_and_grad(loops_around_a_cut)(x)[1].sum(),
    in_place,
    through_a_file,
    through_a_callback,
]


@pytest.mark.parametrize("function", NO_DERIVATIVE)
def test_a_result_that_depends_on_a_foreign_call_is_an_error_with_its_line_and_a_fix(function):
    differentiated, first = ds.value_and_grad(function), function.__code__.co_firstlineno
    for _ in range(2):
        with pytest.raises(ds.ConversionError, match=r"(?s)pass through.*custom_op") as raised:
            differentiated(X)
        assert raised.value.at.file == __file__ and 0 <= raised.value.at.line - first <= 2


def test_arguments_of_every_form_and_an_alias_that_is_not_differentiated():
    def loss(params, alias, scale):
        foreign()
        return (params["w"] * alias).sum() * params["b"][0] * scale, foreign()

    (_, aux), (found, of_scale) = ds.value_and_grad(loss, (0, 2), True)({"w": X, "b": (2.0,)}, X, np.float32(3))
    assert_allclose(found["w"], X * 6)
    assert found["b"] == pytest.approx((3 * X @ X,)) and type(found["b"][0]) is float and aux == 0
    assert of_scale == pytest.approx(2 * X @ X) and type(of_scale) is np.float32


def test_tensors_and_what_leaves_them_as_numbers():
    layer = ds.nn.Linear(4, 1).to(dtype="float64")

    def loss(x):
        y = ds.tanh(layer(x)).sum() + foreign()
        return y * float(x[0] + foreign()) + ds.to_tensor(x[1].item() ** 2 + foreign(), "float64")

    value, found = ds.value_and_grad(loss)(ds.to_tensor(X))
    assert_allclose(found.numpy(), slopes(lambda x: float(loss(ds.to_tensor(x))), X), rtol=1e-5, atol=1e-8)
    assert layer.weight.grad is None
    with pytest.raises(ds.ConversionError, match="has been cut"):
        value.backward()


def test_effects_happen_once(tmp_path, capsys):
    def loss(x, log):
        print("begin")
        for i in range(2):
            x = np.sin(x)
            np.savetxt(tmp_path / "x", x)
            log.append(foreign(i))
        return x.sum()

    _, found = ds.value_and_grad(loss)(X, log := [])
    assert capsys.readouterr().out == "begin\n" and log == [0, 0]
    assert_array_equal(np.loadtxt(tmp_path / "x"), np.sin(np.sin(X)))
    assert_allclose(found, np.cos(np.sin(X)) * np.cos(X))


def test_writes_before_an_error_that_python_handles_are_not_taken_for_constants():
    def loss(x):
        u = np.zeros(4 + foreign())
        with contextlib.suppress(IndexError):
            foreign()
            for i in range(int(x[3] * 10)):
                u[i] = x[i] ** 2
        return u.sum()

    with contextlib.suppress(ds.ConversionError):
        assert_allclose(ds.value_and_grad(loss)(X)[1], 2 * X)


@pytest.mark.parametrize("seed", [0, 1, 20])
def test_generated_programs_with_cuts_agree_in_values_writes_and_gradients(seed):
    assert cut_programs.check(cut_programs.program_from(seed), "numpy").kind == "equal"
