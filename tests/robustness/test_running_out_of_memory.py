"""Allocations that fail, and sizes that do not fit in 32 bits."""

import resource

import numpy as np
import pytest

import dy2static as ds
from support.processes import address_space, in_child, limited, live_bytes

ROOM = 96 << 20

# Each needs memory in proportion to `n`.


def one_tensor(x, n):
    return ds.cumsum(ds.arange(n) * x[0, 0]).mean()


def large_values_saved_for_backward(x, n):
    for _ in range(n):
        x = ds.tanh(x @ x) + 0.01
    return x.mean()


def small_values_saved_for_backward(x, n):
    x = x[:2, :2]
    for _ in range(n):
        x = ds.tanh(x @ x) + 0.01
    return x.mean()


def a_list_of_scalars(x, n):
    items = []
    for i in range(n):
        items.append(i * 2)
    return x.mean() * items[-1]


def value_and_gradient(function, n):
    x = ds.to_tensor(np.eye(64, dtype="float32"), stop_gradient=False)
    result = function(x, ds.to_tensor(n))
    result.backward()
    return float(result), float(x.grad.sum())


@pytest.mark.parametrize(
    "function", [one_tensor, large_values_saved_for_backward, small_values_saved_for_backward, a_list_of_scalars]
)
def test_outgrowing_memory_raises_and_gives_it_back(function, monkeypatch):
    monkeypatch.setenv("DY2STATIC_CHECKPOINT_MB", "inf")  # With checkpoints, it would take hours.
    converted, expected = ds.to_static(function, backend="native", full_graph=True), value_and_gradient(function, 3)
    assert value_and_gradient(converted, 3) == pytest.approx(expected, rel=1e-4)

    def starved():
        before = live_bytes()
        with limited(resource.RLIMIT_AS, address_space() + ROOM):
            with pytest.raises(MemoryError, match="a compiled program"):
                value_and_gradient(converted, 2**33)
            assert live_bytes() == before
            assert np.empty(ROOM // 2, np.uint8).size  # The rest of the process can have it, too.
            return value_and_gradient(converted, 3)

    assert in_child(starved) == pytest.approx(expected, rel=1e-4)


def test_a_function_with_effects_is_not_run_out_of_memory_a_second_time_unless_it_handles_that(executor):
    calls = []

    def noting(n):
        calls.append(1)
        return ds.ones([n]).cumsum().mean()

    def handling(n):
        try:
            return noting(n)
        except MemoryError:
            return ds.zeros([])

    with pytest.raises(MemoryError):
        ds.to_static(noting, full_graph=True)(ds.to_tensor(2**50))
    assert calls == []
    assert (float(ds.to_static(handling, full_graph=True)(ds.to_tensor(2**50))), calls) == (0, [1])


@pytest.mark.parametrize("size", [2**31, 2**32, 2**62])
def test_sizes_whose_product_would_wrap_around_raise(size, executor):
    @ds.to_static(full_graph=True)
    def square(n):
        return ds.ones([n, n], "float64")

    with pytest.raises((MemoryError, ValueError)):  # NumPy has the second for what no machine could hold.
        square(ds.to_tensor(size))
    assert square(ds.to_tensor(2)).tolist() == [[1, 1], [1, 1]]


BIG = 2**31 + 2**16


@pytest.mark.heavy
@pytest.mark.parametrize(("shape", "sizes_are_known"), [([BIG], True), ([2**15 + 1, 2**16], False)])
def test_more_than_two_billion_elements(shape, sizes_are_known):
    def function(x, last):
        y = x + 1
        tail = y.flatten()[last]
        y.flatten()[last - 1] = 9
        whole = y.argmax() if sizes_are_known else y.sum()  # Each takes seconds.
        return whole, tail, y.flatten()[-3:], ds.nonzero(x[-1:] if x.ndim == 2 else x[-9:]).shape[0]

    array = np.zeros(shape, np.uint8)  # Its pages take no memory until they are written.
    array.reshape(-1)[-1] = 4
    spec = None if sizes_are_known else [ds.static.InputSpec([None] * len(shape), "uint8")]
    converted = ds.to_static(function, spec, backend="native", full_graph=True)

    def run():
        whole, tail, ending, count = converted(ds.from_dlpack(array), ds.to_tensor(BIG - 1))
        return int(whole), int(tail), ending.tolist(), int(count)

    assert in_child(run) == (BIG - 2 if sizes_are_known else BIG + 4 + 8, 5, [1, 9, 5], 1)


@pytest.mark.heavy
def test_products_and_convolutions_of_more_than_two_billion_elements():
    @ds.to_static(backend="native", full_graph=True)
    def function(x):
        matrix, images = x.reshape([-1, 2**16]), x.reshape([1, -1, 256, 256])
        rows, columns = matrix @ ds.ones([2**16, 1]), ds.ones([1, len(matrix)]) @ matrix
        maps = ds.nn.functional.conv2d(images, ds.ones([1, len(matrix), 1, 1]))
        return [each.flatten()[[0, 1, -2, -1]] for each in (rows, columns, maps)]

    array = np.zeros(BIG, np.float32)
    array[[0, -1]] = 2, 3
    assert in_child(lambda: [each.tolist() for each in function(ds.from_dlpack(array))]) == [[2, 0, 0, 3]] * 3
