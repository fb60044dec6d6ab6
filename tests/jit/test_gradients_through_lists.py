"""A list whose length only a piece knows keeps the gradients of its items."""

import zlib

import numpy as np
import pytest

import dy2static as ds
from support.plain import central_differences

pytestmark = pytest.mark.filterwarnings("ignore:A function runs eagerly")
X = np.array([0.3, -1.25, 0.7, 2.1])


def scalars(x):
    return [each**2 for each in x if each > 0]


def floats(x):
    return [float(each) ** 3 for each in x if each > 0]


def pairs(x):
    return [(i, each * x[0]) for i, each in enumerate(x) if each > 0]


def rows(x):
    return [each * x for each in x if each > 0]


def table(x):
    side = int(x[3])
    cells = [[0.0 for _ in range(side + 1)] for _ in range(side)]
    for i in range(side):
        for j in range(side):
            cells[i][j] = np.hypot(x[i], x[j] + 1)
    return cells


@pytest.mark.parametrize("collect", [scalars, floats, pairs, rows, table])
def test_the_items_keep_their_gradients(collect, monkeypatch):
    def loss(x):
        items = collect(x)
        zlib.crc32(type(items).__name__.encode())
        return np.sum(np.sin(np.array(items)))

    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    gradient = ds.value_and_grad(loss)(X)[1]
    np.testing.assert_allclose(gradient, central_differences(loss, (X,), 0), rtol=1e-5, atol=1e-7)
