"""What `profile` and `explain` make of a loop that a GPU runs as one kernel."""

import pytest

import dy2static as ds
from support import cuda


@pytest.fixture(autouse=True)
def cupy():
    with cuda.on_gpu() as module:
        yield module


def iterate(x, w, count):
    for _ in range(count):
        x = (x @ w).tanh()
    return x.sum()


def call(count):
    x, w = ds.ones([4, 8]), ds.to_tensor(ds.eye(8), stop_gradient=False)
    return ds.to_static(iterate, full_graph=True), x, w, ds.to_tensor(count)


def test_a_resident_loop_is_one_kernel():
    timing, found = ds.jit.profile(*call(7), repeat=1), ds.jit.explain(*call(7))
    loops = [each for each in timing.kernels if each.kernel.ops == ("resident loop",)]
    assert sorted((each.kernel.phase, each.runs) for each in loops) == [("backward", 1), ("forward", 1)]
    assert [each.phase for each in found.kernels if each.ops == ("resident loop",)] == ["forward", "backward"]
    assert not any("tanh" in each.ops for each in (*found.kernels, *(each.kernel for each in timing.kernels)))
    assert sum(each["name"] == "resident loop" for each in timing._events) == 2
    assert "x = (x @ w).tanh()" in str(timing)


def test_a_loop_that_is_left_to_the_host_is_listed_kernel_by_kernel():
    timing, found = ds.jit.profile(*call(1), repeat=1), ds.jit.explain(*call(1))
    assert [each.runs for each in timing.kernels if "tanh" in each.kernel.ops] == [1]
    assert any("tanh" in each.ops for each in found.kernels)
    assert "resident loop" not in timing.table(None) + str(found)
