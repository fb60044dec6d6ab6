"""Arrays from outside are written where they lie, and only at the elements that the function names."""

import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dy2static as ds


def everything(a, rows, step):
    before = a.copy()
    a[0, 1] = 1
    a[1:, ::-2] += a[:-1, ::2]
    a[rows] = a[rows[::-1]]
    a[rows, 1:3][0] = 0  # A copy.
    a[None, rows, rows] = 0
    a.T[2, rows] = 1
    a[:: step[0], 0] = 1
    a[a > before] = 0
    np.add.at(a, (rows, rows[::-1]), 1)
    np.maximum.at(a, (rows, 2), a[0, :2].copy())
    np.add(a, 1, out=a, where=before > 0, casting="unsafe")
    np.fill_diagonal(a, 1)
    np.put(a, rows + 5, 0)
    for i in range(step[0] * 5):
        old = a[i % 4].copy()
        a[i % 4] = a[(i + 1) % 4]
        a[(i + 1) % 4] = old
    return before, a.sum()


def misaligned(dtype):
    return np.ndarray((4, 4), dtype, bytearray(129), 1)


LAYOUTS = {
    "dense": lambda dtype: np.zeros((4, 4), dtype),
    "fortran": lambda dtype: np.zeros((4, 4), dtype, order="F"),
    "strided": lambda dtype: np.zeros((9, 9), dtype)[7::-2, 1::2],
    "misaligned": misaligned,
}


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [*((each, "float64") for each in LAYOUTS), ("dense", "int16"), ("strided", "uint32"), ("dense", "uint64")],
)
def test_every_kind_of_write(executor, layout, dtype):
    ours, theirs = LAYOUTS[layout](dtype), LAYOUTS[layout](dtype)
    ours[...] = theirs[...] = (np.arange(16).reshape(4, 4) * 7 % 5 - 1).astype(dtype)
    given = np.array([3, 1]), np.array([2])
    np.testing.assert_equal(ds.to_static(everything, full_graph=True)(ours, *given), everything(theirs, *given))
    assert_array_equal(ours if ours.base is None else ours.base, theirs if theirs.base is None else theirs.base)


def through_views(a, flags, cell, i):
    a.reshape(-1)[i[0]] = 9
    a[1].reshape(2, 2)[:, 1] = -1
    a[1:3].ravel()[a[1:3].ravel() > 5] = 3
    flags[i[0] % 3 :: 2] = ~flags[0]
    cell[...] += a.sum()
    return flags.sum(), cell * 2


def test_reshaped_views_bools_and_scalars(executor):
    results = []
    for function in (through_views, ds.to_static(through_views, full_graph=True)):
        given = np.arange(12.0).reshape(3, 4), np.zeros(5, bool), np.array(1.0), np.array([7])
        results.append((function(*given), given))
    np.testing.assert_equal(*results)


def shift(source, target):
    kept = source.copy()
    for i in range(len(target)):
        target[i] = source[i] + 1
    return kept, source.sum()


@pytest.mark.parametrize(
    "views",
    [
        lambda base: (base[:12], base[1:13]),
        lambda base: (base.view(np.int64)[:12], base[1:13]),
        lambda base: (base[:12], np.lib.stride_tricks.as_strided(base[3:], (12,), (0,))),
    ],
)
def test_overlapping_arguments_see_each_others_writes(executor, views):
    ours, theirs = np.zeros(16), np.zeros(16)
    np.testing.assert_equal(ds.to_static(shift, full_graph=True)(*views(ours)), shift(*views(theirs)))
    assert_array_equal(ours, theirs)


def test_two_maps_of_one_file(executor, tmp_path):
    np.zeros(13).tofile(path := tmp_path / "values")
    source, target = np.memmap(path, float, "r", shape=12), np.memmap(path, float, "r+", offset=8)
    ds.to_static(shift, full_graph=True)(source, target)
    assert np.fromfile(path).tolist() == list(range(13))


@pytest.mark.parametrize("order", "CF")
def test_one_element_costs_no_copy(order):
    @ds.to_static(full_graph=True, backend="numpy")
    def bump(a, i):
        a[i[0], 1] += 1
        a[0, 0] = a[i[0], 1] * 2

    a, i = np.zeros((1000, 1000), order=order), np.array([5])
    bump(a, i)
    tracemalloc.start()
    bump(a, i)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (a[5, 1], a[0, 0], peak < a.nbytes / 100) == (2, 4, True)


def test_threads_fill_parts_of_one_array():
    @ds.to_static(full_graph=True, backend="native")
    def settle(out, owner, me):
        for _ in range(300):
            out[owner == me[0]] = np.cos(out[owner == me[0]])
            np.add(out, 1, out=out, where=owner == me[0])

    def work(function, out):
        return [threading.Thread(target=function, args=(out, owner, np.array([me]))) for me in range(3)]

    owner, ours, theirs = np.arange(3000) % 3, np.zeros(3000), np.zeros(3000)
    settle(np.zeros(3000), owner, np.array([0]))
    threads = work(settle, ours) + work(settle.dygraph_function, theirs)
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert_allclose(ours, theirs)


def test_a_chosen_view_is_returned_as_that_view(executor):
    @ds.to_static(full_graph=True)
    def choose(a, b, c):
        a[0] += 1
        return (a if c[0] else b), (b[1:] if c[0] else a[::2])

    for flag in (True, False):
        a, b = np.zeros(4), np.zeros(3)
        whole, view = choose(a, b, np.array([flag]))
        assert whole is (a if flag else b) and view.base is (b if flag else a)


def test_the_gradient_passes_through_an_outside_buffer(executor):
    buffer = np.zeros(12)

    def f(x):
        buffer[0] = x[0]
        for i in range(1, 12):
            buffer[i] = np.sin(buffer[i - 1]) * x[1]
            buffer[i - 1] *= x[0]
        return (buffer * buffer).sum()

    x = np.array([0.7, 1.3])
    slopes = [(f(x + 1e-6 * e) - f(x - 1e-6 * e)) / 2e-6 for e in np.eye(2)]
    expected = f(x), buffer.copy()
    buffer[:] = 0
    value, gradient = ds.value_and_grad(f)(x)
    assert_allclose(gradient, slopes, rtol=1e-6)
    assert_allclose([value, *buffer], [expected[0], *expected[1]])


@pytest.mark.filterwarnings("ignore:This call ran in NumPy")
def test_an_integer_that_outgrows_the_program_takes_back_its_stores(executor):
    def factorials(out, n):
        product = 1
        for i in range(int(n[0])):
            product *= i + 1
            out[i] += product % 1000003

    ours, theirs = np.zeros(30), np.zeros(30)
    ds.to_static(factorials)(ours, np.array([30]))
    factorials(theirs, np.array([30]))
    assert_array_equal(ours, theirs)


def test_a_training_step_writes_to_an_array_too(executor):
    def step(weight, batch, seen):
        loss = (weight * ds.to_tensor(batch)).square().sum()
        batch *= 2
        seen[0] += 1
        return loss

    results = []
    for function in (step, ds.to_static(step, full_graph=True)):
        weight, batch, seen = ds.to_tensor([1.0, 2.0], stop_gradient=False), np.ones(2, "float32"), np.zeros(1)
        loss = function(weight, batch, seen)
        written = batch.copy()
        batch[:] = 0
        loss.backward()
        results.append((weight.grad.numpy(), written, seen))
    np.testing.assert_equal(*results)


def whole_updates(a, b):
    a += b
    a *= a
    a[:] = np.minimum(a, a[:, 1:2] + a[2])
    a -= a.mean(axis=1, keepdims=True)
    a[:] = a.T + 1
    a[:] = a[::-1] * 2
    old = a * 1
    a += old.sum()
    a[...] = b
    for k in range(len(a)):
        a += np.sin(a[k]) * a[:, k, None]
    return old


@pytest.mark.parametrize("size", [4, 400])
def test_a_kernel_that_stores_its_own_result_reads_the_old_elements(size):
    a, b = np.random.default_rng(0).random((2, size, size)) / size
    expected = a.copy()
    assert_allclose(ds.to_static(whole_updates, full_graph=True)(a, b), whole_updates(expected, b))
    assert_allclose(a, expected)
