"""Things that published NumPy code does, each beside NumPy itself."""

import decimal
import math

import numpy as np
import pytest
from scipy import stats

import dy2static as ds
from support.plain import agrees, assert_same, like_numpy

X = np.array([0.5, -1.0, 2.0, 3.5, -0.25])
JUMBLED = np.cos(np.arange(50.0) ** 2)


def host_calls(converted):
    return sum(each.op.name == "host" for each in converted.main_program.blocks[0].walk())


@like_numpy((JUMBLED, JUMBLED[::3] / 2), (np.sort(JUMBLED), X), (JUMBLED, X[:0]))
def test_a_search_for_several_keys_is_numpys_even_out_of_order(table, keys):
    return np.searchsorted(table, keys), table.searchsorted(keys, "right")


@like_numpy((X,), (X[1],))
def test_an_array_takes_no_new_attribute(x):
    y = x * 2
    try:
        y.label = "doubled"
    except AttributeError as error:
        return y, str(error)


@like_numpy((X, 0.0), (X, 9.0), (X, 3.0), (X, 8.0))
def test_a_list_that_may_be_empty_is_an_index_or_a_vector(x, level):
    places = [i for i in range(len(x)) if x[i] > level]
    heights = [each for each in x if each > level]
    x[places] = 7.0
    return x[places], np.take(x, places), np.array(heights), np.sum(heights), np.array(places, np.int32)


@pytest.mark.filterwarnings("ignore:.*empty list")
@pytest.mark.parametrize("item", [lambda x, i: i, lambda x, i: x * i])
def test_an_empty_list_of_anything_else_is_left_to_numpy_even_after_a_write(item):
    def collect(x):
        x += 1
        return np.array([item(x, i) for i in range(len(x)) if x[i] > 0])

    converted = ds.to_static(collect)
    for start in (X, X - 9):
        ours, theirs = start.copy(), start.copy()
        assert_same((converted(ours), ours), (collect(theirs), theirs))


def test_methods_of_constant_decimals_follow_the_context():
    def scaled(x, width):
        return x * int(decimal.Decimal(width).quantize(decimal.Decimal(1)))

    converted = agrees(scaled, (X, 2.5))
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        assert_same(converted(X, 2.5), X * 3)


def test_an_assertion_of_numpys_is_made_when_it_is_reached():
    def shares(x):
        for i in range(len(x)):
            np.testing.assert_allclose(abs(x[i]), x[i], err_msg=f"at {x[i]}")
            x[i] += 1
        return x / x.sum()

    converted, x = agrees(shares, (abs(X),)), X.copy()
    with pytest.raises(AssertionError, match=r"at -1\.0"):
        converted(x)
    assert x.tolist() == [1.5, *X[1:]]


def test_math_on_plain_numbers_needs_no_python():
    def arcs(x):
        return sum(math.acos(x / n) + math.hypot(x, n) for n in range(1, 4))

    assert host_calls(agrees(arcs, (0.1,), (0.2,), (0.3,), (0.4,))) == 0


def test_a_long_loop_on_changing_numbers_is_not_unrolled_first():
    def fall(height):
        time, heights = 0.0, []
        while time < 3:
            height, time = height - 0.01 / height**2, time + 0.01
            heights.append(height)
        return np.array(heights)

    converted = agrees(fall, (5.0,), (6.0,), (7.0,), (8.0,))
    assert sum(each.op.name == "pow" for each in converted.main_program.blocks[0].walk()) < 12


def from_distributions(x, rng):
    found = [stats.norm.rvs(x[0], 2.0, len(x)), stats.gamma.rvs(2.0, scale=abs(x), size=(2, len(x))), stats.t.rvs(3)]
    found += [stats.poisson.rvs(3.0), stats.binom.rvs(9, 0.5, 1, 4), stats.norm.rvs(size=1, random_state=rng)]
    found += [stats.uniform.rvs(size=2, random_state=7), stats.expon.rvs(random_state=rng), np.random.rand()]
    return *found, stats.multivariate_normal.rvs(x[:2], np.eye(2), 3), stats.multivariate_normal.rvs(x[:2])


@pytest.mark.cpu_only
def test_scipys_distributions_draw_the_same_stream():
    def stream(function):
        np.random.seed(0)
        rng = np.random.default_rng(0)
        return [function(X + shift, rng) for shift in range(2)], np.random.rand(), rng.random()

    assert_same(stream(ds.to_static(from_distributions, full_graph=True)), stream(from_distributions))


def test_a_gradient_through_the_parameters_of_rvs_is_refused():
    with pytest.raises(ds.ConversionError, match="random draw"):
        ds.value_and_grad(lambda x: stats.norm.rvs(x[0], size=3).sum())(X)
