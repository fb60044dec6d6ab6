"""Checks of the transformations on any function of float arrays or tensors, against reverse mode and against a loop."""

import numpy as np

import dy2static as ds

from .library_table import reals


def interpreted(function):
    return ds.to_static(function, backend="numpy", full_graph=True)


def as_array(value):
    return value.numpy() if isinstance(value, ds.Tensor) else np.asarray(value)


def directions(point, seed):
    random = np.random.default_rng(seed)
    like = ds.to_tensor if isinstance(point[0], ds.Tensor) else np.asarray
    return [like(random.normal(size=tuple(x.shape))) for x in point]


def scalar(function, xp):
    """A function of a list, to which every float of `function` adds. That gets copies, which it may write to."""

    def total(point):
        every = xp.concat(reals(function(*[x.clone() if xp is ds else x.copy() for x in point])))
        return (xp.sin(every * 0.1 + 0.3) * xp.cos(xp.arange(every.shape[0], dtype="float64"))).sum()

    return total


def dot(first, second):
    return sum([(a * b).sum() for a, b in zip(first, second, strict=True)])


def assert_modes_agree(total, point, order=1, may_be_nan=False, rtol=1e-9):
    """Of a derivative along a direction. For `order` 2, forward mode over reverse against reverse over each."""
    along, across = directions(point, 0), directions(point, 1)

    def by_reverse(function, direction):
        return lambda at: dot(ds.value_and_grad(function)(at)[1], direction)

    def by_forward(function, direction):
        return lambda at: ds.jvp(function)((at,), (direction,))[1]

    inner = total if order == 1 else by_reverse(total, across)
    others = [by_forward(inner, along), *[by_reverse(by_forward(total, across), along)] * (order == 2)]
    expected = float(interpreted(by_reverse(inner, along))(point))
    for other in others:
        found = float(interpreted(other)(point))
        if not (may_be_nan and np.isnan([found, expected]).any()):
            np.testing.assert_allclose(found, expected, rtol, rtol, equal_nan=False)
