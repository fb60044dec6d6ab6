"""The switches and attributes of a converted function, and copies of it."""

import copy
import gc
import pickle
import sys
import traceback
import weakref

import numpy as np
import pytest

import dy2static as ds
from dy2static.runtime.objects import callees
from dy2static.static import InputSpec
from support.eager import assert_same, snapshot, strict, tensor


@strict
def fold(x):
    return x * 2 if x.sum() > 0 else -x


def unfolded(x):
    return x * 2 if x.sum() > 0 else -x


class Gate(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.calls = ds.nn.Linear(3, 3), 0

    def forward(self, x):
        self.calls += 1
        return self.linear(x) if x.sum() > 0 else x


class DecoratedGate(Gate):
    @strict
    def forward(self, x):
        return super().forward(x)


COPIERS = pytest.mark.parametrize("copier", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])


@COPIERS
@pytest.mark.parametrize("function", [fold, strict(unfolded)])
def test_copies_of_functions(copier, function):
    function(tensor())
    twin = copier(function)
    assert twin(tensor()).tolist() == [2, 4, 6]
    assert twin.get_traced_count() == 1


@COPIERS
@pytest.mark.parametrize("make", [lambda: strict(Gate()), DecoratedGate])
def test_copies_of_layers(copier, make):
    layer = make()
    expected = snapshot(layer(tensor()))
    twin, forward = copier(layer), copier(layer.forward)
    layer.linear.weight.set_value(ds.zeros([3, 3]))
    assert_same(snapshot(twin(tensor())), expected)
    assert_same(snapshot(forward(tensor())), expected)
    twin(tensor()).sum().backward()
    assert (layer.calls, twin.calls, layer.linear.weight.grad) == (1, 3, None)
    assert twin.linear.weight.grad is not None and twin.forward.get_traced_count()


def test_a_program_keeps_no_argument_or_layer_alive():
    layer, x = DecoratedGate(), tensor()
    layer.calls = 0.5  # So that this call is the one that is traced.
    layer(x)
    references = [weakref.ref(each) for each in (layer, layer.linear.weight, x)]
    del layer, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_enable_to_static():
    converted = strict(unfolded)
    ds.jit.enable_to_static(False)
    try:
        assert converted(tensor()).tolist() == [2, 4, 6]
    finally:
        ds.jit.enable_to_static(True)
    assert converted.get_traced_count() == 0
    converted(tensor())
    assert converted.get_traced_count() == 1


def test_not_to_static():
    plain, branching = ds.jit.not_to_static(lambda x: x + 1), ds.jit.not_to_static(lambda x: x if x[0] > 0 else -x)
    assert strict(lambda x: plain(x))(tensor()).tolist() == [2, 3, 4]
    with pytest.raises(ds.ConversionError, match="marked not to be converted"):
        strict(lambda x: branching(x))(tensor())


def test_ignore_module(monkeypatch):
    monkeypatch.setattr(callees, "ignored_modules", set())
    ds.jit.ignore_module([sys.modules[__name__]])
    with pytest.raises(ds.ConversionError, match="marked not to be converted"):
        strict(unfolded)(tensor())


def test_programs_before_and_after_a_call():
    layer = strict(Gate(), input_spec=[InputSpec([None, 3])])
    assert "if" in [op.type for op in layer.forward.main_program.global_block().ops]
    assert layer.calls == 0
    partial = layer.forward.concrete_program.partial_program
    seed = partial.train_program.global_block().ops[partial.backward_start_idx - 1]
    assert seed.type in ("fill_any_like", "fill_constant")
    with pytest.raises(ValueError, match="no program yet"):
        _ = strict(unfolded).main_program


@pytest.mark.parametrize("make", [lambda: strict(Gate()), DecoratedGate])
def test_rollback(make):
    model = strict(ds.nn.Sequential(make()))
    original = model.forward.dygraph_function
    assert model.forward.rollback() == original == model.forward
    assert not hasattr(model[0].forward, "dygraph_function")
    assert model(tensor()).shape == [3]


def test_it_looks_like_the_function():
    converted = strict(unfolded)
    assert (converted.__name__, converted.dygraph_function, converted.__wrapped__) == ("unfolded", unfolded, unfolded)


def outer(x):
    if x.sum() > 0:
        for _ in range(2):
            x = inner(x)
    return x


def inner(x):
    return np.asarray(x)


def test_a_refusal_shows_the_users_frames(monkeypatch):
    monkeypatch.delenv("DY2STATIC_FULL_TRACEBACK", raising=False)
    with pytest.raises(ds.ConversionError) as caught:
        strict(outer)(tensor())
    frames = traceback.extract_tb(caught.tb)
    assert [(each.name, each.line) for each in frames if each.filename == __file__][1:] == [
        ("outer", "x = inner(x)"),
        ("inner", "return np.asarray(x)"),
    ]
    assert [each.name for each in frames if each.filename != __file__] in ([], ["__call__"])
    assert f"{__file__}:{frames[-1].lineno}" in str(caught.value) and "return np.asarray(x)" in str(caught.value)
    monkeypatch.setenv("DY2STATIC_FULL_TRACEBACK", "1")
    with pytest.raises(ds.ConversionError) as caught:
        strict(outer)(tensor())
    assert any("runtime" in each.filename for each in traceback.extract_tb(caught.tb))


def test_a_host_call_writes_to_the_callers_dict_or_is_refused():
    def record(totals, values):
        totals["sum"] = totals.get("sum", 0) + values.sum()

    def outside(x, totals):
        ds.jit.host_call(record, totals, x)

    def inside(x):
        ds.jit.host_call(record, totals := {}, x)
        return totals

    converted, totals = ds.to_static(outside, backend="numpy", full_graph=True), {}
    for _ in range(4):
        converted(ds.ones([2]), totals)
    assert totals == {"sum": 8}
    with pytest.raises(ds.ConversionError, match="A host call changes a dict"):
        ds.to_static(inside, backend="numpy", full_graph=True)(ds.ones([2]))


def test_the_mode_of_a_method_is_that_of_its_layer():
    layer = strict(ds.nn.Dropout())
    layer.forward.train()
    with pytest.raises(RuntimeError, match="eval"):
        layer.forward.eval()
    layer.eval().forward.eval()
