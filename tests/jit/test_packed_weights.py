"""Weights that are packed once for inference, against NumPy. Small integers make any order of summation exact."""

import gc

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.executor import places
from dy2static.executor.cpu import weights
from dy2static.jit import packed_weights
from dy2static.static import InputSpec

pytestmark = pytest.mark.cpu_only
DEPTH, COLUMNS = 270, 530


def integers(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


class Tied(nn.Layer):
    """Reads one weight both ways round, once in a loop, and as something other than an operand of a product."""

    def __init__(self, dtype="float32"):
        super().__init__()
        self.weight = self.create_parameter([DEPTH, COLUMNS], dtype=dtype)
        self.weight.set_value(integers(DEPTH, COLUMNS, dtype=dtype))

    def forward(self, x):
        hidden = x @ self.weight + self.weight[0]
        for _ in range(x.shape[0] % 2):
            hidden = hidden + x @ self.weight
        return ds.matmul(hidden, self.weight, transpose_y=True)


def converted(model, function=None):
    spec = [InputSpec([None, DEPTH], model.weight.dtype)]
    return ds.no_grad()(ds.jit.to_static(function or model.forward, spec, backend="native", full_graph=True))


def assert_right(function, model, rows=7):
    weight = model.weight.numpy()
    x = integers(rows, DEPTH, seed=rows, dtype=weight.dtype)
    expected = (x @ weight * (1 + rows % 2) + weight[0]) @ weight.T
    np.testing.assert_array_equal(function(ds.to_tensor(x)).numpy(), expected, strict=True)


@pytest.fixture
def packings(monkeypatch):
    made = []
    monkeypatch.setattr(places.state, "is_simple", places.state.is_simple)
    monkeypatch.setattr(packed_weights, "panels_of", lambda *args: made.append(1) or weights.panels_of(*args))
    return made


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_weight_is_packed_once_for_every_size(packings, dtype):
    function = converted(model := Tied(dtype))
    for rows in (1, 0, 16, 7, 130):
        assert_right(function, model, rows)
    assert len(packings) == 2


def test_every_kind_of_update_is_seen(packings):
    function = converted(model := Tied())

    def step():
        model.weight.sum().backward()
        ds.optimizer.SGD(1.0, parameters=model.parameters()).step()

    updates = [
        lambda: model.weight.set_value(integers(DEPTH, COLUMNS, seed=1)),
        lambda: model.set_state_dict({"weight": integers(DEPTH, COLUMNS, seed=2)}),
        ds.no_grad()(lambda: model.weight.__setitem__(3, 1.0)),
        ds.no_grad()(lambda: model.weight.T[5].zero_()),
        step,
        lambda: setattr(model, "weight", Tied().weight),
    ]
    assert_right(function, model)
    for update in updates:
        update()
        assert_right(function, model)
    assert len(packings) == 2 + 2 * len(updates)


@pytest.mark.parametrize("part", [lambda weight: weight, lambda weight: weight[4:9]], ids=["whole", "view"])
def test_writes_by_another_library_are_seen(packings, part):
    function = converted(model := Tied())
    model.weight.stop_gradient = True
    assert_right(function, model)
    lent = np.from_dlpack(part(model.weight))
    for number in (1, 2):
        lent[2] = number
        assert (model.weight.numpy() == number).all(axis=1).any()
        assert_right(function, model)


def test_panels_go_with_their_weight():
    gc.collect()
    before = sum(map(len, packed_weights._kept))
    function = converted(model := Tied())
    assert_right(function, model)
    assert sum(map(len, packed_weights._kept)) == before + 2
    model.weight.set_value(integers(DEPTH, COLUMNS, seed=1))
    assert sum(map(len, packed_weights._kept)) == before


def test_a_weight_that_the_function_updates_is_left_as_it_is(packings):
    model = Tied()

    def negating(x):
        model.weight.set_value(-model.weight)
        return model(x)

    function, x = converted(model, negating), integers(7, DEPTH, seed=7)
    for _ in range(2):
        found = function(ds.to_tensor(x))
        assert_right(lambda _, found=found: found, model)
    assert not packings


def test_panels_take_bounded_memory(packings, monkeypatch):
    monkeypatch.setattr(weights, "MOST_BYTES", 4 * DEPTH * COLUMNS)
    assert_right(converted(model := Tied()), model)
    assert len(packings) == 1
