"""What a piece leaves to the code after a cut shares its memory and its gradients as it did."""

import gc
import zlib

import numpy as np
import pytest
import scipy.interpolate
from numpy.testing import assert_allclose

import dy2static as ds
from dy2static.jit import worth
from support.eager import assert_same, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:A function runs eagerly")

X = np.array([1.2, 1.9, 0.5, 1.7])


@pytest.fixture(autouse=True)
def every_piece_pays(monkeypatch):
    monkeypatch.setattr(worth, "pays", lambda *_: True)
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")


def foreign():
    """No trace gets through it."""
    return zlib.crc32(b"")


class Point:
    def __init__(self, x):
        self.x = x


def chosen_by_a_branch(x):
    a, b = x * 2, x * 3
    chosen = a if x[0] > 1 else b
    foreign()
    chosen[0] = -1.0
    return a, b, chosen is a


def kept_in_a_loop(x):
    best = x = x * 1
    for i in range(int(x[1] * 4)):
        x = x * 0.9 + i % 3
        if x.sum() > best.sum():
            best = x
    foreign()
    best[0] = -1.0
    return x, best


def a_view_that_comes_first(x):
    whole = x * 2
    part = whole[1:]
    foreign()
    part[0] = -1.0
    return whole


def overlapping_views(x):
    whole = x * 2
    left, right = whole[:3], whole[1:]
    foreign()
    left[1] = -1.0
    return right


def chosen_in_a_callee(x):
    def pair():
        a = x * 2
        return a, a if x[0] > 1 else -a

    a, b = pair() if foreign() == 0 else None
    b[foreign()] = -1.0
    return a


def an_error_that_carries_a_number(x):
    try:
        foreign()
        raise ValueError(x[0] * 2)
    except ValueError as error:
        return error.args[0]


def the_last_of_a_history(x):
    history = []
    foreign()
    while x.max() > 0.1:
        x = x * 0.5
        history.append(x)
    foreign()
    x[0] = -1.0
    return history[-1]


def selected_objects(x):
    points = [Point(each) for each in x]
    chosen = [each for each in points if each.x > 1]
    foreign()
    for each in chosen:
        each.x = foreign()
    return [each.x for each in points]


def a_chosen_row(x):
    table = [[float(a * b) for a in x] for b in x]
    row = table[int(x[0])]
    foreign()
    row[0] = -1.0
    return table


def two_losses(x):
    x = ds.to_tensor(x, stop_gradient=False)
    foreign()
    first, second = (x * x).sum(), (x * 3).sum()
    foreign()
    first.backward()
    foreign()
    second.backward()
    return x.grad


def windows(x):
    y = x * 2
    foreign()
    pairs = np.lib.stride_tricks.sliding_window_view(y, 2)
    foreign()
    y *= x
    return pairs.sum(axis=0)


def a_diagonal(x):
    table = np.outer(x, x)
    diagonal = np.einsum("ii->i", table)
    foreign()
    diagonal *= 2
    return table


def a_gradient_for_what_a_piece_made(x):
    x = ds.to_tensor(x, stop_gradient=False)
    foreign()
    hidden = x * 2
    loss = (hidden * hidden).sum()
    foreign()
    return ds.grad(loss, hidden)[0]


def a_hook_on_what_a_piece_made(x):
    x, seen = ds.to_tensor(x, stop_gradient=False), []
    foreign()
    hidden = x * 2
    loss = (hidden * hidden).sum()
    foreign()
    hidden.register_hook(seen.append)
    loss.backward()
    return seen


ON_BOTH = [chosen_by_a_branch, kept_in_a_loop, a_view_that_comes_first, overlapping_views, chosen_in_a_callee]
ON_BOTH += [an_error_that_carries_a_number, the_last_of_a_history]
ON_ARRAYS = [windows, a_diagonal, a_gradient_for_what_a_piece_made, a_hook_on_what_a_piece_made]
ON_ARRAYS += [selected_objects, a_chosen_row, two_losses]


@pytest.mark.parametrize(
    ("function", "make"),
    [*((each, np.array) for each in ON_BOTH + ON_ARRAYS), *((each, ds.to_tensor) for each in ON_BOTH)],
)
def test_it_does_what_it_did(function, make):
    converted = ds.to_static(function)
    for x in (X, X * 0.5, X[::-1], X * 1.3):
        assert_same(snapshot(converted(make(x))), snapshot(function(make(x))))


def test_buffers_that_are_swapped_stay_in_one_piece():
    def relax(x):
        u, v = x * 2, x * 3
        for _ in range(301):
            v[1:] = 0.5 * (u[:-1] + v[1:])
            u, v = v, u
        foreign()
        return u, v

    (piece,) = ds.jit.explain(ds.to_static(relax), X).pieces
    assert piece.is_compiled


def test_names_like_those_that_see_variables_do_not_prevent_pieces():
    layer = ds.nn.Dropout(0.5)

    def predict(x):
        layer.eval()
        foreign() + len(vars(layer))
        return (layer(x) ** 2).sum()

    assert_allclose(ds.value_and_grad(predict)(ds.to_tensor(X))[1].numpy(), 2 * X)


def test_a_spline_is_guarded_by_what_its_slots_hold():
    converted = ds.to_static(lambda spline, x: spline(1.5) * x, full_graph=True)
    for scale in (1, 2):
        spline = scipy.interpolate.CubicSpline(np.arange(4.0), X * scale)
        assert_allclose(converted(spline, X), spline(1.5) * X)


def test_a_finalizer_runs_once_for_each_call():
    events = []

    class Noisy:
        def __del__(self):
            events.append("gone")

    converted = ds.to_static(lambda x: Noisy() and x * 2)
    for _ in range(3):
        converted(X)
    gc.collect()
    assert len(events) == 3


def test_a_row_of_a_long_table_is_itself():
    table = [[float(i + j) for i in range(20)] for j in range(20)]
    converted = ds.to_static(lambda x, table, row: (x * 2, row is table[3]), full_graph=True)
    assert [converted(X, table, row)[1] for row in (table[3], list(table[3]), table[3])] == [True, False, True]
