"""Random numbers: repeatable, and distributed as promised."""

import math

import numpy as np
import pytest

import dy2static as ds

COUNT = 20_000


def test_a_seed_repeats_the_whole_sequence():
    def draws(seed):
        ds.seed(seed)
        return [ds.rand([3]).tolist(), ds.rand([3]).tolist(), ds.randn([3]).tolist()]

    assert draws(1) == draws(1) != draws(2)
    assert not set(draws(1)[0]) & set(draws(1)[1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (lambda dtype: ds.rand([COUNT], dtype), lambda x: x),
        (lambda dtype: ds.uniform([COUNT], dtype, -2, 6), lambda x: (x + 2) / 8),
        (lambda dtype: ds.randn([COUNT], dtype), lambda x: 0.5 + 0.5 * math.erf(x / math.sqrt(2))),
        (lambda dtype: ds.normal(ds.ones([COUNT], dtype), 3), lambda x: 0.5 + 0.5 * math.erf((x - 1) / math.sqrt(18))),
    ],
)
def test_distribution(draw, cdf, dtype):
    ds.seed(0)
    sample = draw(dtype)
    levels = np.array([cdf(x) for x in sorted(sample.tolist())])
    assert sample.dtype == dtype
    # The Kolmogorov-Smirnov bound that a true sample exceeds once in a thousand.
    assert np.abs(levels - (np.arange(COUNT) + 0.5) / COUNT).max() < 1.95 / math.sqrt(COUNT)


def test_randint_covers_its_half_open_range_evenly():
    ds.seed(0)
    values, counts = np.unique(ds.randint(-2, 3, [COUNT]).numpy(), return_counts=True)
    assert values.tolist() == [-2, -1, 0, 1, 2]
    assert np.abs(counts - COUNT / 5).max() < 4 * math.sqrt(COUNT * 0.2 * 0.8)
