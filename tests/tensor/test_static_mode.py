"""`enable_static`, the default programs, and control flow that is written with functions."""

import numpy as np
import pytest

import dy2static as ds
from dy2static import static
from dy2static.static import mode


@pytest.fixture
def in_static_mode():
    mode._default.cache_clear()
    ds.enable_static()
    yield
    ds.disable_static()
    assert ds.in_dynamic_mode()


def test_setup_is_no_part_of_the_program(in_static_mode):
    ds.seed(3)
    layer = ds.nn.Linear(1, 1)
    layer.set_state_dict({"weight": np.float32([[2]]), "bias": np.float32([9])})
    ds.nn.initializer.Constant(5.0)(layer.bias)
    layer.bias.set_value(layer.bias.numpy() - 4)
    loss, noise = layer(static.data("x", [None, 1])).sum(), ds.rand([])
    ds.optimizer.SGD(0.25).minimize(loss)
    runner = static.Executor(backend="numpy")
    assert runner.run(static.default_startup_program()) == []
    first, second = (runner.run(feed={"x": [[1.0]]}, fetch_list=[loss, noise]) for _ in range(2))
    assert (first[0], second[0], layer.weight.numpy().item()) == (3, 2.5, 1.5)
    ds.seed(3)
    assert first[1] != second[1]


def test_a_guard_inside_has_its_own_program(in_static_mode):
    outer = static.default_main_program()
    with static.program_guard(inner := static.Program()):
        assert static.default_main_program() is inner is not outer
        doubled = static.data("x", [1]) * 2
        with pytest.raises(RuntimeError, match="program_guard"):
            ds.disable_static()
    assert static.Executor(backend="numpy").run(inner, {"x": [4.0]}, [doubled]) == [8]
    assert not ds.in_dynamic_mode()


@pytest.mark.parametrize("jit", [lambda f: f, ds.to_static(full_graph=True, backend="numpy")], ids=["eager", "static"])
def test_cases_and_tensor_arrays(jit):
    @jit
    def choose(n):
        first = static.nn.case([(n > 3, lambda: n * 10), (n > 1, lambda: n * 100)], lambda: -n)
        return first, static.nn.switch_case(n, {7: lambda: n + 1, 2: lambda: n + 2})

    @jit
    def squares(count):
        def body(i, items):
            ds.array_write(i * i, i, items)
            return ds.increment(i), items

        start = [ds.fill_constant([1], "int64", 0), ds.create_array("int64")]
        _, items = static.nn.while_loop(lambda i, _: i < count, body, start, is_test=True)
        ds.array_write(-ds.array_read(items, count - 1), count * 0, items)
        return ds.concat(items), ds.array_length(items)

    assert [[each.item() for each in choose(ds.to_tensor(n))] for n in (1, 2, 4)] == [[-1, 2], [200, 4], [40, 5]]
    for count, expected in ((2, [-1, 1]), (4, [-9, 1, 4, 9])):
        found, length = squares(ds.to_tensor([count]))
        assert (found.tolist(), length) == (expected, count)
    with pytest.raises(IndexError):
        jit(lambda i: ds.array_write(i, i))(ds.to_tensor([1]))
