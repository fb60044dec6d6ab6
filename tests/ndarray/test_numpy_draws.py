"""A seeded stream is the same with the decorator as without."""

import random

import numpy as np
import pytest

import dy2static as ds
from support.plain import assert_same, without_reruns

pytestmark = pytest.mark.cpu_only


def from_the_global_state(x):
    found = [np.random.rand(), np.random.randn(2, len(x)), np.random.randint(5), np.random.normal(x, 2.0)]
    np.random.shuffle(x)
    found += [np.random.choice(x, 2, replace=False), np.random.choice(7), np.random.permutation(3), np.random.choice(x)]
    return [*found, np.random.uniform(size=2), np.random.poisson(3.0, (2,)), np.random.multinomial(5, [0.5, 0.5])]


def from_generators(x, given):
    own = np.random.default_rng(3)
    found = [own.random(), given.integers(9), own.standard_normal(x.shape, dtype=np.float32), given.permutation(x)]
    return [*found, own.multivariate_normal(x, np.eye(len(x)), 2), np.random.RandomState(1).rand(2), given.choice(x)]


def walk(x):
    steps, own = 0, np.random.default_rng(1)
    while abs(x[0]) < 4:
        x[random.randrange(2)] += random.choice([-1.0, 1.0]) if np.random.rand() < 0.8 else np.random.normal()
        steps += 1 + (own.random() < random.random())
    return steps, random.gauss(0, 1)


def stream(function, needs_generator):
    np.random.seed(0), random.seed(0)
    found = []
    for seed in range(3):
        x, rng = np.array([0.5, 1.5, 2.5]), np.random.default_rng(seed)
        found += [function(x, *[rng] * needs_generator), x, rng.random()]
    return [*found, np.random.rand(), random.random()]


@pytest.mark.parametrize("function", [from_the_global_state, from_generators, walk])
def test_the_stream_is_the_same(function, executor):
    converted = ds.to_static(function, full_graph=True)
    with without_reruns():
        assert_same(stream(converted, function is from_generators), stream(function, function is from_generators))
    assert converted.get_traced_count() == 1


def test_a_call_that_fails_draws_once():
    def fails(x):
        x[0] = np.random.rand()
        return x[np.random.randint(5, 9)]

    def aftermath(function):
        np.random.seed(0)
        with pytest.raises(IndexError):
            function(x := np.zeros(2))
        return x, np.random.rand()

    assert_same(aftermath(ds.to_static(fails, full_graph=True)), aftermath(fails))


def test_a_gradient_through_a_draw_is_refused():
    with pytest.raises(ds.ConversionError, match="through a random draw"):
        ds.value_and_grad(lambda x: np.random.normal(x).sum())(np.ones(2))
