"""How a `Layer` finds its state, and calls its hooks."""

import copy
import pickle

import pytest

import dy2static as ds
from dy2static import nn


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.scale = self.create_parameter([1], default_initializer=nn.initializer.Constant(2.0))
        self.register_buffer("count", ds.zeros([]))
        self.register_buffer("scratch", ds.zeros([]), persistable=False)
        self.body = nn.Sequential(nn.Linear(2, 3), nn.ReLU(name="relu"), nn.Linear(3, 2, bias_attr=False))
        self.again = self.body[0]

    def forward(self, x):
        return self.body(x) * self.scale


def test_a_shared_layer_is_listed_once():
    model = Model()
    assert [name for name, _ in model.named_parameters()] == ["scale", "body.0.weight", "body.0.bias", "body.2.weight"]
    assert [name for name, _ in model.named_sublayers()] == ["body", "body.0", "body.1", "body.2"]


def test_state_dict_carries_parameters_and_persistable_buffers():
    source, target, x = Model(), Model(), ds.ones([1, 2])
    source.count.fill_(4)
    source.scratch.fill_(4)
    state = {name: tensor.numpy() for name, tensor in source.state_dict().items() if name != "scale"}
    assert target.set_state_dict({**state, "surplus": 1}) == (["scale"], ["surplus"])
    assert target(x).tolist() == source(x).tolist()
    assert (target.count.item(), target.scratch.item()) == (4, 0)


def test_a_misfit_loads_nothing():
    model = Model()
    with pytest.raises(ValueError, match=r"body\.0\.bias"):
        model.set_state_dict({"scale": ds.zeros([1]), "body.0.bias": ds.zeros([4])})
    assert model.scale.item() == 2


def test_train_and_eval_reach_every_sublayer():
    model = Model()
    assert {layer.training for layer in model.eval().sublayers(include_self=True)} == {False}
    assert {layer.training for layer in model.train().sublayers(include_self=True)} == {True}


def test_hooks_replace_inputs_and_outputs_until_removed():
    layer, x = nn.ReLU(), ds.to_tensor([-1.0])
    before = layer.register_forward_pre_hook(lambda layer, inputs: -inputs[0])
    layer.register_forward_post_hook(lambda layer, inputs, output: output + 10)
    assert layer(x).item() == 11
    before.remove()
    assert layer(x).item() == 10


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_learns_on_its_own(duplicate):
    model, x = Model(), ds.ones([1, 2])
    twin = duplicate(model)
    assert twin(x).tolist() == model(x).tolist()
    twin(x).sum().backward()
    assert [parameter.grad is None for parameter in twin.parameters()] == [False] * 4
    assert [parameter.grad is None for parameter in model.parameters()] == [True] * 4


def test_layer_list_is_a_list():
    first, second, third = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.LayerList([first, first]).append(third)
    layers[-2] = second
    assert list(layers) == layers.sublayers() == [first, second, third]
    assert list(layers[1:]) == [second, third]
    with pytest.raises(TypeError, match="holds layers"):
        layers.append(ds.tanh)
