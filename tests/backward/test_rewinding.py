"""Gradients of loops that undo their writes, against central differences of the NumPy function."""

import numpy as np
import pytest

import dy2static as ds
from dy2static.backward import rewinding

N = 24


def factorise(a):
    a = a @ a.T + N * np.eye(N)
    for i in range(N):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return np.sin(a).sum()


def under_branches(a):
    a = a.copy()
    for i in range(1, N):
        if a[i, 0] > 0:
            a[i, i] += np.tanh(a[i] @ a[i - 1])
            for j in range(i):
                a[j, 0] *= np.cos(a[j] @ a[:, i])
        elif a[i, 1] > 0:
            a[0, :2] = np.sin(a[:, i] * a[i]).sum()
    a[1] *= a[2]
    return (a * a).sum()


def a_slice_outlasts_a_write(a):
    a, total, i = a.copy(), 0.0, 0
    while total < 20 and i < N:
        before = a[i].copy()
        a[i, i] = np.tanh(a[i] @ a[:, i])
        total += np.abs(np.sin(before * a[i])).mean()
        a[i, 0], a[0, i] = a[0, i], a[i, 0]
        i += 1
    return total + a[-1, -1]


def the_whole_is_read(a):
    x, y = a[0].copy(), a[0].copy()
    for i in range(3 * N):
        x[i % N] = np.tanh(a[i % N] @ x + np.sum(x * y))
        y[(i + 1) % N] -= 0.1 * np.sin(y @ x)
    return x @ y


@pytest.mark.parametrize("function", [factorise, under_branches, a_slice_outlasts_a_write, the_whole_is_read])
@pytest.mark.parametrize("route", ["numpy", "native", "checkpoints"])
def test_the_gradient_is_the_slope(function, route, monkeypatch):
    undone, writes = rewinding.undone, []
    monkeypatch.setattr(rewinding, "undone", lambda write, forward: writes.append(write) or undone(write, forward))
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "native" if route == "native" else "numpy")
    if route == "checkpoints":
        monkeypatch.setenv("DY2STATIC_CHECKPOINT_MB", "0.001")
    a, *directions = np.random.default_rng(0).normal(size=(4, N, N)) / 3
    value, gradient = ds.value_and_grad(lambda a: function(a))(a)
    np.testing.assert_allclose(value, function(a), 1e-10)
    for direction in directions:
        slope = (function(a + 1e-7 * direction) - function(a - 1e-7 * direction)) / 2e-7
        np.testing.assert_allclose(np.vdot(gradient, direction), slope, 1e-5)
    assert writes


@pytest.mark.parametrize("shape", [(3000,), (60, 70), (45, 46, 47)])
def test_the_gradient_of_a_stencil_adds_its_windows_in_one_pass(shape):
    def shifted(axis, by):
        return tuple(slice(1 + by * (i == axis), n - 1 + by * (i == axis)) for i, n in enumerate(shape))

    windows = [shifted(0, 0), *(shifted(axis, by) for axis in range(len(shape)) for by in (-1, 1))]
    x, weights = np.random.default_rng(0).normal(size=(2, *shape))

    def total(x):
        return sum((x[each] * (i + 1) * weights[windows[0]]).sum() for i, each in enumerate(windows))

    expected = np.zeros(shape)
    for i, each in enumerate(windows):
        expected[each] += (i + 1) * weights[windows[0]]
    np.testing.assert_allclose(ds.value_and_grad(total)(x)[1], expected, rtol=0, atol=1e-13)
